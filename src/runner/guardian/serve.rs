//! Watches one process of a worker through all its jobs.
//!
//! ```text
//!   Starting ── ready ──▶ Ready ── a job ──▶ Busy
//!      ▲                                      │
//!      └──────────────── done ────────────────┘     From any of them: Leaving, and then Gone.
//! ```
//!
//! A job ends at `done`, or else only once the whole tree is dead. A job that the process cannot have seen is given back.

use super::attempt::{Attempt, lines_of};
use super::launch::{Folder, launch};
use super::link::Link;
use super::pipe::{JobsPipe, ReplyPipe, Taken};
use super::process_tree::ProcessTree;
use super::protocol::{Exit, ExitNotice, Notice, Order, ProcessPhase, Spec};
use crate::domain::job::{output::Output, reply::Reply, worker::ProcessLimits};
use crate::domain::{time::brief, uptime::Uptime};
use crate::runner::tree::memory_of_descendants;
use std::{io, time::Duration};

/// How long a retired process has to exit by itself.
const EXIT_WITHIN: Duration = Duration::from_secs(2);
/// `ready` mostly follows `done` at once. If the node hears of both together, one commit saves the result and claims the next job.
const WAIT_FOR_READY: Duration = Duration::from_millis(1);
/// A process that exits sooner after its first `ready`, and has had no job, has not really started.
pub const SETTLED_AFTER: Duration = Duration::from_secs(1);

enum State {
    Starting {
        give_up_at: Uptime,
    },
    Ready {
        since: Uptime,
    },
    /// Once `is_doomed`, the process is being stopped, and its `done` no longer counts.
    Busy {
        attempt: Box<Attempt>,
        is_doomed: bool,
    },
    Leaving,
}

/// An end of a job that the node has yet to hear of.
struct UntoldEnd {
    notice: ExitNotice,
    output: Output,
    tell_at: Uptime,
}

struct WorkerProcess {
    tree: ProcessTree,
    limits: ProcessLimits,
    state: State,
    first_ready: Option<Uptime>,
    jobs_done: u64,
    /// Set if its last `ready` came with `done`. A loop may well say it again before it reads.
    may_repeat_ready: bool,
    failure: Option<String>,
    untold_end: Option<UntoldEnd>,
    told_phase: ProcessPhase,
}

pub fn serve(link: &mut Link, spec: Spec, limits: ProcessLimits) -> io::Result<()> {
    let failure = match launch(&spec) {
        Ok(command) => WorkerProcess::new(ProcessTree::new(command, spec.kill_grace), limits).watch(link)?,
        Err(exit) => Some(exit.describe()),
    };
    link.send(&Notice { phase: Some(ProcessPhase::Gone { failure }), ..Notice::default() }, &[])?;
    // The node may have sent a job before it heard.
    while let Some(order) = link.next_order()? {
        if matches!(order, Order::Job { .. }) {
            link.send(&Notice { end: Some(given_back()), ..Notice::default() }, &[])?;
        }
    }
    Ok(())
}

fn given_back() -> ExitNotice {
    ExitNotice::unstarted(Exit::PutOff("the worker did not take the job".to_owned()), false)
}

impl WorkerProcess {
    fn new(mut tree: ProcessTree, limits: ProcessLimits) -> Self {
        tree.command.stdin = None;
        Self {
            tree,
            limits,
            state: State::Starting { give_up_at: Uptime::now() + limits.start_timeout },
            first_ready: None,
            jobs_done: 0,
            may_repeat_ready: false,
            failure: None,
            untold_end: None,
            told_phase: ProcessPhase::Starting,
        }
    }

    /// Returns once the tree is dead, with the reason if the process could not get to work.
    fn watch(mut self, link: &mut Link) -> io::Result<Option<String>> {
        while self.tree.reap() {
            if let Some(jobs) = &mut self.tree.command.jobs {
                jobs.feed();
            }
            self.tree.read();
            let replies = self.tree.command.replies.as_mut().map(ReplyPipe::read_lines);
            self.hear(&replies.unwrap_or_default());
            self.check_timeouts();
            while let Some((order, line)) = link.take_order()? {
                self.obey(order, line);
            }
            let is_overdue =
                matches!(&self.state, State::Busy { attempt, .. } if attempt.deadline.has_passed());
            if is_overdue {
                self.doom();
            }
            self.tree.signal_if_due(link.is_closed() || is_overdue);
            self.tell(link)?;
            self.tree.wait(link, self.wake_at(link))?;
        }
        let replies = self.tree.command.replies.take().map(|mut pipe| pipe.read_rest());
        self.hear(&replies.unwrap_or_default());
        let failure = self.note_death();
        self.tell(link)?;
        Ok(failure)
    }

