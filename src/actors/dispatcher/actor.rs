//! The Dispatcher's messages, and its answers to callers that wait for a drain or a finish.

use super::state::Dispatcher;
use super::{apart, claiming, upkeep};
use crate::actors::messages::{
    CapacityChanged, Done, Drain, Finish, FreeRedisKeys, Interrupt, Load, SaveResult, Woken, WorkError,
};
use crate::actors::support::{Alarm, Driven, end_process};
use crate::domain::{job::attempt::FinishedAttempt, queue::index::QueueIndex, words::printable};
use actix::prelude::*;
use std::time::Duration;

/// How long a store that is away holds up a node that has nothing to save, or was told to hurry.
const LAST_EFFORT: Duration = Duration::from_secs(3);

impl Dispatcher {
    fn answer_waiters(&mut self) {
        if self.room.busy_slots > 0 || self.claiming.is_busy || self.gated.is_busy || self.apart.is_busy {
            return;
        }
        let unsaved_results = self.unsaved.len() + self.apart.results.len();
        if self.has_waited_enough_for_store() {
            let error = self.why_one_is_unsaved().unwrap_or(WorkError::DatabaseAway { unsaved_results });
            self.drained.answer(if unsaved_results == 0 { Ok(()) } else { Err(error.clone()) });
            return self.finished.answer(Err(error));
        }
        if unsaved_results > 0 || self.unconfirmed.has_unreleased() {
            return;
        }
        if self.is_draining {
            self.drained.answer(Ok(()));
        } else if !self.finished.is_empty() && self.knows_of_no_work() {
            // Only a poll that began after the last change shows that there really is none.
            if self.has_changed_queue {
                return self.ask_for_poll();
            }
            self.finished.answer(match self.processes.failing_worker() {
                Some((worker, cause)) => {
                    Err(WorkError::WorkerNotStarted { worker: worker.clone(), cause: printable(cause) })
                }
                None => Ok(()),
            });
        }
    }

    fn why_one_is_unsaved(&self) -> Option<WorkError> {
        let job = &self.apart.results.first().filter(|_| self.unsaved.is_empty())?.job;
        Some(WorkError::ResultNotSaved {
            job: job.id,
            cause: self.apart.failed.get(&job.token)?.cause.clone(),
        })
    }

    fn has_waited_enough_for_store(&self) -> bool {
        if self.unsaved.is_empty() && self.apart.results.is_empty() {
            let claiming = self.claiming.outage.length().max(self.gated.outage.length());
            return claiming.max(self.upkeep.longest_outage()) > LAST_EFFORT;
        }
        // Once a lease has passed, another node may have taken the job over, and its result is of no use.
        let is_hopeless = |attempt: &FinishedAttempt| {
            let patience =
                if self.is_interrupted { LAST_EFFORT } else { attempt.job.job_type.lease.length() };
            attempt.finished.elapsed() > patience
                || self.apart.failed.get(&attempt.job.token).is_some_and(|it| it.is_given_up)
        };
        (self.unsaved.is_empty() || self.claiming.outage.is_on())
            && self.apart.results.iter().all(|attempt| self.apart.failed.contains_key(&attempt.job.token))
            && self.unsaved.iter().chain(&self.apart.results).all(is_hopeless)
    }

    fn knows_of_no_work(&self) -> bool {
        let upkeep = &self.upkeep;
        !upkeep.is_busy
            && upkeep.longest_outage().is_zero()
            && !self.polling.is_asked_for()
            && !self.processes.has_hopeful_jobs()
            && !self.queue.has_work_at(self.clock.now())
    }
}

impl Actor for Dispatcher {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        end_process("Dispatcher");
    }
}

impl Driven for Dispatcher {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.answer_waiters();
        claiming::run_if_due(self, ctx);
        apart::run_if_due(self, ctx);
        upkeep::run_if_due(self, ctx);
        self.metrics.dispatcher.backlog.set(self.unsaved.len() + self.apart.results.len());
    }
}

impl Handler<Load> for Dispatcher {
    type Result = Done;

    fn handle(&mut self, Load { types, .. }: Load, ctx: &mut Context<Self>) -> Done {
        self.metrics.by_type.load(&types);
        self.queue = QueueIndex::new(self.node.clone(), types);
        self.is_loaded = true;
        self.processes.forget_heads();
        self.upkeep.note_new_startable_types();
        self.ask_for_poll();
        self.advance(ctx);
        Ok(())
    }
}

impl Handler<Woken> for Dispatcher {
    type Result = ();

    fn handle(&mut self, Woken(wake): Woken, ctx: &mut Context<Self>) {
        if wake.needs_poll {
            self.ask_for_poll();
        }
        self.queue.add_heads(wake.heads.into_iter().chain(wake.unparked.clone()));
        self.gated.unparked.extend(wake.unparked);
        self.queue.note_gate_due(wake.gate_due);
        self.advance(ctx);
    }
}

impl Handler<SaveResult> for Dispatcher {
    type Result = ();

    fn handle(&mut self, SaveResult(mut attempt): SaveResult, ctx: &mut Context<Self>) {
        if !attempt.job.gates.is_empty() {
            // A node that drains starts no next job, so that one is unparked in the commit that saves this result.
            attempt.job.has_follow_up |= self.is_draining;
            self.peers.free_keys.do_send(FreeRedisKeys(vec![attempt.job.holding()]));
        }
        self.room.end(&attempt);
        self.short_types.end(&attempt);
        self.give_back_place(&attempt.job.job_type);
        self.claiming.on_workers.remove(&attempt.job.token);
        self.unsaved.push(attempt);
        claiming::run_if_due(self, ctx);
    }
}

impl Handler<CapacityChanged> for Dispatcher {
    type Result = ();

    fn handle(&mut self, CapacityChanged { worker, capacity }: CapacityChanged, ctx: &mut Context<Self>) {
        self.processes.set_capacity(worker, capacity);
        self.advance(ctx);
    }
}

impl Handler<Drain> for Dispatcher {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Drain, ctx: &mut Context<Self>) -> Self::Result {
        self.is_draining = true;
        let drained = self.drained.join();
        self.advance(ctx);
        drained
    }
}

impl Handler<Finish> for Dispatcher {
    type Result = ResponseFuture<Done>;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Self::Result {
        self.has_changed_queue = true;
        let finished = self.finished.join();
        self.advance(ctx);
        finished
    }
}

impl Handler<Interrupt> for Dispatcher {
    type Result = ();

    fn handle(&mut self, _: Interrupt, ctx: &mut Context<Self>) {
        self.is_interrupted = true;
        self.advance(ctx);
    }
}
