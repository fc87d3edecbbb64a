//! `lastcall-server CACHE_FOLDER [CLIENTS]`

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let cache = args.next();
    let clients = args.next().map_or(Some(0), |count| count.to_str()?.parse().ok());
    let outcome = match cache.zip(clients) {
        Some((cache, clients)) => lastcall_server::run(Path::new(&cache), clients),
        None => Err("give a folder for compiled kernels, and maybe a number of clients".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
