//! The forms on a type's page, and the pause or hold that is in force.

use crate::domain::access::Right;
use crate::http::dashboard::parts::type_table::pause_button;
use crate::http::dashboard::{site::type_route, view::View};
use crate::ops::{Status, TypeStatus};
use maud::{Markup, html};

pub fn pause_in_force(view: &View, status: &Status, name: &str) -> Markup {
    let pause = status.pauses.iter().find(|it| it.job_type == name);
    let holds = Vec::from_iter(status.holds.iter().filter(|it| it.job_type == name));
    html! { @if pause.is_some() || !holds.is_empty() { div.card.why.pending.with-button #pause {
        div {
            @if let Some(pause) = pause { p {
                "Paused"
                @if let Some(by) = &pause.by { " by " (by) }
                @if let Some(since) = pause.since { " " (view.moment(since)) }
                @match pause.until {
                    Some(until) => { ", until " (view.local(until)) }
                    None => ", until it is resumed",
                }
                @if let Some(reason) = &pause.reason { ": " strong { (reason) } }
            } }
            @if let Some(last) = holds.iter().max_by_key(|hold| hold.until) { p {
                @match (holds.len(), &last.key) {
                    (1, None) => "A reply has put its jobs on hold",
                    (1, Some(key)) => { "A reply has put its jobs with the key " code { (key) } " on hold" }
                    (count, _) => { "Replies have put " (count) " of its keys on hold" }
                }
                ", until " (view.local(last.until)) "."
            } }
        }
        @if view.can(Right::Operate) { (pause_button(view, name, true)) }
    } } }
}

pub fn may_enqueue(view: &View, job_type: &str) -> bool {
    view.can(Right::Enqueue) && view.ops().config.types.contains_key(job_type)
}

pub fn enqueue_and_pause(view: &View, TypeStatus { job_type, paused, .. }: &TypeStatus) -> Markup {
    let route = |action: &str| format!("{}/{action}", type_route(job_type));
    let may_enqueue = may_enqueue(view, job_type);
    html! { @if may_enqueue || view.can(Right::Operate) { div.pair #forms {
        @if may_enqueue { section.card #enqueue-card {
            div.title { h2 { "Enqueue a job" } }
            (view.form(&route("enqueue"), html! {
                label { "Payload, as JSON" textarea name="payload" rows="4" spellcheck="false" placeholder="null" {} }
                button { "Enqueue" }
            }))
        } }
        @if view.can(Right::Operate) { section.card #pause-card {
            div.title { h2 { "Pause" } small { "on every node; running jobs finish" } }
            (view.form(&route("pause"), html! {
                label { "Reason" input name="reason" maxlength="1024" placeholder="Optional"; }
                label { "End" input name="end" placeholder={ "Optional: 2h, or " (view.clock(view.now, "%Y-%m-%d 23:00")) }; }
                button { @if *paused { "Change the pause" } @else { "Pause" } }
            }))
        } }
    } } }
}
