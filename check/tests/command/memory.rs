//! `lastcall memory` names the line that holds memory, and its figures add up.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::{env, fmt, fs};

use serde_json::{Value, json};
use testkit::{Driver, Finished, Scratch, Trial, fixtures, run};

use crate::harness::{
    LIMIT, compile, copy, lastcall, lastcall_path, line_of, on, only_if, source, status, tests,
    works,
};
use crate::programs::python;
use crate::rust_programs;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const NOBODY: u32 = 65534;
const SERVICE: &str = "memory/service.cpp";

pub fn trials() -> Vec<Trial> {
    let [standin, pocl] = ["standin", "pocl"].map(|name| [Driver::named(name)]);
    let both = ["standin", "pocl", "nvidia-opencl"].map(Driver::named);
    let on_both = tests![
        planted_line_comes_first_with_its_rate,
        weights_and_a_full_cache_are_no_growth,
        every_kind_adds_up,
        running_program_is_read_and_then_killed,
        buffers_of_the_handles_go_to_their_lines,
    ];
    let on_standin = tests![
        growth_is_found_although_main_frees_it,
        held_is_from_before_the_exit_handlers,
        helper_is_judged_by_its_callers,
        threads_add_up,
        each_process_has_its_own_figures,
        parts_of_a_pool_go_to_their_lines,
        closed_pool_blames_no_line,
        stacks_past_the_limit_are_one_row,
        own_memory_stays_flat,
        growth_fails_only_past_its_limit,
        bad_usage_is_refused,
    ];
    let has_pyopencl = works(&[&*python(), "-c", "import pyopencl"]);
    let can_change_user = Command::new("true").uid(NOBODY).gid(NOBODY).status().is_ok();
    let trials = [
        on(&both, &on_both),
        // NVIDIA's OpenCL makes a buffer of any size, and fails only when it is used.
        on(&both[..2], &tests![out_of_memory_leads_only_if_the_program_fails]),
        on(&standin, &on_standin),
        only_if(can_change_user, on(&standin, &tests![another_users_program_is_refused])),
        on(&pocl, &tests![shared_virtual_memory_is_counted, releases_in_callbacks_are_seen]),
        only_if(has_pyopencl, on(&pocl, &tests![python_line_is_named_and_stays_text])),
    ];
    trials.into_iter().flatten().collect()
}

/// `pool` is the file name of the library that stands in for PyTorch's pool.
fn service_with(driver: &Driver, name: &str, pool: &str) -> String {
    let mut options =
        vec!["-std=c++17".to_owned(), "-pthread".into(), "-static-libstdc++".into(), "-ldl".into()];
    options.push(format!("-I{}", source("").display()));
    if driver.is_cuda() {
        let cuda = fixtures().join("standin/libcuda.so.1").display().to_string();
        let library = |name: &str, more: &[&str]| {
            let options = [&["-std=c++17", "-shared", "-fPIC"], more].concat();
            compile("c++", "memory/pool.cpp", &format!("memory/{name}"), &options)
        };
        let profiler = library("libc10.so", &["-DPROFILER"]);
        options.extend([
            "-DBACKEND=\"cuda.h\"".into(),
            library(pool, &["-g0", &profiler, &cuda]),
            cuda,
        ]);
    } else {
        options.extend(["-DBACKEND=\"opencl.h\"".into(), "-l:libOpenCL.so.1".into()]);
    }
    let name = format!("memory/service-{name}");
    compile("c++", SERVICE, &name, &Vec::from_iter(options.iter().map(String::as_str)))
}

fn service(driver: &Driver) -> String {
    service_with(driver, if driver.is_cuda() { "cuda" } else { "opencl" }, "libc10_cuda.so")
}

pub struct Counted {
    finished: Finished,
    json: Value,
    page: String,
}