    fn hear(&mut self, replies: &[u8]) {
        for line in lines_of(replies) {
            match &mut self.state {
                State::Busy { is_doomed: true, .. } | State::Leaving => return,
                State::Busy { .. } => self.hear_during_job(line),
                State::Starting { .. } | State::Ready { .. } => self.hear_between_jobs(line),
            }
        }
    }

    fn hear_between_jobs(&mut self, line: &[u8]) {
        let mut reply = Reply::default();
        let cues = reply.read(line, None);
        if let Some(fault) = reply.fault.or(cues.done.then(|| "it said `done` with no job".to_owned())) {
            self.fail(fault);
        } else if cues.ready {
            self.become_ready(false);
        }
    }

    fn hear_during_job(&mut self, line: &[u8]) {
        let State::Busy { attempt, .. } = &mut self.state else { return };
        let cues = attempt.read_reply(line);
        if cues.ready && !cues.done && !std::mem::take(&mut self.may_repeat_ready) {
            attempt.reply.fault = Some("bad reply: the worker said `ready` before `done`".to_owned());
        }
        if attempt.reply.fault.is_none() && !cues.done {
            return;
        }
        let taken = self.tree.command.jobs.as_mut().map_or(Taken::All, JobsPipe::take_back);
        if taken != Taken::All {
            let fault = "bad reply: the worker said `done` before it had read its job".to_owned();
            attempt.reply.fault.get_or_insert(fault);
        }
        match attempt.reply.fault.clone() {
            Some(fault) if taken == Taken::Nothing => {
                self.end_job(given_back());
                self.fail(fault);
            }
            Some(_) => {
                self.doom();
                self.tree.terminate_in(Duration::ZERO);
            }
            None => self.finish_job(cues.ready),
        }
    }

    fn finish_job(&mut self, is_ready: bool) {
        let next = State::Starting { give_up_at: Uptime::now() + self.limits.start_timeout };
        let State::Busy { attempt, .. } = std::mem::replace(&mut self.state, next) else { return };
        self.jobs_done += 1;
        self.end_job(ExitNotice {
            exit: Exit::Done,
            was_stopped: false,
            is_reusable: false,
            reply: attempt.reply,
            usage: None,
        });
        let ProcessLimits { max_jobs, max_memory, .. } = self.limits;
        if max_jobs.is_some_and(|most| self.jobs_done >= most)
            || max_memory.is_some_and(|most| memory_of_descendants() > most)
        {
            self.retire();
        } else if is_ready {
            self.become_ready(true);
        }
    }

    fn end_job(&mut self, notice: ExitNotice) {
        let output =
            if matches!(notice.exit, Exit::PutOff(_)) { Output::default() } else { self.tree.take_output() };
        self.untold_end = Some(UntoldEnd { notice, output, tell_at: Uptime::now() + WAIT_FOR_READY });
    }

    fn become_ready(&mut self, is_with_done: bool) {
        self.may_repeat_ready = is_with_done;
        self.first_ready.get_or_insert_with(Uptime::now);
        if matches!(self.state, State::Starting { .. }) {
            self.state = State::Ready { since: Uptime::now() };
        }
    }

    fn check_timeouts(&mut self) {
        match self.state {
            State::Starting { give_up_at } if give_up_at.has_passed() => {
                let hint =
                    if self.first_ready.is_none() { ", on a flushed line to $CRONCE_REPLY" } else { "" };
                self.fail(format!("it did not say `ready` within {}{hint}", brief(self.limits.start_timeout)))
            }
            State::Ready { since } if since.elapsed() >= self.limits.idle_timeout => self.retire(),
            _ => {}
        }
    }

    fn obey(&mut self, order: Order, line: Vec<u8>) {
        match (order, &mut self.state) {
            (order, State::Busy { attempt, .. }) => {
                let is_stop = matches!(order, Order::Stop(_));
                attempt.obey(order, &mut self.tree);
                if is_stop {
                    self.doom();
                }
            }
            (Order::Job { job, deadline, relays_output }, _) => {
                self.start_job(Attempt::new(Some(job), deadline, relays_output), line)
            }
            (Order::Retire, _) => self.retire(),
            // It was meant for a job that has since ended.
            _ => {}
        }
    }

