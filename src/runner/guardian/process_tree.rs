//! A started command with all its descendants: what they print, and how they are stopped.

use super::launch::Launched;
use super::link::Link;
use super::pipe::{JobsPipe, READ_BYTES, READS_TO_EMPTY_A_PIPE, ReplyPipe};
use super::protocol::{Exit, Notice};
use super::reap::{Reaped, reap_one};
use crate::domain::{job::output::Output, uptime::Uptime};
use crate::runner::tree;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill, killpg};
use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// Time for the likes of `tee` to finish after the command, before they are stopped.
const STRAGGLERS_GRACE: Duration = Duration::from_millis(200);
const KILL_EVERY: Duration = Duration::from_millis(10);
/// Sleeps are short, since poll's clock stops during a suspend.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// With this much output waiting to be relayed, no more is read, so a node that falls behind slows the command down.
const MOST_UNRELAYED: usize = 64 * 1024;

pub struct ProcessTree {
    pub command: Launched,
    pub output: Output,
    /// That of the command itself. Its descendants may live on.
    pub exit: Option<Exit>,
    /// Whether it was signalled before it had exited.
    pub was_stopped: bool,
    /// Of the processes that have ended: their CPU time, and the highest peak of memory, in bytes.
    pub cpu_time: Duration,
    pub largest_process: u64,
    /// Set while all output is relayed to the node: what has yet to be.
    unrelayed: Option<Vec<u8>>,
    kill_grace: Duration,
    terminate_at: Option<Uptime>,
    kill_at: Option<Uptime>,
}

impl ProcessTree {
    pub fn new(command: Launched, kill_grace: Duration) -> Self {
        let output = Output::default();
        Self {
            command,
            output,
            exit: None,
            was_stopped: false,
            cpu_time: Duration::ZERO,
            largest_process: 0,
            unrelayed: None,
            kill_grace,
            terminate_at: None,
            kill_at: None,
        }
    }

    /// Plans a SIGTERM, with SIGKILL after the grace, unless one is planned for sooner or has been sent.
    pub fn terminate_in(&mut self, wait: Duration) {
        if self.kill_at.is_none() {
            let at = Uptime::now() + wait;
            self.terminate_at = Some(self.terminate_at.map_or(at, |planned| planned.min(at)));
        }
    }

    /// Sends the signals that are due. With `no_grace`, that is SIGKILL.
    pub fn signal_if_due(&mut self, no_grace: bool) {
        if self.exit.is_some() {
            self.terminate_in(STRAGGLERS_GRACE);
        }
        if no_grace {
            self.kill_at = Some(Uptime::default());
        }
        if self.kill_at.is_some_and(Uptime::has_passed) {
            self.was_stopped |= self.exit.is_none();
            self.terminate_at = None;
            self.kill();
        } else if self.terminate_at.take_if(|at| at.has_passed()).is_some() {
            self.was_stopped |= self.exit.is_none();
            self.kill_at = Some(Uptime::now() + self.kill_grace);
            tree::signal_descendants(&HashSet::new(), Signal::SIGTERM);
        }
    }

    /// Sleeps until there is input, a signal is due, or it is `wake_at`.
    pub fn wait(&self, link: &mut Link, wake_at: Option<Uptime>) -> io::Result<()> {
        let limit = match self.kill_at {
            Some(at) if at.has_passed() => KILL_EVERY,
            _ => [self.terminate_at, self.kill_at, wake_at]
                .into_iter()
                .flatten()
                .fold(LONGEST_SLEEP, |limit, at| limit.min(at.remaining())),
        };
        link.wait(self.poll_fds(), Some(limit))
    }

    /// Stays with kept children and reads what they print, so that they neither block nor die of SIGPIPE.
    pub fn outlive(mut self, mut link: Link) -> io::Result<()> {
        link.close();
        self.command.stdin = None;
        while self.reap() {
            link.wait(self.poll_fds(), None)?;
            self.read();
        }
        Ok(())
    }

    fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let Launched { stdin, output, replies, jobs, .. } = &self.command;
        let stdin = stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT));
        let output = output.as_ref().filter(|_| !self.is_relay_behind());
        let output = output.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        [stdin, output, replies.as_ref().map(ReplyPipe::poll_fd), jobs.as_ref().and_then(JobsPipe::poll_fd)]
            .into_iter()
            .flatten()
    }

    /// What is printed from now on belongs to a new attempt.
    pub fn begin_output(&mut self, is_relayed: bool) {
        self.output = Output::default();
        self.unrelayed = is_relayed.then(Vec::new);
    }

    /// Takes all that has been printed so far.
    pub fn take_output(&mut self) -> Output {
        let _ = (0..READS_TO_EMPTY_A_PIPE).take_while(|_| self.read_once()).count();
        std::mem::take(&mut self.output)
    }

    /// Sends the node what is new, once it has read what came before.
    pub fn relay_output(&mut self, link: &mut Link) -> io::Result<()> {
        let ready = self.unrelayed.as_mut().filter(|_| link.has_sent_all());
        relay(link, ready.map(std::mem::take))
    }

    pub fn relay_last_output(&mut self, link: &mut Link) -> io::Result<()> {
        relay(link, self.unrelayed.take())
    }

    fn is_relay_behind(&self) -> bool {
        self.unrelayed.as_ref().is_some_and(|bytes| bytes.len() >= MOST_UNRELAYED)
    }

    /// Writes as much of the rest of stdin as fits. A command need not read it.
    pub fn feed(&mut self, rest: &mut &[u8]) {
        match self.command.stdin.as_mut().map(|pipe| pipe.write(rest)) {
            Some(Ok(count)) if count < rest.len() => *rest = &rest[count..],
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.command.stdin = None,
        }
    }

    pub fn read(&mut self) {
        if !self.is_relay_behind() {
            self.read_once();
        }
    }

    /// Returns whether there was anything to read.
    fn read_once(&mut self) -> bool {
        let Some(pipe) = &mut self.command.output else { return false };
        let mut buffer = [0; READ_BYTES];
        match pipe.read(&mut buffer) {
            Ok(count @ 1..) => {
                self.output.push(&buffer[..count]);
                if let Some(unrelayed) = &mut self.unrelayed {
                    unrelayed.extend(&buffer[..count]);
                }
                return true;
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.command.output = None,
        }
        false
    }

    /// Returns whether any process remains.
    pub fn reap(&mut self) -> bool {
        loop {
            match reap_one() {
                Reaped::AllStillRun => return true,
                Reaped::NoneLeft => return false,
                Reaped::Ended { pid, exit, cpu_time, peak_memory } => {
                    self.cpu_time += cpu_time;
                    self.largest_process = self.largest_process.max(peak_memory);
                    if pid == self.command.pid {
                        self.exit = Some(exit);
                    }
                }
            }
        }
    }

    /// A terminal sends its signals to the whole group; others go to the command alone.
    pub fn forward(&self, signal: Signal) {
        let is_from_terminal = matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGHUP);
        if self.exit.is_none() {
            let _ = if is_from_terminal {
                killpg(self.command.pid, signal)
            } else {
                kill(self.command.pid, signal)
            };
        }
    }

    /// The group first, which takes one call; then whatever left it.
    fn kill(&self) {
        if self.exit.is_none() {
            let _ = killpg(self.command.pid, Signal::SIGKILL);
        }
        tree::signal_descendants(&HashSet::new(), Signal::SIGKILL);
    }
}

fn relay(link: &mut Link, bytes: Option<Vec<u8>>) -> io::Result<()> {
    let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else { return Ok(()) };
    link.send(&Notice { is_relayed_output: true, ..Notice::default() }, &bytes)
}