/// `words` come after the options that name the files.
pub fn count_with(mut lastcall: Command, words: &[impl AsRef<OsStr>]) -> Counted {
    let scratch = Scratch::new();
    let [json, page] = ["json", "html"].map(|name| scratch.path().join(name));
    lastcall.args(["memory", "--json"]).arg(&json).arg("--html").arg(&page).args(words);
    let finished = run(&mut lastcall, LIMIT);
    let json = serde_json::from_slice(&fs::read(json).unwrap_or_default());
    let json = json.unwrap_or_else(|error| panic!("{error}: {finished}"));
    let counted = Counted { finished, json, page: fs::read_to_string(page).unwrap() };
    counted.assert_adds_up();
    counted
}

fn count(driver: &Driver, arguments: &[&str]) -> Counted {
    count_with(lastcall(driver), &[&["--", &*service(driver)], arguments].concat())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

impl Counted {
    fn device(&self) -> &Value {
        &self.json["devices"][0]
    }

    /// For each device, what was in use at a moment.
    pub fn in_use(&self, moment: &str) -> Vec<u64> {
        list(&self.json["devices"])
            .iter()
            .map(|it| it[moment]["in_use"].as_u64().unwrap())
            .collect()
    }

    /// The row of the line of the service that has this text.
    #[track_caller]
    fn row(&self, text: &str) -> &Value {
        let is_it = |row: &&Value| row["holder"]["frame"]["line"] == line_of(SERVICE, text);
        list(&self.device()["rows"])
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no {text}: {self}"))
    }

    fn report(&self) -> Vec<&str> {
        let lines = self.finished.stderr.lines().chain(self.finished.stdout.lines());
        lines.skip_while(|line| !line.starts_with("lastcall: ")).collect()
    }

    /// Asserts that the report's second line names this line of the service.
    #[track_caller]
    fn assert_opens_with(&self, heading: &str, text: &str) {
        let place = format!("(service.cpp:{})", line_of(SERVICE, text));
        assert!(self.report()[0].contains(heading) && self.report()[1].contains(&place), "{self}");
    }

    /// The peak is also the highest of the samples, which the probe counts in another way.
    fn assert_adds_up(&self) {
        assert_eq!(self.json["schema"], 1);
        for device in list(&self.json["devices"]).iter().filter(|it| it["ending"] == "teardown") {
            let most = list(&device["samples"]).iter().map(|it| it["most_in_use"].as_u64()).max();
            assert_eq!(most, Some(device["peak"]["in_use"].as_u64()), "{self}");
        }
    }
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.finished.fmt(f)
    }
}

fn planted_line_comes_first_with_its_rate(driver: &Driver) {
    let counted = count(driver, &["leaks"]);
    counted.assert_opens_with("1 line kept growing", "// the leak");
    assert_eq!(status(&counted.finished), Some(0));
    let leak = counted.row("// the leak");
    assert_eq!(leak["held"], json!({ "bytes": 6400 * KIB, "blocks": 100 }), "{counted}");
    assert_eq!(leak["growth"]["bytes"], 6400 * KIB, "{counted}");
    // The service sleeps 2 ms for each request, and half of them cannot take longer than the run.
    let slowest = 2000.0 * KIB as f64 / counted.device()["held"]["seconds"].as_f64().unwrap();
    let rate = leak["growth"]["bytes_per_second"].as_f64().unwrap();
    assert!((slowest..34_000.0 * KIB as f64).contains(&rate), "{counted}");
    let steady = 16 * MIB + 30 * 32 * KIB + 6400 * KIB;
    assert_eq!([counted.in_use("held"), counted.in_use("peak")], [[steady], [steady + 4 * MIB]]);
    assert_eq!(counted.row("the temporary")["peak"]["bytes"], 4 * MIB);
}

