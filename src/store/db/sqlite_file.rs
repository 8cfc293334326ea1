//! The SQLite file as a file: who may write it, whether it is still there, and whether its disk has room.

use super::error::{Result, StoreError};
use nix::fcntl::{AT_FDCWD, AtFlags, posix_fallocate};
use nix::unistd::{AccessFlags, Uid, User, faccessat};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt::Display, io};
use tokio::runtime::Handle;

/// Room for SQLite to write its log back and delete a batch of jobs. A small disk gives an eighth of itself.
const RESERVE_BYTES: u64 = 16 << 20;

pub struct SqliteFile {
    pub path: PathBuf,
    /// The device and inode at the opening. SQLite would go on writing to a file that was deleted.
    identity: (u64, u64),
    /// Why this user may only read, if so.
    pub unwritable: Option<String>,
    /// Disk space that is held back in a file with no name, and given up when the disk is full.
    reserve: Mutex<Option<File>>,
    /// Its blocking threads look at the disk, whichever thread asks.
    runtime: Handle,
}

/// The state of the file's disk.
pub struct DiskSpace {
    pub free: u64,
    /// With less than this, no new jobs are accepted.
    pub needed: u64,
}

impl SqliteFile {
    /// With `create`, a missing file is made, and it must be writable.
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        if create {
            // Payloads and output are private. The group may be let in, for an application's user.
            match File::options().write(true).create_new(true).mode(0o660).open(path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists && !path.exists() => {
                    return Err(cannot("create", path, format_args!("{error}{}", ownership(folder(path)))));
                }
                _ => {}
            }
        }
        // SQLite keeps its log beside the file that a link points to.
        let path = fs::canonicalize(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if !create => StoreError::NoFile(path.to_owned()),
            _ => cannot("open", path, error),
        })?;
        access(&path, AccessFlags::R_OK)
            .map_err(|error| cannot("read", &path, format_args!("{error}{}", ownership(&path))))?;
        let unwritable = why_unwritable(&path);
        if let Some(reason) = unwritable.as_ref().filter(|_| create) {
            return Err(StoreError::File(reason.clone()));
        }
        let identity = identity(&path).map_err(|error| cannot("open", &path, error))?;
        Ok(Self { path, identity, unwritable, reserve: Mutex::default(), runtime: Handle::current() })
    }

    /// Whether to read the file as it is, with no log. A reader that made the log files could not remove them,
    /// and they would lock the owner out.
    pub fn must_stay_untouched(&self) -> bool {
        self.unwritable.is_some() && !beside(&self.path, "-wal").exists()
    }

    /// Fails if a commit would go to a file that nobody can find again.
    pub async fn check_in_place(self: &Arc<Self>) -> Result<()> {
        if self.on_blocking_thread(|file| identity(&file.path).ok() == Some(file.identity)).await? {
            return Ok(());
        }
        Err(cannot("use", &self.path, "it was deleted or replaced while in use; restart cronce"))
    }

    pub async fn disk_space(self: &Arc<Self>) -> Result<DiskSpace> {
        self.on_blocking_thread(Self::read_disk_space)
            .await?
            .map_err(|error| cannot("inspect", &self.path, error))
    }

    /// Holds space back if none is held and the disk can spare it. Not every file system can do that.
    pub async fn keep_reserve(self: &Arc<Self>) -> Result<()> {
        if self.reserve().is_none() {
            *self.reserve() = self.on_blocking_thread(Self::allocate_reserve).await?;
        }
        Ok(())
    }

    pub fn give_up_reserve(&self) {
        let reserve = self.reserve().take();
        self.runtime.spawn_blocking(move || drop(reserve));
    }

    fn allocate_reserve(&self) -> Option<File> {
        let space = self.read_disk_space().ok().filter(|space| space.free > 3 * space.needed)?;
        let mut nameless = File::options();
        nameless.write(true).custom_flags(nix::libc::O_TMPFILE).mode(0o600);
        let file = nameless.open(folder(&self.path)).ok()?;
        posix_fallocate(&file, 0, space.needed as i64).ok().map(|()| file)
    }

    fn read_disk_space(&self) -> io::Result<DiskSpace> {
        let disk = nix::sys::statvfs::statvfs(folder(&self.path))?;
        let needed = RESERVE_BYTES.min(disk.blocks() * disk.fragment_size() / 8);
        let free_blocks =
            if Uid::effective().is_root() { disk.blocks_free() } else { disk.blocks_available() };
        Ok(DiskSpace { free: free_blocks * disk.fragment_size(), needed })
    }

    async fn on_blocking_thread<T: Send + 'static>(self: &Arc<Self>, work: fn(&Self) -> T) -> Result<T> {
        let file = self.clone();
        self.runtime.spawn_blocking(move || work(&file)).await.map_err(StoreError::aborted)
    }

    fn reserve(&self) -> MutexGuard<'_, Option<File>> {
        self.reserve.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A writer needs the file, and its two log files or the right to make them.
fn why_unwritable(path: &Path) -> Option<String> {
    let logs = ["-wal", "-shm"].map(|suffix| beside(path, suffix));
    let logs = logs.iter().map(|log| if log.exists() { log } else { folder(path) });
    [path].into_iter().chain(logs).find_map(|needed| {
        // A log file may have gone with its last user since it was seen.
        let error =
            access(needed, AccessFlags::W_OK).err().filter(|it| it.kind() != io::ErrorKind::NotFound)?;
        Some(format!("cannot write {}: {error}{}", needed.display(), ownership(needed)))
    })
}

fn access(path: &Path, wanted: AccessFlags) -> io::Result<()> {
    Ok(faccessat(AT_FDCWD, path, wanted, AtFlags::AT_EACCESS)?)
}

fn ownership(path: &Path) -> String {
    let name =
        |uid: Uid| User::from_uid(uid).ok().flatten().map_or_else(|| format!("user {uid}"), |it| it.name);
    let Ok(found) = fs::metadata(path) else { return String::new() };
    let (owner, mode, me) = (name(found.uid().into()), found.mode() & 0o777, name(Uid::effective()));
    format!("; {} belongs to {owner} with mode {mode:o}, and cronce runs as {me}", path.display())
}

fn cannot(verb: &str, path: &Path, cause: impl Display) -> StoreError {
    StoreError::File(format!("cannot {verb} {}: {cause}", path.display()))
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|found| (found.dev(), found.ino()))
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
