//! `--timeline` and `--html`.

use std::fs;

use testkit::{Driver, Scratch, Trial};

use crate::attribution::static_owner;
use crate::harness::{check, check_with, copy, lastcall, on, scenarios, tests};

pub fn trials() -> Vec<Trial> {
    let mut trials = on(
        &[Driver::named("standin")],
        &tests![
            timeline_has_handlers_calls_and_the_crash_in_order,
            page_keeps_names_as_text,
            page_leads_with_the_guilty_process_and_its_line
        ],
    );
    let drivers = ["standin", "pocl", "cuda"].map(Driver::named);
    trials.extend(on(&drivers, &tests![timeline_has_work_in_flight, page_has_lanes_and_objects]));
    trials
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place:\n{text}")).1;
    }
}

fn timeline_has_handlers_calls_and_the_crash_in_order(driver: &Driver) {
    let checked = check_with(lastcall(driver), &["--timeline"], &[static_owner()]);
    assert_in_order(
        &checked.finished.stderr,
        &[
            "lastcall: the exit of process",
            "exit begins",
            "the driver begins to shut down",
            "of libcuda.so.1, which is part of the CUDA driver",
            "of static_owner: the destructor of field",
            "late-call: cudaFree at field (static_owner.cpp:",
            "killed by SIGABRT",
            "lastcall: 2 findings",
        ],
    );
}

fn timeline_has_work_in_flight(driver: &Driver) {
    let checked = check(driver, &["--timeline", "--allow", "leak"], "exits_with_work");
    let parts =
        ["exit begins", "in-flight-at-exit: ", " at launch (", "the ELF destructors have run"];
    assert_in_order(&checked.finished.stderr, &parts);
}

fn page(driver: &Driver, program: &[&str]) -> String {
    let scratch = Scratch::new();
    let file = scratch.path().join("page.html");
    check_with(lastcall(driver), &["--html", file.to_str().unwrap()], program);
    fs::read_to_string(file).unwrap()
}

fn page_has_lanes_and_objects(driver: &Driver) {
    let with_worker = page(driver, &[scenarios(driver), "exits_with_calling_thread"]);
    assert_eq!(with_worker.matches("class=\"lane\"").count(), 2, "{with_worker}");
    assert!(with_worker.contains("<summary>thread-at-exit: "), "{with_worker}");

    let with_objects = page(driver, &[scenarios(driver), "reads_in_timely_handler"]);
    let parts = ["context, released during exit", "class=\"edge\"", "memory object, released"];
    assert_in_order(&with_objects, &parts);
}

fn page_keeps_names_as_text(driver: &Driver) {
    let scratch = Scratch::new();
    let program = scratch.path().join("<img src=x>\"&amp;");
    copy(scenarios(driver), &program);
    let arguments =
        [program.to_str().unwrap(), "leaks_one_buffer", "</h2><script>alert(1)</script>"];
    let page = page(driver, &arguments);
    assert!(page.contains("&lt;img src=x&gt;&quot;&amp;amp;") && page.contains("&lt;script&gt;"));
    assert!(["<img", "<script", "http:", "https:"].iter().all(|it| !page.contains(it)), "{page}");
}

fn page_leads_with_the_guilty_process_and_its_line(driver: &Driver) {
    let script = "\"$0\" clean; \"$0\" releases_twice; \"$0\" clean";
    let page = page(driver, &["sh", "-c", script, scenarios(driver)]);
    let source = "<code>inline int release(Buffer buffer) { return cuMemFree_v2";
    let parts = [
        source,
        "</summary>",
        "releases_twice [double-release]",
        "class=\"legend\"",
        "clean [no finding]",
    ];
    assert_in_order(&page, &parts);
}
