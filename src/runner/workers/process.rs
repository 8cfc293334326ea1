//! The task that keeps one process of a worker, from its start until it is gone.

use super::pool::{Assignment, Pool, Seat};
use crate::runner::command::{new_pipe_path, spec_of};
use crate::runner::guardian::protocol::{Exit, Order, ProcessPhase};
use crate::runner::guardians::{Guardian, GuardianDied, Watch};
use std::{io, rc::Rc};

pub async fn keep(pool: Rc<Pool>, mut seat: Seat) {
    let mut spec = spec_of(&seat.settings.command, String::new());
    spec.pipes.jobs = new_pipe_path("jobs");
    let pipes = spec.pipes.clone();
    let mut guardian = match pool.guardians.take(false, || seat.assignments.is_closed()).await {
        Ok(Some(guardian)) => guardian,
        other => {
            let failure = other.err().map(|error| format!("cannot start a guardian: {error}"));
            return pool.note_phase(seat.number, &ProcessPhase::Gone { failure });
        }
    };
    let mut unanswered = None;
    let serving = async {
        guardian.send(&Order::Serve(spec, seat.settings.limits)).await?;
        relay(&pool, &mut seat, &mut guardian, &mut unanswered).await
    };
    if serving.await.is_err() {
        let failure = (guardian.phase == ProcessPhase::Starting).then(|| GuardianDied.to_string());
        pool.note_phase(seat.number, &ProcessPhase::Leaving);
        pool.guardians.bury(&guardian, pipes).await;
        guardian.phase = ProcessPhase::Gone { failure };
    }
    pool.note_phase(seat.number, &guardian.phase);
    if let Some(Assignment { answer, .. }) = unanswered {
        let _ = answer.send(Err(GuardianDied));
    }
}

/// Passes on jobs until the process is gone. If the guardian fails during one, that is left in `current`.
async fn relay(
    pool: &Pool,
    seat: &mut Seat,
    guardian: &mut Guardian,
    current: &mut Option<Assignment>,
) -> io::Result<()> {
    let mut is_retired = false;
    while !matches!(guardian.phase, ProcessPhase::Gone { .. }) {
        pool.note_phase(seat.number, &guardian.phase);
        let next = tokio::select! {
            // A job that the pool has assigned goes first, or a notice could have the process listed as ready again.
            biased;
            next = seat.assignments.recv(), if !is_retired => next,
            received = guardian.receive() => {
                received?;
                continue;
            }
        };
        let Some(assignment) = next else {
            is_retired = true;
            guardian.send(&Order::Retire).await?;
            continue;
        };
        let Assignment { job, line, orders, timeout, live, relay, .. } = current.insert(assignment);
        let order =
            Order::Job { job: *job, deadline: orders.borrow().deadline, relays_output: relay.is_some() };
        let watch =
            Watch { orders: orders.clone(), timeout: *timeout, signals: None, live, relay: relay.take() };
        let (exited, _) = guardian.supervise(order, std::mem::take(line), watch).await?;
        if !matches!(exited.exit, Exit::PutOff(_)) {
            pool.note_job_taken(seat.number);
        }
        if let Some(Assignment { answer, .. }) = current.take() {
            // The attempt's task runs only after the pool has heard of the new phase, at the top of this loop.
            let _ = answer.send(Ok(exited));
        }
    }
    Ok(())
}
