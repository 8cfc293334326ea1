//! `cronce tick --detach`: starts a tick in the background, unless one is already about to start.
//!
//! That one holds a lock on a file until its pass begins, a second after the last at the earliest. So any
//! number of calls costs one process a second, and every call is followed by a pass.

use crate::app::Result;
use crate::config::Config;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

const MARKER: &str = "CRONCE_DETACHED_FROM";
const APART: Duration = Duration::from_secs(1);

/// The marker holds a process group, so that a job which inherits it and calls `tick --detach` is not fooled.
pub fn is_detached() -> bool {
    std::env::var(MARKER).is_ok() && nix::unistd::getsid(None) == Ok(nix::unistd::getpid())
}

/// The file, locked, unless another process has it.
fn try_lock(config: &Config, role: &str) -> io::Result<Option<File>> {
    let mut hasher = DefaultHasher::new();
    (nix::unistd::getuid().as_raw(), &config.origin.main, std::env::args_os().skip(1).collect::<Vec<_>>())
        .hash(&mut hasher);
    let path = std::env::temp_dir().join(format!("cronce-{role}-{:x}", hasher.finish()));
    let file =
        File::options().append(true).create(true).mode(0o600).custom_flags(nix::libc::O_NOFOLLOW).open(&path);
    let file = file.map_err(|error| io::Error::other(format!("cannot open {}: {error}", path.display())))?;
    Ok(file.try_lock().is_ok().then_some(file))
}

/// Only one background tick at a time runs jobs, so that `concurrency` holds however often it is called.
pub fn become_worker(config: &Config) -> io::Result<Option<File>> {
    try_lock(config, "worker")
}

pub fn spawn(config: &Config) -> Result {
    if let Some(turn) = try_lock(config, "turn")? {
        let mut tick = Command::new(std::env::current_exe()?);
        tick.args(std::env::args_os().skip(1)).env(MARKER, nix::unistd::getpgrp().to_string());
        tick.stdin(turn).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    }
    Ok(())
}

/// In the background process, before it opens anything: leaves the caller, and waits for its turn.
pub fn prepare() -> io::Result<()> {
    if std::env::var(MARKER) != Ok(nix::unistd::getpgrp().to_string()) {
        return Ok(());
    }
    nix::unistd::setsid()?;
    // A web server's sockets and pipes must not stay open for as long as a job runs.
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|fd| fd.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    open.into_iter().filter(|fd| *fd > 2).for_each(|fd| nix::unistd::close(fd).unwrap_or_default());
    let turn = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let last = turn.metadata()?;
    if last.len() > 0 {
        std::thread::sleep(APART.saturating_sub(last.modified()?.elapsed().unwrap_or_default()));
    }
    turn.set_len(1)?;
    turn.set_modified(SystemTime::now())?;
    turn.unlock()
}