fn weights_and_a_full_cache_are_no_growth(driver: &Driver) {
    let counted =
        count_with(lastcall(driver), &["--fail-on-growth", "0", &service(driver), "healthy"]);
    assert_eq!(counted.report()[0], "lastcall: no line kept growing", "{counted}");
    assert_eq!((status(&counted.finished), &counted.json["growth"]), (Some(0), &0.into()));
    let weights = format!("(service.cpp:{})", line_of(SERVICE, "the weights"));
    assert!(counted.report()[3].contains(&weights), "{counted}");
}

fn growth_is_found_although_main_frees_it(driver: &Driver) {
    let counted = count(driver, &["frees_at_the_end"]);
    counted.assert_opens_with("1 line kept growing", "kept to the end");
    let row = counted.row("kept to the end");
    assert_eq!([&row["growth"]["bytes"], &row["held"]["bytes"]], [6400 * KIB, 0], "{counted}");
    assert_eq!(row["growth"]["freed_at_end"], true);
}

fn held_is_from_before_the_exit_handlers(driver: &Driver) {
    assert_eq!(count(driver, &["frees_in_a_handler"]).in_use("held"), [MIB]);
}

fn helper_is_judged_by_its_callers(driver: &Driver) {
    let counted = count(driver, &["leaks_through_a_helper"]);
    counted.assert_opens_with("1 line kept growing, by 100 KiB", "// the helper");
    let caller = format!("(service.cpp:{})", line_of(SERVICE, "the helper's caller"));
    assert!(counted.report()[3].contains(&caller), "{counted}");
}

fn every_kind_adds_up(driver: &Driver) {
    let counted = count(driver, &["every_kind"]);
    if driver.is_cuda() {
        assert_eq!(counted.in_use("held"), [15 * MIB, 32 * MIB, 16 * MIB], "{counted}");
        assert_eq!(counted.in_use("peak"), [65 * MIB, 32 * MIB, 16 * MIB], "{counted}");
        let second = &counted.json["devices"][1];
        assert_eq!(second["number"], 1);
        let figures = ["in_use", "counted", "capacity"].map(|name| &second["driver"][name]);
        assert_eq!(figures, [32 * MIB, 32 * MIB, 256 * MIB]);
    } else {
        assert_eq!(counted.in_use("held"), [7 * MIB, 16 * MIB], "{counted}");
    }
    assert_eq!(list(&counted.json["devices"]).last().unwrap()["pinned_host"], true);
}

fn shared_virtual_memory_is_counted(driver: &Driver) {
    let counted = count(driver, &["shares_memory"]);
    assert_eq!([counted.in_use("held"), counted.in_use("peak")], [[MIB], [4 * MIB]]);
}

fn releases_in_callbacks_are_seen(driver: &Driver) {
    assert_eq!(count(driver, &["releases_in_callbacks"]).in_use("held"), [MIB]);
}

fn threads_add_up(driver: &Driver) {
    assert_eq!(count(driver, &["works_on_threads"]).in_use("held"), [4 * MIB]);
}

fn each_process_has_its_own_figures(driver: &Driver) {
    let mut lastcall = lastcall(driver);
    lastcall.env("WITH_CHILD", "1");
    let counted = count_with(lastcall, &[&*service(driver), "leaks"]);
    assert_eq!(counted.json["growth"], 2 * 6400 * KIB, "{counted}");
    let [first, second] = list(&counted.json["devices"]) else { panic!("{counted}") };
    assert_ne!(first["process"]["id"], second["process"]["id"]);
    assert_eq!([&first["ending"], &second["ending"]], ["teardown"; 2]);
}

fn out_of_memory_leads_only_if_the_program_fails(driver: &Driver) {
    let failed = count(driver, &["asks_too_much", "7"]);
    failed.assert_opens_with("out of memory: a request for 1 TiB failed", "// too much");
    assert_eq!(
        (status(&failed.finished), failed.in_use("out_of_memory")),
        (Some(7), vec![24 * MIB])
    );
    assert_eq!(failed.row("held at the failure")["out_of_memory"]["bytes"], 24 * MIB);
    let recovered = count(driver, &["asks_too_much", "0"]);
    assert_eq!(recovered.report()[0], "lastcall: no line kept growing");
    assert!(recovered.finished.stderr.contains("1 request found no room"), "{recovered}");
}

