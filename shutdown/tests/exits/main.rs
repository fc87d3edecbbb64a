//! What needs a process of its own, and no driver: exit, the standard streams, the limits of the
//! system and the environment.

#[cfg(any(windows, all(target_os = "linux", target_env = "gnu", not(loom))))]
#[path = "../common/mod.rs"]
mod common;
#[cfg(all(target_os = "linux", target_env = "gnu", not(loom)))]
mod linux;
#[cfg(any(windows, all(target_os = "linux", target_env = "gnu", not(loom))))]
mod runner;
#[cfg(windows)]
mod windows;

fn main() {
    #[cfg(all(target_os = "linux", target_env = "gnu", not(loom)))]
    linux::main();
    #[cfg(windows)]
    runner::main(windows::cases(), |_| false);
    #[cfg(not(any(windows, all(target_os = "linux", target_env = "gnu", not(loom)))))]
    println!("skipped: the whole guard exists only on Linux with glibc, and on Windows");
}
