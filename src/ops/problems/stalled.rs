//! Due work that waits for too long, although a live node runs its type.
//!
//! The counts show which groups of jobs may have waited too long. One job of each is then read, to see why.

use crate::domain::cluster::TypeRules;
use crate::domain::gate::state::{Gate, Gates};
use crate::domain::ids::Token;
use crate::domain::job::slots::{SlotUse, by_type};
use crate::domain::job::state::{Reason, Stage};
use crate::domain::job::wait::{what_is_ahead, what_opens};
use crate::domain::problem::{Problem, ProblemKind};
use crate::domain::queue::line::{Line, LineStates};
use crate::domain::schedule::timetable::Timetable;
use crate::domain::time::{Time, brief};
use crate::domain::words::{counted, on_host};
use crate::ops::schedules::Enabled;
use crate::ops::survey::{Share, Shares, Survey};
use crate::store::{JobGroup, OpsStore, Result, Sample, Samples, Tally};
use std::{borrow::Cow, time::Duration};

/// A tick may wait for a slot until its next tick, but within these bounds.
const LEAST_TICK_PATIENCE: Duration = Duration::from_secs(2);
const MOST_TICK_PATIENCE: Duration = Duration::from_secs(60);

/// The jobs of one share in one stage.
struct Suspect<'a> {
    survey: &'a Survey,
    share: &'a Share<'a>,
    tally: &'a Tally,
    rules: Cow<'a, TypeRules>,
    timetable: Option<&'a Timetable>,
}

pub async fn find(
    store: &OpsStore,
    survey: &Survey,
    shares: &Shares<'_>,
    enabled: &Enabled<'_>,
) -> Result<Vec<Problem>> {
    let mut suspects = Vec::new();
    for share in shares.values().filter(|share| !share.tallies.is_empty()) {
        let (name, host) = (share.job_type, share.host);
        let is_on_hold = survey.holds.iter().any(|hold| hold.job_type == name && hold.key.is_none());
        let can_start = !survey.paused.contains(name) && survey.cluster.runs(name, host);
        let Some(rules) = survey.rules(name).filter(|_| can_start) else { continue };
        let timetable =
            enabled.get(&(name, host)).or(enabled.get(&(name, None))).map(|schedule| &schedule.timetable);
        // A hold leaves plain jobs in the queue. It parks the others, and those are judged by their gate.
        let tallies = share.tallies.iter().filter(|tally| !(is_on_hold && tally.stage == Stage::Ready));
        let all = tallies.map(|tally| Suspect { survey, share, tally, rules: rules.clone(), timetable });
        suspects.extend(all.filter(Suspect::is_worth_a_look));
    }
    let samples = store.samples(&Vec::from_iter(suspects.iter().map(Suspect::group))).await?;
    let mut problems: Vec<Problem> = suspects
        .iter()
        .zip(&samples.jobs)
        .filter_map(|(it, sample)| {
            Some(it.share.problem(ProblemKind::Stalled, it.describe(sample.as_ref()?, &samples)?))
        })
        .collect();
    problems.dedup_by(|a, b| (&a.job_type, &a.host) == (&b.job_type, &b.host));
    Ok(problems)
}

