//! Proof that a node and all its guardians are dead, for another process on the same machine.
//!
//! They share a lock on a file. A guardian keeps it until its tree is gone, and the kernel frees it when the
//! last of them ends, however that happens. A frozen node still holds it.

use crate::domain::ids::random_id;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

const NAME_PREFIX: &str = "cronce-node-";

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
}

impl Presence {
    pub fn create() -> io::Result<Self> {
        let path = std::env::temp_dir().join(format!("{NAME_PREFIX}{:x}", random_id()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()?;
        Ok(Self { proof: Proof { boot: boot_id()?, inode: file.metadata()?.ino(), path }, file })
    }
}

impl Proof {
    pub fn shows_death(&self) -> bool {
        self.open().is_ok_and(|file| file.try_lock_shared().is_ok())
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

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}
