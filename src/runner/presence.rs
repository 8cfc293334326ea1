//! Proof that a node and all its guardians are dead, for another process on the same machine.
//!
//! They share a lock on a file. A guardian keeps it until its tree is gone, and the kernel frees it when the
//! last of them ends, however that happens. A frozen node still holds it.
//!
//! Cleaners of `/tmp` delete old files. Without the file, the proof is that the node's process no longer exists.

use crate::domain::ids::NodeId;
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::{path::PathBuf, time::Duration};

const NAME_PREFIX: &str = "cronce-node-";
/// Guardians kill their trees as soon as their node dies. Without the lock to show that they have, they get this long.
const TIME_FOR_GUARDIANS: Duration = Duration::from_secs(1);

pub struct Presence {
    pub file: File,
    pub proof: Proof,
}

/// Names the file so exactly that one on another machine, or in another container, cannot pass for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    boot: String,
    inode: u64,
    path: PathBuf,
    /// Older nodes give none.
    #[serde(default)]
    process: Option<Process>,
}

/// A process id, with what tells whether another process means the same by that number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Process {
    pid: i32,
    pid_namespace: u64,
    /// Machines that were cloned from one running image share a boot id.
    host: String,
}

impl Process {
    fn with_pid(pid: Pid) -> Option<Self> {
        let pid_namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
        Some(Self {
            pid: pid.as_raw(),
            pid_namespace,
            host: nix::unistd::gethostname().ok()?.into_string().ok()?,
        })
    }

    fn is_gone(&self) -> bool {
        let pid = Pid::from_raw(self.pid);
        Self::with_pid(pid).as_ref() == Some(self) && kill(pid, None) == Err(Errno::ESRCH)
    }
}

impl Presence {
    pub fn create(node: NodeId) -> io::Result<Self> {
        let path = path_of(node);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()?;
        let process = Process::with_pid(Pid::this());
        Ok(Self { proof: Proof { boot: boot_id()?, inode: file.metadata()?.ino(), path, process }, file })
    }
}

impl Proof {
    /// It may block for a second.
    pub fn shows_death(&self) -> bool {
        if let Ok(file) = self.open() {
            return file.try_lock_shared().is_ok();
        }
        let is_gone = matches!(self.path.try_exists(), Ok(false))
            && boot_id().is_ok_and(|boot| boot == self.boot)
            && self.process.as_ref().is_some_and(Process::is_gone);
        if is_gone {
            std::thread::sleep(TIME_FOR_GUARDIANS);
        }
        is_gone
    }

    pub fn wait_for_death(&self) -> io::Result<()> {
        self.open()?.lock_shared()
    }

    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }

    fn open(&self) -> io::Result<File> {
        let is_ours =
            self.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(NAME_PREFIX));
        let found = fs::symlink_metadata(&self.path)?;
        if is_ours && found.is_file() && found.ino() == self.inode && self.boot == boot_id()? {
            File::open(&self.path)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }
}

/// Whether the process with this id has left its file on this machine, and is dead. A `cronce lock` stores no
/// [`Proof`], so its file is found by name.
pub fn has_died_here(node: NodeId) -> bool {
    File::open(path_of(node)).is_ok_and(|file| file.try_lock_shared().is_ok())
}

fn path_of(node: NodeId) -> PathBuf {
    std::env::temp_dir().join(format!("{NAME_PREFIX}{:x}", node.0))
}

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}
