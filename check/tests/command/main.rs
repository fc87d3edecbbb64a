//! Runs the `lastcall` command, and `protect`, on small programs and real ones, on every driver.

mod attribution;
mod corners;
mod doctor;
mod harm;
mod harness;
mod inside;
mod interface;
mod level_zero;
mod measures;
mod memory;
mod programs;
mod protect;
mod rules;
mod rust_programs;
mod signals;
mod story;
mod team;
mod troubles;

fn main() {
    if rust_programs::run_if_asked() {
        return;
    }
    let modules = [
        rules::trials,
        attribution::trials,
        story::trials,
        team::trials,
        troubles::trials,
        signals::trials,
        corners::trials,
        protect::trials,
        measures::trials,
        harm::trials,
        inside::trials,
        interface::trials,
        level_zero::trials,
        memory::trials,
        programs::trials,
        doctor::trials,
    ];
    testkit::main_with(&[], || modules.into_iter().flat_map(|trials| trials()).collect());
}