    fn start_job(&mut self, attempt: Attempt, line: Vec<u8>) {
        // The node takes the process for busy from now on, so it must hear of any other phase again.
        self.told_phase = ProcessPhase::Busy;
        if self.tree.command.folder.as_ref().is_some_and(Folder::has_moved) {
            self.retire();
        }
        if self.phase() != ProcessPhase::Ready || attempt.deadline.has_passed() {
            return self.end_job(given_back());
        }
        self.tree.begin_output(attempt.relays_output);
        self.state = State::Busy { attempt: Box::new(attempt), is_doomed: false };
        if let Some(jobs) = &mut self.tree.command.jobs {
            jobs.offer(line);
        }
    }

    /// Ends the input of a process that is being stopped, so that one which catches SIGTERM has a reason to exit.
    fn doom(&mut self) {
        if let State::Busy { is_doomed, .. } = &mut self.state {
            *is_doomed = true;
            self.tree.command.jobs = None;
        }
    }

    /// A process that has never been ready gets no time to exit, since it may not be reading its input yet.
    fn retire(&mut self) {
        self.state = State::Leaving;
        self.tree.command.jobs = None;
        self.tree.terminate_in(if self.first_ready.is_some() { EXIT_WITHIN } else { Duration::ZERO });
    }

    fn fail(&mut self, cause: String) {
        self.failure = Some(cause);
        self.retire();
        self.tree.terminate_in(Duration::ZERO);
    }

    /// Ends the job that the process still had. Returns why it could not get to work, if so.
    fn note_death(&mut self) -> Option<String> {
        let exit = self.tree.exit.clone().unwrap_or(Exit::Signal(0));
        let taken = self.tree.command.jobs.as_mut().map(JobsPipe::take_back);
        let has_settled = self.first_ready.is_some_and(|at| at.elapsed() > SETTLED_AFTER);
        let too_early = match std::mem::replace(&mut self.state, State::Leaving) {
            State::Busy { .. } if taken == Some(Taken::Nothing) => {
                self.end_job(given_back());
                Some("without reading its first job")
            }
            State::Busy { attempt, is_doomed } => {
                // A garbled reply is the cause of its own stop, and fails the attempt.
                let was_stopped = is_doomed && attempt.reply.fault.is_none();
                self.end_job(ExitNotice {
                    exit: exit.clone(),
                    was_stopped,
                    is_reusable: false,
                    reply: attempt.reply,
                    usage: None,
                });
                None
            }
            State::Starting { .. } => Some("before it was ready"),
            State::Ready { .. } => (!has_settled).then_some("as soon as it was ready"),
            State::Leaving => None,
        };
        // A process that has done a job may exit when it likes.
        let early_exit = too_early
            .filter(|_| self.jobs_done == 0)
            .map(|when| format!("it ended {when} ({})", exit.describe()));
        let cause = self.failure.take().or(early_exit)?;
        Some(format!("{cause}; it printed {}", self.tree.take_output().excerpt()))
    }

    fn phase(&self) -> ProcessPhase {
        match self.state {
            State::Busy { .. } => ProcessPhase::Busy,
            _ if self.tree.exit.is_some() => ProcessPhase::Leaving,
            State::Ready { .. } => ProcessPhase::Ready,
            State::Starting { .. } => ProcessPhase::Starting,
            State::Leaving => ProcessPhase::Leaving,
        }
    }

    fn tell(&mut self, link: &mut Link) -> io::Result<()> {
        if let State::Busy { attempt, .. } = &mut self.state {
            self.tree.relay_output(link)?;
            return attempt.report_if_due(link, &self.tree.output);
        }
        self.tree.relay_last_output(link)?;
        let phase = self.phase();
        let may_follow = |end: &UntoldEnd| phase == ProcessPhase::Starting && !end.tell_at.has_passed();
        if phase == self.told_phase || self.untold_end.as_ref().is_some_and(may_follow) {
            return Ok(());
        }
        self.told_phase = phase.clone();
        let (end, output) = self.untold_end.take().map(|end| (end.notice, end.output)).unzip();
        let output = output.unwrap_or_default();
        link.send(
            &Notice { printed: output.total(), end, phase: Some(phase), ..Notice::default() },
            output.kept(),
        )
    }

    fn wake_at(&self, link: &Link) -> Option<Uptime> {
        let by_state = match &self.state {
            State::Starting { give_up_at } => Some(*give_up_at),
            State::Ready { since } => Some(*since + self.limits.idle_timeout),
            State::Busy { attempt, .. } => Some(attempt.wake_at(link, &self.tree.output)),
            State::Leaving => None,
        };
        by_state.into_iter().chain(self.untold_end.as_ref().map(|end| end.tell_at)).min()
    }
}
