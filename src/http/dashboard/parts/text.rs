//! Numbers, durations and states, as pages write them.

use crate::domain::job::state::{Counts, State};
use crate::domain::time::brief;
use maud::{Markup, html};
use std::{fmt::Display, time::Duration};

/// `1,234,567`.
pub fn number(count: impl Display) -> String {
    let digits = count.to_string().into_bytes();
    digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// `1 job`, `1,500 jobs`.
pub fn jobs(count: impl Display) -> String {
    let count = number(count);
    if count == "1" { "1 job".to_owned() } else { format!("{count} jobs") }
}

/// Like [`brief`], but with tenths of a few seconds.
pub fn span(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ 1000..10_000 if millis % 1000 >= 100 => {
            format!("{}.{}s", millis / 1000, millis % 1000 / 100)
        }
        _ => brief(duration),
    }
}

/// Ends with a full stop, and begins with a capital.
pub fn sentence(text: &str) -> String {
    let mut letters = text.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// An expression is kept in lower case, where `L` looks like a one.
pub fn expression(stored: &str) -> Markup {
    html! { code { @if stored.starts_with('@') { (stored) } @else { (stored.to_uppercase()) } } }
}

pub fn state_badge(state: State, is_cancelling: bool) -> Markup {
    html! { @if is_cancelling { span.badge.pending { "cancelling" } } @else { span class={ "badge " (state) } { (state) } } }
}

/// `1,997 succeeded, 3 failed`.
pub fn counts_note(counts: Counts) -> String {
    let some = counts.by_state().filter(|(_, count)| *count > 0);
    Vec::from_iter(some.map(|(state, count)| format!("{} {state}", number(count)))).join(", ")
}

/// The colours of states, by name.
pub fn legend(states: &[State]) -> Markup {
    html! { @for state in states { span class={ "key " (state) } { (state) } } }
}