fn running_program_is_read_and_then_killed(driver: &Driver) {
    let scratch = Scratch::new();
    let file = scratch.path().join("json");
    let mut command = lastcall(driver);
    command
        .args(["memory", "--log=/dev/null", "--json"])
        .arg(&file)
        .args([&*service(driver), "never_ends"]);
    let mut command = command.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).spawn().unwrap();
    let program = BufReader::new(command.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    for id in [&program, &command.id().to_string()] {
        let counted = count_with(lastcall(driver), &["--pid", id]);
        counted.assert_opens_with("1 line kept growing", "the endless leak");
        assert_eq!(
            (status(&counted.finished), &counted.device()["ending"]),
            (Some(0), &"running".into())
        );
    }
    let folder =
        fs::read_dir(scratch.path()).unwrap().flatten().find(|it| it.path().is_dir()).unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);

    // SAFETY: `kill` takes no pointer, and the program runs for 20 seconds.
    unsafe { libc::kill(program.parse().unwrap(), libc::SIGKILL) };
    assert_eq!(command.wait().unwrap().signal(), Some(libc::SIGKILL));
    let json: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let device = &json["devices"][0];
    assert_eq!((&device["ending"], &json["status"]["signal"]), (&"killed".into(), &9.into()));
    assert!(device["rows"][0]["growth"]["bytes"].as_u64() > Some(100 * KIB), "{json}");
    assert!(!folder.path().exists());
}

