//! What a team's CI needs: statuses, leaks that matter, known findings, and files for other tools.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use testkit::{Driver, Scratch, Trial, run};

use crate::harness::{
    LIMIT, check, check_with, copy, lastcall, line_of, on, scenarios, source, status, tests,
};

pub fn trials() -> Vec<Trial> {
    on(
        &[Driver::named("standin")],
        &tests![
            leaks_are_kept_lost_or_piled_up,
            few_covers_all_but_a_pile,
            failure_is_passed_on_or_warned_of,
            written_suppressions_cover_todays_findings_and_no_more,
            busy_thread_is_suppressed_whichever_call_it_is_in,
            suppressions_file_is_never_lost,
            unused_suppression_is_named,
            log_takes_the_report,
            junit_is_xml_with_a_failure_for_each_finding,
            sarif_points_at_the_users_line,
        ],
    )
}

fn file(scratch: &Scratch, name: &str) -> String {
    scratch.path().join(name).display().to_string()
}

fn leaks_are_kept_lost_or_piled_up(driver: &Driver) {
    let checked = check(driver, &[], "leaks_in_three_ways");
    let leaks = checked.findings("leak");
    let mut found =
        Vec::from_iter(leaks.iter().map(|it| format!("{} {}", it["count"], it["leak"])));
    found.sort();
    assert_eq!(found, ["1 \"lost\"", "10 \"piled-up\"", "9 \"kept\""], "{checked}");
    checked.assert_opens_with(&["10 CUDA memory objects", "piled-up]"]);
    let summary = "\n  cuda: 10 piled-up, 1 lost, 9 kept; 1.2 KiB\n";
    assert!(checked.finished.stderr.contains(summary), "{checked}");
}

fn few_covers_all_but_a_pile(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak few library:cuda").unwrap();
    assert_eq!(
        check(driver, &["--suppressions", &known], "leaks_in_three_ways").only("leak")["count"],
        10
    );
}

fn failure_is_passed_on_or_warned_of(driver: &Driver) {
    let checked = check(driver, &[], "fails");
    assert_eq!(checked.json["status"], json!({ "code": 7, "signal": null }));
    assert!(checked.finished.stderr.lines().last().unwrap().contains("--keep-status"), "{checked}");
    for (scenario, expected) in
        [("fails", 7), ("crashes", 139), ("leaks_one_buffer", 1), ("clean", 0)]
    {
        let checked = check(driver, &["--keep-status"], scenario);
        assert_eq!(status(&checked.finished), Some(expected), "{checked}");
        assert!(!checked.finished.stderr.contains("--keep-status"), "{checked}");
    }
}

fn written_suppressions_cover_todays_findings_and_no_more(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    let program = file(&scratch, "a #b*\n");
    copy(scenarios(driver), program.as_ref());
    let check = |option, scenarios: &str| {
        let script = format!("for scenario in {scenarios}; do \"$0\" $scenario; done; true");
        check_with(lastcall(driver), &[option, &known], &["sh", "-c", &script, &program])
    };
    let today = "leaks_in_a_loop releases_twice crashes";
    assert_eq!(check("--write-suppressions", today).rules().len(), 3);
    check("--suppressions", today).assert_clean();
    check("--suppressions", &format!("{today} leaks_one_buffer")).only("leak");
    check("--suppressions", &format!("{today} leaks_in_a_loop")).only("leak");
}

fn busy_thread_is_suppressed_whichever_call_it_is_in(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    let check = |option: &str| {
        let options =
            [option, &known, "--allow=leak", "--allow=crash", "--allow=in-flight-at-exit"];
        check(driver, &options, "exits_with_busy_workers")
    };
    let checked = check("--write-suppressions");
    let lines = fs::read_to_string(&known).unwrap();
    assert_eq!(lines.matches("thread-at-exit stack:").count(), 1, "{lines}{checked}");
    let checked = check("--suppressions");
    assert!(checked.findings("thread-at-exit").is_empty(), "{checked}");
}

