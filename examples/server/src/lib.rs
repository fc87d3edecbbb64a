//! An inference server that finishes its requests, and releases all it has, when it is told to end.

mod engine;
mod load;
mod model;
mod server;

use std::net::Ipv4Addr;
use std::path::Path;

use lastcall::Runtime;
use tokio::net::TcpListener;

use self::engine::Engine;
use self::load::Client;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const LANES: usize = 3;

/// Serves on a free port of this machine until SIGTERM, or on Windows Ctrl-C. It keeps its compiled
/// kernels in `cache`, and runs this many `clients` of its own.
#[tokio::main]
pub async fn run(cache: &Path, clients: usize) -> Result<()> {
    #[cfg(unix)]
    let mut end = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut end = tokio::signal::windows::ctrl_c()?;

    let runtime = Runtime::new();
    let engine = Engine::new(runtime.default_device()?.open()?, &model::arena(), cache)?;
    let lanes = (0..LANES).map(|_| engine.new_lane()).collect::<Result<_>>()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(server::accept(listener, runtime.clone(), lanes));

    let mut load = Vec::new();
    for number in 0..clients {
        let mut client = Client::connect(address, number).await?;
        client.ask().await?;
        load.push(tokio::spawn(client.run()));
    }
    println!("serving at {address} on {}", engine.describe());

    end.recv().await;
    let report = runtime.shutdown_async().await;
    let mut answers = 0;
    for client in load {
        answers += client.await??;
    }
    println!("{answers} answers matched the CPU; {}", report.summary());
    if report.is_clean() { Ok(()) } else { Err(report.to_string().into()) }
}
