//! Watches one command until its whole tree is gone.

use super::launch::{Launched, launch};
use super::link::Link;
use super::protocol::{Exit, ExitNotice, Notice, Order, Spec, Stdio};
use crate::domain::{job::output::Output, uptime::Uptime};
use crate::runner::tree;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{Signal, kill, killpg};
use rustix::process::{WaitOptions, wait};
use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// Time for the likes of `tee` to finish after the command, before they are stopped.
const STRAGGLERS_GRACE: Duration = Duration::from_millis(200);
const OUTPUT_EVERY: Duration = Duration::from_millis(500);
const KILL_EVERY: Duration = Duration::from_millis(10);

pub struct Tree {
    command: Launched,
    output: Output,
    exit: Option<Exit>,
}

/// Returns the tree if children of the command are to be kept.
pub fn run(link: &mut Link, spec: Spec, mut deadline: Uptime) -> io::Result<Option<Tree>> {
    let too_late = || Exit::PutOff("the lease ran out before the command could start".to_owned());
    let mut tree = match if deadline.has_passed() { Err(too_late()) } else { launch(&spec) } {
        Ok(command) => Tree { command, output: Output::default(), exit: None },
        Err(exit) => {
            // At a limit on processes, a guardian that stayed would keep another from starting its command.
            let end = ExitNotice { is_reusable: !matches!(exit, Exit::PutOff(_)), exit, was_stopped: false };
            return link.send(&Notice { printed: 0, end: Some(end) }, &[]).map(|()| None);
        }
    };
    let mut stdin = if let Stdio::Captured { stdin } = &spec.stdio { stdin.as_bytes() } else { &[] };
    let (mut terminate_at, mut kill_at) = (None::<Uptime>, None::<Uptime>);
    let (mut was_stopped, mut reported) = (false, (0, Uptime::now() + OUTPUT_EVERY));
    tree.feed(&mut stdin);
    let has_children = loop {
        let is_over = link.is_closed() || deadline.has_passed() || kill_at.is_some_and(Uptime::has_passed);
        let unreported = (tree.output.total() > reported.0 && link.has_sent_all()).then_some(reported.1);
        let next = [terminate_at, kill_at, unreported].into_iter().flatten().fold(deadline, Uptime::min);
        // Short sleeps, since poll's clock stops during a suspend.
        tree.wait(
            link,
            Some(if is_over { KILL_EVERY } else { next.remaining().min(Duration::from_secs(1)) }),
        )?;
        tree.feed(&mut stdin);
        let has_children = tree.reap();
        if !has_children || (tree.exit.is_some() && spec.keep_children && !was_stopped) {
            break has_children;
        }
        tree.read();
        while let Some(order) = link.take_order()? {
            match order {
                Order::Deadline(new) => deadline = new,
                Order::Stop(new) => {
                    deadline = new.unwrap_or(deadline);
                    terminate_at = Some(Uptime::now());
                }
                Order::Signal(number) => {
                    if let Ok(signal) = Signal::try_from(number) {
                        tree.forward(signal);
                    }
                }
                Order::Run(..) => {}
            }
        }
        if tree.exit.is_some() && kill_at.is_none() {
            terminate_at.get_or_insert(Uptime::now() + STRAGGLERS_GRACE);
        }
        if link.is_closed() || deadline.has_passed() || kill_at.is_some_and(Uptime::has_passed) {
            was_stopped |= tree.exit.is_none();
            tree.kill();
        } else if terminate_at.take_if(|at| at.has_passed()).is_some() && kill_at.is_none() {
            was_stopped |= tree.exit.is_none();
            kill_at = Some(Uptime::now() + spec.kill_grace);
            tree::signal_descendants(&HashSet::new(), Signal::SIGTERM);
        }
        if unreported.is_some_and(Uptime::has_passed) {
            reported = (tree.output.total(), Uptime::now() + OUTPUT_EVERY);
            link.send(&Notice { printed: reported.0, end: None }, tree.output.kept())?;
        }
    };
    // A pipe holds at most 1 MiB, and a kept child may never stop writing.
    let _ = (0..32).take_while(|_| tree.read()).count();
    let end = ExitNotice {
        exit: tree.exit.take().unwrap_or(Exit::Signal(0)),
        was_stopped,
        is_reusable: !has_children,
    };
    link.send(&Notice { printed: tree.output.total(), end: Some(end) }, tree.output.kept())?;
    Ok(has_children.then_some(tree))
}

impl Tree {
    /// Stays with kept children and reads what they print, so that they neither block nor die of SIGPIPE.
    pub fn outlive(mut self, mut link: Link) -> io::Result<()> {
        link.close();
        self.command.stdin = None;
        while self.reap() {
            self.wait(&mut link, None)?;
            self.read();
        }
        Ok(())
    }

    fn wait(&self, link: &mut Link, limit: Option<Duration>) -> io::Result<()> {
        let stdin = self.command.stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT));
        let output = self.command.output.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        link.wait(stdin.into_iter().chain(output), limit)
    }

    /// Writes as much of the rest of stdin as fits. A command need not read it.
    fn feed(&mut self, rest: &mut &[u8]) {
        match self.command.stdin.as_mut().map(|pipe| pipe.write(rest)) {
            Some(Ok(count)) if count < rest.len() => *rest = &rest[count..],
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.command.stdin = None,
        }
    }

    /// Returns whether there was anything to read.
    fn read(&mut self) -> bool {
        let Some(pipe) = &mut self.command.output else { return false };
        let mut buffer = [0; 32 * 1024];
        match pipe.read(&mut buffer) {
            Ok(count @ 1..) => {
                self.output.push(&buffer[..count]);
                return true;
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.command.output = None,
        }
        false
    }

    /// Returns whether any process remains.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(None) => return true,
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.command.pid.as_raw() => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Err(rustix::io::Errno::CHILD) => return false,
                _ => {}
            }
        }
    }

    /// A terminal sends its signals to the whole group; others go to the command alone.
    fn forward(&self, signal: Signal) {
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
