//! One line of tokens in, and one line of scores out.

use std::sync::Arc;

use lastcall::Runtime;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::Result;
use crate::engine::Lane;

/// The answer once shutdown has begun.
pub(crate) const CLOSING: &str = "closing";
const LONGEST_LINE: u64 = 1024;

/// Gives each connection one of the lanes, in turn.
pub(crate) async fn accept(listener: TcpListener, runtime: Runtime, lanes: Vec<Lane>) {
    let lanes = Vec::from_iter(lanes.into_iter().map(|lane| Arc::new(Mutex::new(lane))));
    for lane in lanes.iter().cycle() {
        if let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, runtime.clone(), lane.clone()));
        }
    }
}

async fn serve(socket: TcpStream, runtime: Runtime, lane: Arc<Mutex<Lane>>) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut line = String::new();
        match (&mut socket).take(LONGEST_LINE).read_line(&mut line).await? as u64 {
            0 => return Ok(()),
            LONGEST_LINE => return socket.write_all(b"error: the line is too long\n").await,
            _ => {}
        }
        // Shutdown waits until this is dropped, so a request that is admitted gets its answer.
        let Ok(_request) = runtime.admit() else {
            return socket.write_all(format!("{CLOSING}\n").as_bytes()).await;
        };
        let answer = answer(&line, &lane).await.unwrap_or_else(|error| format!("error: {error}"));
        socket.write_all(format!("{answer}\n").as_bytes()).await?;
    }
}

async fn answer(line: &str, lane: &Mutex<Lane>) -> Result<String> {
    let prompt = line.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>()?;
    let scores = lane.lock().await.scores(&prompt).await?;
    Ok(join(&scores))
}

pub(crate) fn join(numbers: &[impl ToString]) -> String {
    Vec::from_iter(numbers.iter().map(ToString::to_string)).join(" ")
}
