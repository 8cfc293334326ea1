//! Tells systemd how the node is, under `Type=notify`. The sd-notify crate cannot reach an abstract socket.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt};

pub const READY: &str = "READY=1\n";
pub const STOPPING: &str = "STOPPING=1\n";

/// On another thread, since the write blocks while systemd does not read.
pub fn tell(state: &'static str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    tokio::task::spawn_blocking(move || {
        if let Err(error) = send(&socket, state) {
            tracing::warn!(%error, "cannot write to NOTIFY_SOCKET");
        }
    });
}

fn send(socket: &OsStr, state: &str) -> io::Result<usize> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
}
