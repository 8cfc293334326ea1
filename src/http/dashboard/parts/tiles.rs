//! The counts of some types in large figures, each a link to those jobs.

use super::{text::number, type_table::wait};
use crate::domain::job::state::State;
use crate::http::dashboard::job_filter::{DUE, JobFilter};
use crate::http::dashboard::view::View;
use crate::ops::TypeStatus;
use maud::{Markup, html};

/// `jobs` is the filter for the jobs of those types.
pub fn tiles(view: &View, types: &[&TypeStatus], jobs: &JobFilter) -> Markup {
    let total = |of: fn(&TypeStatus) -> i64| number(types.iter().map(|it| of(it)).sum::<i64>());
    let tiles = [
        ("Due now", total(|it| it.due), DUE),
        ("Oldest wait", wait(view, types.iter().filter_map(|it| it.oldest_due_at).min()), DUE),
        ("Pending", total(|it| it.counts.pending), State::Pending.as_str()),
        ("Running", total(|it| it.counts.running), State::Running.as_str()),
        ("Succeeded", total(|it| it.counts.succeeded), State::Succeeded.as_str()),
        ("Failed", total(|it| it.counts.failed), State::Failed.as_str()),
    ];
    html! { div.tiles { @for (label, value, state) in tiles {
        a.card href=(view.site.url(jobs.clone().in_state(state).list())) { span { (label) } " " strong { (value) } }
    } } }
}
