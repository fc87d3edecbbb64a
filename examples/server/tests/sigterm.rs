//! The server under load, told to end at a seeded moment.

#[cfg(not(unix))]
fn main() {
    println!("skipped: only Unix has SIGTERM");
}

#[cfg(unix)]
fn main() {
    use std::env;
    use std::time::Duration;

    use lastcall::testing::{ExitTest, Run};
    use testkit::{Case, DoorLog, Driver, Scratch};

    const CACHE: &str = "LASTCALL_TEST_CACHE";

    fn server() -> Case {
        Case::new("server", || lastcall_server::run(env::var(CACHE).unwrap().as_ref(), 6).unwrap())
            .on(&[])
    }

    let trial = |name| {
        Driver::named(name).trial("sigterm_under_load", move |driver| {
            let scratch = Scratch::new();
            let log = scratch.path().join("door.log");
            // cuBLAS retains the context through entry points that the door does not see.
            let has_door = name != "cuda";
            let expected = if has_door { "from a kernel" } else { "from cuBLAS" };
            let is_whole = move |run: &Run| {
                let has_all =
                    [expected, "matched the CPU; clean"].iter().all(|it| run.stdout().contains(it));
                has_all.then_some(()).ok_or(format!("{expected:?} or the last line is missing"))
            };
            let summary = ExitTest::new()
                .runs(3)
                .signal(libc::SIGTERM, "serving at", Duration::from_millis(300))
                .env(CACHE, scratch.path().join("kernels"))
                .env("DOOR_LOG", &log)
                .check(is_whole)
                .run_command(&mut server().command(driver));
            summary.assert_ok();
            Ok(if has_door { DoorLog::read(&log).check() } else { Ok(()) }?)
        })
    };
    let drivers = ["standin", "pocl", "pocl7", "intel2026", "cuda", "nvidia-opencl"];
    let selected = drivers.into_iter().filter(|&name| Driver::named(name).is_selected());
    testkit::main_with(&[server()], || selected.map(trial).collect());
}