fn suppressions_file_is_never_lost(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak library:x").unwrap();
    for rest in [&["--suppressions", &known, "--", "true"][..], &["--", "/missing"]] {
        let finished =
            run(lastcall(driver).args(["check", "--write-suppressions", &known]).args(rest), LIMIT);
        assert_eq!(status(&finished), Some(2), "{finished}");
        assert_eq!(fs::read_to_string(&known).unwrap(), "leak library:x");
    }
}

fn unused_suppression_is_named(driver: &Driver) {
    let scratch = Scratch::new();
    let known = file(&scratch, "known");
    fs::write(&known, "leak library:cuda\n\nleak function:mended\nleak function:allocate").unwrap();
    let checked =
        check(driver, &["--suppressions", &known, "--framework", "PyTorch"], "leaks_one_buffer");
    checked.assert_clean();
    let line = format!("{known}:3: leak function:mended");
    assert_eq!(checked.json["unused_suppressions"], json!([line]));
    assert!(checked.finished.stderr.contains(&line), "{checked}");
}

fn log_takes_the_report(driver: &Driver) {
    let scratch = Scratch::new();
    let log = file(&scratch, "log");
    let checked = check(driver, &["--log", &log], "leaks_one_buffer");
    assert_eq!((status(&checked.finished), &*checked.finished.stderr), (Some(1), ""));
    assert!(fs::read_to_string(log).unwrap().starts_with("lastcall: leak: "));
}

fn junit_is_xml_with_a_failure_for_each_finding(driver: &Driver) {
    let scratch = Scratch::new();
    let xml = file(&scratch, "junit.xml");
    let program = file(&scratch, "<a b=\"&\">\u{1}\u{ffff}");
    copy(scenarios(driver), program.as_ref());
    let read = "import sys, xml.etree.ElementTree as tree
suite = tree.parse(sys.argv[1]).find('testsuite')
print(suite.get('failures'), suite.get('errors'), len(suite) == int(suite.get('tests')), end='')
for failure in suite.iter('failure'): print('', failure.get('type'), '<a b=\"&\">' in failure.text, end='')";
    for (words, expected) in [
        (&[&program, "releases_twice"][..], "1 0 True double-release True"),
        (&[&program, "clean"], "0 0 True"),
        (&["true"], "0 1 True"),
    ] {
        check_with(lastcall(driver), &["--junit", &xml], words);
        let parsed = run(Command::new("python3").args(["-c", read, &xml]), LIMIT);
        assert_eq!(parsed.stdout, expected, "{parsed}");
    }
}

fn sarif_points_at_the_users_line(driver: &Driver) {
    let scratch = Scratch::new();
    let sarif = file(&scratch, "findings.sarif");
    let folder = source("cuda.h");
    let mut command = lastcall(driver);
    command.current_dir(folder.ancestors().nth(2).unwrap());
    check_with(command, &["--sarif", &sarif], &[scenarios(driver), "releases_twice"]);
    let document: Value = serde_json::from_slice(&fs::read(sarif).unwrap()).unwrap();
    let result = &document["runs"][0]["results"][0];
    assert_eq!(
        (&document["version"], &result["ruleId"]),
        (&json!("2.1.0"), &json!("double-release"))
    );
    let line = line_of("cuda.h", "return cuMemFree_v2");
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "programs/cuda.h");
    let length = fs::read_to_string(folder).unwrap().lines().nth(line - 1).unwrap().len();
    let region =
        json!({ "startLine": line, "startColumn": 1, "endLine": line, "endColumn": length + 1 });
    assert_eq!(place["region"], region);
    // GitHub's code scanning requires these too.
    let rule = &document["runs"][0]["tool"]["driver"]["rules"][0];
    assert!(
        ["shortDescription", "fullDescription", "help"]
            .iter()
            .all(|it| rule[it]["text"].is_string())
    );
    assert!(document["$schema"].is_string());
    assert_eq!(result["relatedLocations"].as_array().unwrap().len(), 2);
}