fn another_users_program_is_refused(driver: &Driver) {
    let mut command = lastcall(driver);
    command.args(["memory", "--log=/dev/null", &service(driver), "never_ends"]);
    let mut command = command.stdout(Stdio::piped()).spawn().unwrap();
    let program = BufReader::new(command.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let open = tempfile::tempdir().unwrap();
    copy(lastcall_path(), &open.path().join("lastcall"));
    let mut other = Command::new(open.path().join("lastcall"));
    let refused = run(other.args(["memory", "--pid", &program]).uid(NOBODY).gid(NOBODY), LIMIT);

    // SAFETY: `kill` takes no pointer, and the program runs for 20 seconds.
    unsafe { libc::kill(program.parse().unwrap(), libc::SIGKILL) };
    command.wait().unwrap();
    assert!(status(&refused) == Some(2) && refused.stderr.contains("another user's"), "{refused}");
}

fn parts_of_a_pool_go_to_their_lines(driver: &Driver) {
    let counted = count(driver, &["leaks_in_a_pool"]);
    counted.assert_opens_with("1 line kept growing, by 6.2 MiB", "the leak in the pool");
    assert_eq!(counted.finished.stdout, "the profiler heard 300\n");
    let (held, most) = (6400 * KIB, 6336 * KIB + 4 * MIB);
    let pool =
        json!({ "name": "PyTorch", "in_use": held, "most_in_use": most, "reserved": 12 * MIB });
    let device = counted.device();
    assert_eq!(device["pools"], json!([pool]), "{counted}");
    assert_eq!([&device["peak"]["in_use"], &device["held"]["idle"]], [most, 12 * MIB - held]);
    assert_eq!(device["out_of_memory"], Value::Null, "the pool's own retry is no failure");
    assert!(counted.finished.stderr.contains("idle in PyTorch's pool"), "{counted}");
    let failed = count(driver, &["leaks_in_a_pool", "1"]);
    failed.assert_opens_with("out of memory: a request for 1 TiB", "too much for the pool");
}

fn closed_pool_blames_no_line(driver: &Driver) {
    let program = service_with(driver, "jax", "xla_cuda_plugin.so");
    let counted = count_with(lastcall(driver), &[&*program, "leaks_in_a_pool"]);
    let row = list(&counted.device()["rows"]).iter().find(|row| row["held"]["bytes"] == 12 * MIB);
    assert_eq!(
        row.unwrap()["holder"]["text"],
        "JAX's pool, which lastcall cannot see into",
        "{counted}"
    );
}

fn buffers_of_the_handles_go_to_their_lines(driver: &Driver) {
    let mut lastcall = lastcall(driver);
    lastcall.env(rust_programs::VARIABLE, "hoard");
    let counted = count_with(lastcall, &[env::current_exe().unwrap()]);
    assert!(counted.report()[0].contains("1 line kept growing, by 6.2 MiB"), "{counted}");
    // A packed test has no lines.
    let function = counted.device()["rows"][0]["holder"]["frame"]["function"].as_str();
    assert!(function.is_none_or(|it| it.ends_with("::keep")), "{counted}");
    assert_eq!(
        [&counted.device()["peak"]["in_use"], &counted.device()["peak"]["idle"]],
        [6400 * KIB, MIB]
    );
}

fn python_line_is_named_and_stays_text(driver: &Driver) {
    let counted = count_with(lastcall(driver), &[python().into(), source("memory/service.py")]);
    let line =
        format!("<script>\\u{{1b}}[2J (service.py:{})", line_of("memory/service.py", "the leak"));
    assert!(counted.report()[1].contains(&line), "{counted}");
    assert_eq!(
        (counted.in_use("held"), &counted.json["growth"]),
        (vec![50 * MIB], &(50 * MIB).into())
    );
    let page = &counted.page;
    assert!(
        ["<svg", "peak: 50.1 MiB", "&lt;script&gt;", "&lt;b&gt;"]
            .iter()
            .all(|it| page.contains(it))
    );
    assert!(!["<script", "<b>", "\x1b", "src=", "href="].iter().any(|it| page.contains(it)));
}

fn stacks_past_the_limit_are_one_row(driver: &Driver) {
    let counted = count(driver, &["has_many_stacks", "32800"]);
    assert_eq!(counted.in_use("held"), [MIB]);
    assert!(counted.report()[3].ends_with("the stacks beyond the limit of 32768"), "{counted}");
}

fn own_memory_stays_flat(driver: &Driver) {
    let counted = count(driver, &["churns", "50000"]);
    let size = |line: &str| line.split(' ').nth(2).unwrap().parse::<u64>().unwrap();
    let sizes = Vec::from_iter(counted.finished.stdout.lines().map(size));
    // Eight bytes for each allocation would be 300 KiB.
    assert!(sizes[9] < sizes[1] + 200, "{counted}");
}

fn growth_fails_only_past_its_limit(driver: &Driver) {
    let with = |limit, program: &[&str]| {
        status(
            &count_with(lastcall(driver), &[&["--fail-on-growth", limit], program].concat())
                .finished,
        )
    };
    let leaks = [&*service(driver), "leaks"];
    assert_eq!([with("6399KiB", &leaks), with("6400KiB", &leaks)], [Some(1), Some(0)]);
    assert_eq!([with("0", &["true"]), with("0", &["sh", "-c", "exit 9"])], [Some(3), Some(9)]);
}

fn bad_usage_is_refused(driver: &Driver) {
    let own = std::process::id().to_string();
    for (words, cause) in [
        (&["--pid", &*own][..], "start it with `lastcall memory -- PROGRAM`"),
        (&["--pid", "4194305"], "there is no process 4194305"),
        (&["--pid", "1", "true"], "cannot be used with"),
        (&["--fail-on-growth", "lots", "true"], "expected a size"),
        (&["--json", "/missing/file", "true"], "cannot write"),
        (&["/missing/program"], "cannot start"),
        (&[], "required"),
    ] {
        let finished = run(lastcall(driver).arg("memory").args(words), LIMIT);
        assert!(status(&finished) == Some(2) && finished.stderr.contains(cause), "{finished}");
    }
}
