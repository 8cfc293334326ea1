//! Saves the results whose shared commit failed over some row, beside the node's other work.

use super::state::Dispatcher;
use crate::actors::messages::StopRenewing;
use crate::actors::support::{Driven, in_background};
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::{backoff::reconnect_pause, ids::Token, uptime::Uptime, words::printable};
use crate::store::Unsaved;
use actix::Context;
use std::collections::{BTreeMap, HashMap, HashSet};

const ACTIVITY: &str = "save a result";

#[derive(Default)]
pub struct Apart {
    pub results: Vec<FinishedAttempt>,
    pub is_busy: bool,
    /// The results that are still tried, but whose leases are left to run out.
    pub given_up: HashSet<Token>,
    failures: u32,
    retry_at: Uptime,
    /// The results whose failure has been logged.
    logged: HashSet<Token>,
}

impl Apart {
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }
}

pub fn run_if_due(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let apart = &mut dispatcher.apart;
    if apart.is_busy || apart.results.is_empty() {
        return;
    }
    if !apart.retry_at.has_passed() {
        let retry_at = apart.retry_at;
        return dispatcher.advance_at(retry_at, ctx);
    }
    apart.is_busy = true;
    let (store, results) = (dispatcher.store.clone(), std::mem::take(&mut apart.results));
    let saving = async move { (store.save_apart(&results).await, results) };
    in_background(ctx, saving, |dispatcher, (unsaved, results), ctx| {
        report(dispatcher, &results, &unsaved);
        apply(dispatcher, results, &unsaved);
        dispatcher.advance(ctx);
    });
}

fn apply(dispatcher: &mut Dispatcher, results: Vec<FinishedAttempt>, unsaved: &HashMap<Token, Unsaved>) {
    let apart = &mut dispatcher.apart;
    let tokens = results.iter().map(|attempt| attempt.job.token);
    let over = tokens.filter(|token| unsaved.get(token).is_none_or(|it| it.is_given_up));
    dispatcher.peers.stop_renewing.do_send(StopRenewing(over.collect()));
    dispatcher.has_changed_queue |= unsaved.len() < results.len();
    apart.is_busy = false;
    apart.given_up = unsaved.iter().filter(|(_, it)| it.is_given_up).map(|(token, _)| *token).collect();
    apart.results.extend(results.into_iter().filter(|attempt| unsaved.contains_key(&attempt.job.token)));
    apart.failures = if unsaved.is_empty() { 0 } else { apart.failures.saturating_add(1) };
    apart.retry_at = Uptime::now() + reconnect_pause(apart.failures);
}

/// Each type with unsaved results is one trouble, which names one of its jobs.
fn report(dispatcher: &mut Dispatcher, results: &[FinishedAttempt], unsaved: &HashMap<Token, Unsaved>) {
    let mut by_type = BTreeMap::<&str, Option<String>>::new();
    for FinishedAttempt { job, .. } in results {
        let cause = by_type.entry(&job.job_type.name).or_default();
        let Some(Unsaved { cause: error, .. }) = unsaved.get(&job.token).filter(|_| cause.is_none()) else {
            continue;
        };
        *cause = Some(format!("job {}: {error}", job.id));
        if dispatcher.apart.logged.insert(job.token) {
            let error = printable(&error.to_string());
            tracing::warn!(job = job.id.0, r#type = job.job_type.name, error, "cannot {ACTIVITY}");
        }
    }
    dispatcher.apart.logged.retain(|token| unsaved.contains_key(token));
    for (job_type, cause) in by_type {
        match cause {
            Some(cause) => dispatcher.metrics.troubles.report(ACTIVITY, Some(job_type), cause),
            None => dispatcher.metrics.troubles.clear(ACTIVITY, Some(job_type)),
        }
    }
}
