//! Each schedule in words, with its next tick and recent results.

use super::layout::{Page, Visitor, button, link, live, moment, type_link};
use super::overview::pause_button;
use crate::domain::job::state::State;
use actix_web::web::Query;
use maud::html;
use serde::Deserialize;

const PER_PAGE: usize = 50;
const STRIP: usize = 20;

#[derive(Deserialize)]
pub struct Paging {
    #[serde(default)]
    from: usize,
}

pub async fn page(visitor: Visitor, paging: Query<Paging>) -> Page {
    let caller = visitor?;
    let (status, config) = (caller.ops.status().await?, &caller.ops.config);
    let mut rows = Vec::new();
    for schedule in status.schedules.iter().skip(paging.from).take(PER_PAGE) {
        rows.push((schedule, caller.ops.recent_results(&schedule.job_type, STRIP).await?));
    }
    let (zone, next) = (&config.timezone, paging.from.saturating_add(PER_PAGE));
    let content = html! {
        h1 { "Schedules" }
        section.card {
            @if rows.is_empty() { p.empty { "No job type has a " code { "schedule" } "." } } @else {
                table.stacked {
                    thead { tr { th { "Type" } th { "When" } th { "Next tick" } th { "Recent results" } th {} } }
                    tbody { @for (it, results) in &rows { tr {
                        td { (type_link(&it.job_type)) }
                        td { (it.description) small { code { (it.schedule) } " " (it.timezone) @if let Some(host) = &it.host { ", on " (host) } @else if it.per_host { ", on each host" } } }
                        td.nowrap { @match it.next_tick {
                            None => span.badge { "disabled" },
                            Some(_) if it.paused => span.badge.pending { "paused" },
                            Some(tick) => { (moment(tick, status.now, zone)) small { (tick.local(zone)) } }
                        } }
                        td { div.strip {
                            @for _ in results.len()..STRIP { span {} }
                            @for result in results {
                                @let (id, state) = (result.id, State::of(result.stage));
                                @let label = format!("Job {id} {state} at {}", result.ended_at.local(zone));
                                a class=(state) href={ "/jobs/" (id) } title=(label) aria-label=(label) {}
                            }
                        } }
                        td.actions { @if caller.may_act {
                            @if config.types.contains_key(&it.job_type) { (button(&format!("/types/{}/run", it.job_type), "Run now")) }
                            (pause_button(&it.job_type, it.paused))
                        } }
                    } } }
                }
            }
        }
        @if next < status.schedules.len() { a.button href=(link("/schedules", &[("from", &next.to_string())])) { "More" } }
    };
    live(&caller, "Schedules", "Schedules", content)
}
