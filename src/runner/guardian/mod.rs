//! The guardian: a process that runs one command at a time for a node, or one process of a worker. It kills the
//! whole tree when the node dies or its lease runs out. A killed or frozen node cannot do that itself.
//!
//! It is a subreaper, so even a daemon that calls `setsid` stays its descendant. It never blocks on the node.

mod attempt;
pub mod frame;
mod launch;
mod link;
mod memory;
mod pipe;
mod process_tree;
pub mod protocol;
mod reap;
mod serve;
mod watch;

pub use serve::SETTLED_AFTER;

use super::children::Children;
use super::presence::Presence;
use attempt::Attempt;
use link::Link;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, dup};
use protocol::Order;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{io, process, sync::Arc};

/// Not `cronce`, so that `pkill cronce` leaves it to do its work.
pub const NAME: &str = "job-guardian";

/// `socket` is the guardian's end. The first byte on it is the guardian's word that it is ready.
pub(super) async fn spawn(
    children: &Children,
    socket: UnixStream,
    presence: Option<Arc<Presence>>,
    inherits_stdio: bool,
) -> io::Result<Pid> {
    let mut command = Children::helper(NAME);
    command.arg(children.open_files.to_string());
    if !inherits_stdio {
        // The node may itself be a job of another.
        command.env_remove("CRONCE_TICK").env_remove("CRONCE_REPLY").env_remove("CRONCE_JOBS");
        command.stdin(process::Stdio::null()).stdout(process::Stdio::null()).stderr(process::Stdio::null());
    }
    let start = move || {
        // A duplicate survives exec.
        let inherited = [Some(dup(&socket)?), presence.map(|presence| dup(&presence.file)).transpose()?];
        command.args(inherited.iter().flatten().map(|fd| fd.as_raw_fd().to_string())).spawn()
    };
    children.spawn(start).await
}

pub fn main() -> io::Result<()> {
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|arg| arg.parse().ok()).collect();
    let [open_files, socket, rest @ ..] = &*numbers else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut link = Link::new(inherit(*socket)?.into())?;
    let presence = rest.first().map(|fd| inherit(*fd)).transpose()?;
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    nix::sys::prctl::set_name(c"job-guardian")?;
    // The hard limit may have been lowered since the node started.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit.min(*open_files), hard_limit)?;
    link.say_ready();
    while let Some(order) = link.next_order()? {
        let kept = match order {
            Order::Run { spec, job, deadline, relays_output } => {
                watch::run(&mut link, spec, Attempt::new(job, deadline, relays_output))?
            }
            Order::Serve(spec, limits) => return serve::serve(&mut link, spec, limits),
            // It was meant for a command that has since ended.
            _ => None,
        };
        if let Some(kept) = kept {
            link.flush()?;
            drop(presence);
            return kept.outlive(link);
        }
    }
    Ok(())
}

fn inherit(number: u64) -> io::Result<OwnedFd> {
    if number <= 2 || !std::fs::exists(format!("/proc/self/fd/{number}"))? {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the descriptor is open, and was passed by the node for this process alone to own.
    let fd = unsafe { OwnedFd::from_raw_fd(number as i32) };
    fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(fd)
}
