//! The node's own child processes: its helpers, and the orphans that fall to it.

use super::tree;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{cell::RefCell, collections::HashSet, io, rc::Rc, time::Duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::{sync::Mutex, task::spawn_blocking};

/// Variables through which a process talks to its supervisor. A job that had them could speak as the node.
const NOT_FOR_JOBS: [&str; 6] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "NODE_CHANNEL_FD",
    "NODE_CHANNEL_SERIALIZATION_MODE",
    "NODE_APP_INSTANCE",
];

// The default adopts nothing, for tests that share their process with others.
#[cfg_attr(test, derive(Default))]
pub struct Children {
    helpers: RefCell<HashSet<Pid>>,
    /// Held while a helper may exist that is not in `helpers` yet, since it could be taken for an orphan.
    changing: Mutex<()>,
    /// The soft limit on open files that jobs get: the one that the node was started with.
    pub open_files: u64,
}

impl Children {
    /// Makes this process adopt and reap orphans. Jobs' exit codes come from their guardians, so reaping here
    /// cannot steal one, even as PID 1.
    pub fn adopt() -> io::Result<Rc<Self>> {
        nix::sys::prctl::set_child_subreaper(true)?;
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // Each running attempt needs a socket. If the limit cannot rise, the node fills fewer slots.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 20), hard);
        let children =
            Rc::new(Self { helpers: RefCell::default(), changing: Mutex::default(), open_files: soft });
        // This starts the runtime's first blocking thread while that is still possible.
        spawn_blocking(|| ());
        let (reaper, mut ended) = (children.clone(), signal(SignalKind::child())?);
        tokio::task::spawn_local(async move {
            while ended.recv().await.is_some() {
                let _changing = reaper.changing.lock().await;
                reaper.reap();
            }
        });
        Ok(children)
    }

    /// This binary under another name. It works after a deploy has replaced the file.
    pub fn helper(name: &str) -> Command {
        let mut command = Command::new("/proc/self/exe");
        NOT_FOR_JOBS.iter().fold(command.arg0(name), Command::env_remove);
        command
    }

    /// Adds a helper that this thread has just started. That blocks, so it is only for before the actors run.
    pub fn add(&self, helper: &Child) -> Pid {
        let pid = Pid::from_raw(helper.id() as i32);
        self.helpers.borrow_mut().insert(pid);
        pid
    }

    /// Runs `start` on another thread. No two run at once, so a descriptor that one passes on reaches no other.
    pub async fn spawn(&self, start: impl FnOnce() -> io::Result<Child> + Send + 'static) -> io::Result<Pid> {
        let _changing = self.changing.lock().await;
        Ok(self.add(&spawn_blocking(start).await??))
    }

    pub fn is_alive(&self, helper: Pid) -> bool {
        self.helpers.borrow().contains(&helper)
    }

    /// Until it is reaped, a helper's id cannot be another process's.
    pub fn kill(&self, helper: Pid) {
        if self.is_alive(helper) {
            let _ = kill(helper, Signal::SIGKILL);
        }
    }

    /// Kills a guardian that has failed, and then the tree that it leaves to this process.
    pub async fn bury(&self, guardian: Pid) {
        self.kill(guardian);
        loop {
            let changing = self.changing.lock().await;
            self.reap();
            let spared = self.helpers.borrow().clone();
            if !spared.contains(&guardian)
                && let Ok(0) =
                    spawn_blocking(move || tree::signal_descendants(&spared, Signal::SIGKILL)).await
            {
                return;
            }
            drop(changing);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn reap(&self) {
        // nix's `waitpid` loses a child that a real-time signal killed.
        while let Ok(Some((pid, _))) = wait(WaitOptions::NOHANG) {
            self.helpers.borrow_mut().remove(&Pid::from_raw(pid.as_raw_pid()));
        }
    }
}
