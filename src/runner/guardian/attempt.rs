//! What the guardian keeps of one attempt, whether a command or a worker runs it.

use super::link::Link;
use super::process_tree::ProcessTree;
use super::protocol::{Notice, Order};
use crate::domain::job::reply::{Cues, Progress, Reply};
use crate::domain::{ids::JobId, job::output::Output, uptime::Uptime};
use nix::sys::signal::Signal;
use std::{io, time::Duration};

const REPORT_EVERY: Duration = Duration::from_millis(400);

pub struct Attempt {
    job: Option<JobId>,
    pub deadline: Uptime,
    pub reply: Reply,
    pub relays_output: bool,
    /// The size of the output, and the progress, that the node last heard of.
    reported: (u64, Progress),
    next_report: Uptime,
}

impl Attempt {
    pub fn new(job: Option<JobId>, deadline: Uptime, relays_output: bool) -> Self {
        let next_report = Uptime::now() + REPORT_EVERY;
        Self {
            job,
            deadline,
            relays_output,
            reply: Reply::default(),
            reported: Default::default(),
            next_report,
        }
    }

    pub fn read_reply(&mut self, line: &[u8]) -> Cues {
        self.reply.read(line, self.job)
    }

    pub fn obey(&mut self, order: Order, tree: &mut ProcessTree) {
        match order {
            Order::Deadline(deadline) => self.deadline = deadline,
            Order::Stop(deadline) => {
                self.deadline = deadline.unwrap_or(self.deadline);
                tree.terminate_in(Duration::ZERO);
            }
            Order::Signal(number) => {
                if let Ok(signal) = Signal::try_from(number) {
                    tree.forward(signal);
                }
            }
            Order::Run { .. } | Order::Serve(..) | Order::Job { .. } | Order::Retire => {}
        }
    }

    /// When the guardian must next act for this attempt.
    pub fn wake_at(&self, link: &Link, output: &Output) -> Uptime {
        if self.has_news(link, output) { self.deadline.min(self.next_report) } else { self.deadline }
    }

    pub fn report_if_due(&mut self, link: &mut Link, output: &Output) -> io::Result<()> {
        if !self.has_news(link, output) || !self.next_report.has_passed() {
            return Ok(());
        }
        let (printed, progress) = (output.total(), self.reply.progress.clone());
        self.reported = (printed, progress.clone());
        self.next_report = Uptime::now() + REPORT_EVERY;
        link.send(&Notice { printed, progress, ..Notice::default() }, output.kept())
    }

    /// A node that has not read the last report gets no other, so that a frozen one costs no memory.
    fn has_news(&self, link: &Link, output: &Output) -> bool {
        link.has_sent_all() && (output.total() > self.reported.0 || self.reply.progress != self.reported.1)
    }
}

pub fn lines_of(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
}
