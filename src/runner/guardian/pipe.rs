//! The named pipes in `CRONCE_REPLY` and `CRONCE_JOBS`.
//!
//! They have names because the other channels fail in practice: stdout breaks on a stray `echo`, a socket meets PHP's idle
//! timeout, and `npm run` drops inherited descriptors.

use crate::domain::job::reply::MOST_OBJECT_BYTES;
use nix::poll::{PollFd, PollFlags};
use nix::unistd::{User, mkfifo};
use nix::{fcntl::OFlag, sys::stat::Mode};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::{os::fd::AsFd, path::Path, path::PathBuf};

/// A pipe holds at most 1 MiB, so this many reads empty it, unless a process goes on writing.
pub const READS_TO_EMPTY_A_PIPE: usize = 32;
pub const READ_BYTES: usize = 32 * 1024;

/// The guardian holds both ends, so that the other side can open and close its own at will. It is deleted when dropped.
pub struct NamedPipe {
    path: PathBuf,
    file: File,
}

impl NamedPipe {
    pub fn create(path: &Path, owner: Option<&User>) -> io::Result<Self> {
        mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let flags = OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW;
        let opened = File::options().read(true).write(true).custom_flags(flags.bits()).open(path);
        let pipe = Self { path: path.to_owned(), file: opened.inspect_err(|_| drop(fs::remove_file(path)))? };
        if let Some(owner) = owner {
            fchown(&pipe.file, Some(owner.uid.as_raw()), None)?;
        }
        Ok(pipe)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends what has been written, if anything, and returns how much.
    fn read_into(&mut self, buffer: &mut Vec<u8>) -> usize {
        let before = buffer.len();
        // It ends with `WouldBlock` once the pipe is empty, and keeps what it has read.
        let _ = (&self.file).take(READ_BYTES as u64).read_to_end(buffer);
        buffer.len() - before
    }
}

impl Drop for NamedPipe {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub struct ReplyPipe {
    pipe: NamedPipe,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
}

impl ReplyPipe {
    pub fn new(pipe: NamedPipe) -> Self {
        Self { pipe, partial: Vec::new() }
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(self.pipe.file.as_fd(), PollFlags::POLLIN)
    }

    /// The whole lines among a bounded amount of new input, so that a flood cannot keep the guardian from its deadline.
    /// A line past the limit is returned unfinished, to be refused.
    pub fn read_lines(&mut self) -> Vec<u8> {
        let count = self.pipe.read_into(&mut self.partial);
        let last_break = self.partial.iter().rev().take(count).position(|byte| *byte == b'\n');
        let rest = match last_break {
            Some(from_end) => self.partial.split_off(self.partial.len() - from_end),
            None if self.partial.len() > MOST_OBJECT_BYTES => Vec::new(),
            None => return Vec::new(),
        };
        std::mem::replace(&mut self.partial, rest)
    }

    /// For when the writer has exited. Its last line needs no line break.
    pub fn read_rest(&mut self) -> Vec<u8> {
        for _ in 0..READS_TO_EMPTY_A_PIPE {
            if self.pipe.read_into(&mut self.partial) == 0 {
                break;
            }
        }
        std::mem::take(&mut self.partial)
    }
}

/// Dropping it ends the worker's input.
pub struct JobsPipe {
    pipe: NamedPipe,
    line: Vec<u8>,
    sent: usize,
}

/// How much of its job's line a worker has read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Nothing,
    Part,
    All,
}

impl JobsPipe {
    pub fn new(pipe: NamedPipe) -> Self {
        Self { pipe, line: Vec::new(), sent: 0 }
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        (self.sent < self.line.len()).then(|| PollFd::new(self.pipe.file.as_fd(), PollFlags::POLLOUT))
    }

    pub fn offer(&mut self, line: Vec<u8>) {
        self.line = line;
        self.sent = 0;
        self.feed();
    }

    /// Writes as much of the rest of the line as fits.
    pub fn feed(&mut self) {
        if self.sent < self.line.len() {
            self.sent += self.pipe.file.write(&self.line[self.sent..]).unwrap_or(0);
        }
    }

    /// Empties the pipe, so that what the worker has not read by now it never will.
    pub fn take_back(&mut self) -> Taken {
        let mut unread = Vec::new();
        while unread.len() < self.sent && self.pipe.read_into(&mut unread) > 0 {}
        let read = std::mem::take(&mut self.sent).saturating_sub(unread.len());
        match std::mem::take(&mut self.line).len() {
            all if read == all => Taken::All,
            _ if read == 0 => Taken::Nothing,
            _ => Taken::Part,
        }
    }
}
