//! How a process tells `lastcall check` that it cannot be checked.
//!
//! That happens just when it cannot write its ledger, so the word goes by a socket with an abstract
//! name, which needs neither space on a disk nor access to the folder.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

/// The last part of the ledgers' folder is random.
fn address(folder: &Path) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(folder.file_name().unwrap_or_default().as_bytes())
}

/// Never blocks: if the command has not read the earlier messages, it has reason enough to fail.
pub fn send(folder: &Path, why: &str) -> io::Result<()> {
    let program = std::env::current_exe().unwrap_or_default();
    let message =
        format!("process {} ({}) went unchecked: {why}", std::process::id(), program.display());
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message.as_bytes(), &address(folder)?).map(drop)
}

pub struct Listener(UnixDatagram);

impl Listener {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(folder)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    pub fn messages(&self) -> impl Iterator<Item = String> {
        std::iter::from_fn(|| {
            let mut buffer = [0; 4096];
            let length = self.0.recv(&mut buffer).ok()?;
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
        })
    }
}
