//! Saves the results whose shared commit failed over some row, beside the node's other work.

use super::room::fitting_results;
use super::state::Dispatcher;
use crate::actors::messages::StopRenewing;
use crate::actors::support::{Driven, in_background};
use crate::domain::job::attempt::FinishedAttempt;
use crate::domain::{backoff::reconnect_pause, ids::Token, uptime::Uptime, words::printable};
use crate::store::Unsaved;
use actix::Context;
use std::collections::{HashMap, HashSet};

const ACTIVITY: &str = "save a result";

pub fn run_if_due(dispatcher: &mut Dispatcher, ctx: &mut Context<Dispatcher>) {
    let apart = &mut dispatcher.apart;
    if apart.is_busy || apart.results.is_empty() {
        return;
    }
    // New results are mostly innocent neighbours of one bad row, so they neither wait nor stand behind old ones.
    apart.results.sort_by_key(|attempt| apart.failed.contains_key(&attempt.job.token));
    if !apart.retry_at.has_passed() && apart.failed.contains_key(&apart.results[0].job.token) {
        let retry_at = apart.retry_at;
        return dispatcher.advance_at(retry_at, ctx);
    }
    apart.is_busy = true;
    let results: Vec<FinishedAttempt> = apart.results.drain(..fitting_results(&apart.results)).collect();
    let store = dispatcher.store.clone();
    let saving = async move { (store.save_apart(&results).await, results) };
    in_background(ctx, saving, |dispatcher, (unsaved, results), ctx| {
        report(dispatcher, &results, &unsaved);
        apply(dispatcher, results, &unsaved);
        dispatcher.advance(ctx);
    });
}

fn apply(dispatcher: &mut Dispatcher, results: Vec<FinishedAttempt>, unsaved: &HashMap<Token, Unsaved>) {
    let apart = &mut dispatcher.apart;
    let mut leases_over = Vec::new();
    dispatcher.has_changed_queue |= unsaved.len() < results.len();
    for attempt in results {
        let (token, failure) = (attempt.job.token, unsaved.get(&attempt.job.token));
        leases_over.extend(failure.is_none_or(|it| it.is_given_up).then_some(token));
        apart.failed.remove(&token);
        if let Some(failure) = failure {
            apart.failed.insert(token, failure.clone());
            apart.results.push(attempt);
        } else {
            dispatcher.short_types.note_saved(&attempt);
        }
    }
    apart.is_busy = false;
    apart.retry_at = Uptime::now() + reconnect_pause(u32::MAX);
    dispatcher.peers.stop_renewing.do_send(StopRenewing(leases_over));
}

/// Each type with unsaved results is one trouble, which names one of its jobs.
fn report(dispatcher: &Dispatcher, results: &[FinishedAttempt], unsaved: &HashMap<Token, Unsaved>) {
    let (apart, troubles, mut reported) = (&dispatcher.apart, &dispatcher.metrics.troubles, HashSet::new());
    for FinishedAttempt { job, .. } in results {
        let name = &job.job_type.name;
        let Some(Unsaved { cause, .. }) = unsaved.get(&job.token).filter(|_| reported.insert(name)) else {
            continue;
        };
        troubles.report(ACTIVITY, Some(name), format_args!("job {}: {cause}", job.id));
        if !apart.failed.contains_key(&job.token) {
            tracing::warn!(
                job = job.id.0,
                r#type = name,
                error = printable(&cause.to_string()),
                "cannot {ACTIVITY}"
            );
        }
    }
    let untried = apart.results.iter().filter(|attempt| apart.failed.contains_key(&attempt.job.token));
    reported.extend(untried.map(|attempt| &attempt.job.job_type.name));
    for name in
        results.iter().map(|attempt| &attempt.job.job_type.name).filter(|name| !reported.contains(name))
    {
        troubles.clear(ACTIVITY, Some(name));
    }
}