impl Suspect<'_> {
    fn group(&self) -> JobGroup<'_> {
        JobGroup { job_type: self.share.job_type, host: self.share.host, stage: self.tally.stage }
    }

    fn is_worth_a_look(&self) -> bool {
        let waited = self.waited_since(self.tally.earliest);
        match self.tally.stage {
            Stage::Ready | Stage::Gated if self.timetable.is_some() && waited > LEAST_TICK_PATIENCE => true,
            Stage::Behind | Stage::Delayed | Stage::Ready | Stage::Gated | Stage::Parked => {
                waited > self.rules.expect_start_within()
            }
            // A schedule that gets nowhere may have no waiting job, since its ticks are skipped.
            Stage::Skipped => {
                self.last_progress() < Some(self.tally.latest)
                    && self.first_tick_not_run().is_some_and(|tick| {
                        self.waited_since(tick) > self.rules.expect_start_within()
                            || self.why_no_slot().is_some()
                    })
            }
            _ => false,
        }
    }

    /// `None` if the jobs wait for a chosen reason, or have not waited too long after all.
    fn describe(&self, job: &Sample, Samples { gates, lines, .. }: &Samples) -> Option<String> {
        let subject = format!("{}{}", self.share.job_type, on_host(self.share.host));
        if self.tally.stage == Stage::Skipped {
            // The record of a tick that never became a job has no `ready_at`.
            let was_too_late =
                job.ready_at.is_some() && job.reason.as_deref() == Some(Reason::Missed.as_str());
            if let Some(cause) = self.why_no_slot().filter(|_| was_too_late) {
                return Some(format!("the last tick of {subject} did not start in time: {cause}"));
            }
            let (cause, since) = self.what_makes_ticks_skip(job, gates)?;
            let waited = self.waited_since(since.max(self.first_tick_not_run()?));
            return (waited > self.rules.expect_start_within())
                .then(|| format!("{subject} has skipped every tick for {}: {cause}", brief(waited)));
        }
        // A job that was given a time in the past has waited only since it was made.
        let created_at = job.created_at.filter(|_| job.ready_at == Some(self.tally.earliest));
        let waited = self.waited_since(self.tally.earliest.max(created_at.unwrap_or_default()));
        let is_late = waited > self.rules.expect_start_within();
        let wait = job.wait(&self.group());
        let closed_gate = wait.closed_gate(gates);
        let cause = match self.tally.stage {
            Stage::Behind if is_late => self.why_line_is_stuck(job, &wait.line()?, lines)?,
            Stage::Delayed if is_late && job.ready_at == Some(self.tally.earliest) => {
                format!("no node has queued job {}, whose row may be locked", job.id)
            }
            Stage::Parked | Stage::Gated if closed_gate.is_some() => {
                self.why_gate_is_stuck(job, closed_gate.filter(|_| is_late)?)?
            }
            Stage::Ready | Stage::Gated if is_late => self.why_not_claimed(job)?,
            Stage::Ready | Stage::Gated if self.has_tick_waited_too_long(job) => {
                self.what_takes_the_slots()?
            }
            _ => return None,
        };
        Some(format!("{subject} has waited {} to start: {cause}", brief(waited)))
    }

    /// The running job or the lock that is in the way of the ticks, and since when as far as that is known.
    fn what_makes_ticks_skip(&self, last_tick: &Sample, gates: &Gates) -> Option<(String, Time)> {
        let reason: Reason = last_tick.reason.as_deref()?.parse().ok()?;
        if matches!(reason, Reason::Paused | Reason::Elsewhere) || self.rules.has_rate_limit {
            return None;
        }
        if let Some(job) = self.share.running.last() {
            return Some((format!("job {} is still running on {}", job.id, job.node), job.started_at));
        }
        let gate = gates.get(last_tick.lock_key.as_ref()?)?;
        let holder = gate.holder_at(self.survey.now)?;
        Some((format!("{} is held by {}", gate.name, holder.description), self.held_since(holder.token)?))
    }

    /// Waiting at a lock or limit is a chosen reason for as long as the jobs ahead move on.
    fn why_gate_is_stuck(&self, job: &Sample, gate: &Gate) -> Option<String> {
        let now = self.survey.now;
        let unchanged_since = match gate.holder_at(now) {
            Some(holder) => self.held_since(holder.token)?,
            None if self.rules.has_rate_limit || gate.name.is_hold() => return None,
            // A free lock's `expires_at` is when it was last released.
            None if gate.name.is_lock() => gate.expires_at,
            None => self.last_progress().unwrap_or_default(),
        };
        (unchanged_since + self.rules.expect_start_within() < self.survey.counted.at)
            .then(|| format!("job {} waits for {}", job.id, what_opens(gate, now)))
    }

    /// So is waiting in a line, and behind a job that a rate limit or a hold keeps from starting.
    fn why_line_is_stuck(&self, job: &Sample, line: &Line, lines: &LineStates) -> Option<String> {
        let is_on_hold = self.survey.holds.iter().any(|hold| hold.job_type == self.share.job_type);
        let is_throttled =
            is_on_hold || (self.rules.has_rate_limit && self.share.in_stage(Stage::Parked).is_some());
        let moved_at = lines.get(line).map(|state| state.moved_at).unwrap_or_default();
        (!is_throttled && self.waited_since(moved_at) > self.rules.expect_start_within())
            .then(|| format!("job {} waits for {}", job.id, what_is_ahead(line, lines)))
    }

    /// `None` if the lock has only just been taken. It is not recorded when a holder that is no job took its lock,
    /// so there the share's last progress stands in.
    fn held_since(&self, token: Token) -> Option<Time> {
        let Survey { slots, locks, .. } = self.survey;
        let job = slots.running.iter().find(|job| job.token == token);
        let is_lasting = || locks.iter().any(|lock| lock.token == token);
        job.map(|job| job.started_at)
            .or_else(|| is_lasting().then(|| self.last_progress().unwrap_or_default()))
    }

    /// For the tally of skipped jobs. `None` if the type has no schedule.
    fn first_tick_not_run(&self) -> Option<Time> {
        let timetable = self.timetable?;
        self.last_progress().map_or(Some(self.tally.earliest), |at| timetable.next(at))
    }

    fn why_not_claimed(&self, job: &Sample) -> Option<String> {
        // A job that has waited at a gate or in a line passes through the queue with its old time. That is no stall while it moves.
        let has_waiters =
            [Stage::Parked, Stage::Behind].iter().any(|stage| self.share.in_stage(*stage).is_some());
        let has_come_from_gate = self.rules.has_rate_limit || has_waiters;
        if has_come_from_gate && !self.stands_still() {
            return None;
        }
        let passed_over = || {
            format!(
                "a slot is free, but no node has claimed job {}; unless a node names the cause, its row may be locked",
                job.id
            )
        };
        self.why_no_slot().or_else(|| {
            if self.tally.count > self.slot_use().all as i64 && !self.stands_still() {
                let holders =
                    self.what_takes_the_slots().map(|cause| format!("; {cause}")).unwrap_or_default();
                return Some(format!("a backlog of {} is due{holders}", counted(self.tally.count, "job")));
            }
            // The last job at a lock key passes through the queue too, with none left parked to show it.
            let may_be_passing =
                self.rules.has_rate_limit || (self.tally.stage == Stage::Gated && !self.stands_still());
            (!may_be_passing).then(passed_over)
        })
    }

    fn has_tick_waited_too_long(&self, job: &Sample) -> bool {
        let (Some(timetable), Some(ready_at)) = (self.timetable, job.ready_at) else { return false };
        if self.rules.has_rate_limit || self.share.in_stage(Stage::Parked).is_some() {
            return false;
        }
        // A job that was enqueued by hand holds up the ticks from the next one on.
        let Some(tick) = job.tick.or_else(|| timetable.next(ready_at)) else { return false };
        let until_next_tick = timetable.next(tick).map_or(Duration::MAX, |next| next.since(tick));
        let due = if job.tick.is_some() { ready_at } else { tick };
        self.waited_since(due.max(job.created_at.unwrap_or_default()))
            > until_next_tick.clamp(LEAST_TICK_PATIENCE, MOST_TICK_PATIENCE)
    }

    /// Under a backlog of quick jobs, some slots are between two jobs at any moment.
    fn what_takes_the_slots(&self) -> Option<String> {
        let SlotUse { all, holders, .. } = self.slot_use();
        let taken = holders.len();
        self.why_no_slot().or_else(|| {
            (2 * taken >= all).then(|| format!("{taken} of {all} slots are taken, by {}", by_type(&holders)))
        })
    }

    fn slot_use(&self) -> SlotUse<'_> {
        let Share { job_type, host, .. } = *self.share;
        self.survey.slots.use_by(self.survey.cluster.runners(job_type, host), job_type)
    }

    fn why_no_slot(&self) -> Option<String> {
        let Survey { slots, cluster, now, .. } = self.survey;
        slots.why_none_free(cluster, self.share.job_type, self.share.host, *now)
    }

    /// Whether no job of the share has started or ended within `expect_start_within`.
    fn stands_still(&self) -> bool {
        self.last_progress().is_none_or(|at| at + self.rules.expect_start_within() < self.survey.counted.at)
    }

    fn last_progress(&self) -> Option<Time> {
        let last_start = self.share.running.last().map(|job| job.started_at);
        let last_failed_attempt = self.share.failed_attempts.iter().map(|attempt| attempt.finished_at).max();
        self.share
            .last(Stage::Succeeded)
            .max(self.share.last(Stage::Failed))
            .max(last_start)
            .max(last_failed_attempt)
    }

    /// The time spent paused does not count.
    fn waited_since(&self, due: Time) -> Duration {
        self.survey
            .counted
            .at
            .since(due.max(self.survey.resumes.get(self.share.job_type).copied().unwrap_or_default()))
    }
}
