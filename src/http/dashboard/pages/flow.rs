//! One flow as a picture of its steps, with the jobs that failed.

use crate::domain::access::Right;
use crate::domain::flow::picture::{JobBox, Picture};
use crate::domain::ids::FlowId;
use crate::domain::job::state::{Counts, State};
use crate::http::dashboard::job_filter::JobFilter;
use crate::http::dashboard::parts::job_table::job_table;
use crate::http::dashboard::parts::text::{counts_note, jobs, number, state_badge};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::http::problem::ProblemDocument;
use actix_web::web::Path;
use maud::{Markup, html};

const MOST_LISTED: usize = 15;
// In pixels.
const BOX_WIDTH: usize = 216;
const BOX_HEIGHT: usize = 104;
const COLUMN: usize = BOX_WIDTH + 56;
const ROW: usize = BOX_HEIGHT + 16;

pub async fn page(view: View, id: Path<FlowId>) -> Page {
    let (flow, in_flow) = (view.ops().flow(*id, 0).await?, JobFilter::of_flow(*id));
    let (picture, counts) = (view.ops().flow_picture(*id).await?, flow.counts);
    let offer = |id: &str, label: &str, route: String, count: i64| {
        html! {
            @if count > 0 { a.button id=(id) href=(view.site.url(route)) { (label) } } @else { button id=(id) disabled { (label) } }
        }
    };
    let content = html! {
        div.heading #heading {
            h1 { "Flow " (id) " " (state_badge(flow.state, false)) }
            @if view.can(Right::Operate) { div.buttons {
                (offer("retry", "Retry what failed…", in_flow.on("/jobs/all/retry"), counts.failed))
                (offer("cancel", "Cancel the rest…", in_flow.on("/jobs/all/cancel"), counts.pending + counts.running))
            } }
        }
        section.card.progress #progress {
            h2 { (number(flow.total - counts.pending - counts.running)) " of " (jobs(flow.total)) " ended" }
            span { (counts_note(counts)) }
            (bar(counts))
        }
        section.card #steps {
            div.title { h2 { "Steps" } (view.age(picture.at)) }
            (drawing(&view, &picture.value, &in_flow))
            @if picture.value.jobs_left_out > 0 {
                p.empty { "The picture has no room for the last " (jobs(picture.value.jobs_left_out)) ". The list has them all." }
            }
        }
        @if counts.failed > 0 && flow.total > MOST_LISTED as i64 {
            (list(&view, "Failed", &in_flow.clone().in_state(State::Failed), counts.failed).await?)
        }
        (list(&view, "Jobs", &in_flow, flow.total).await?)
    };
    view.live(Section::Jobs, &format!("Flow {id}"), content)
}

async fn list(view: &View, title: &str, filter: &JobFilter, total: i64) -> Result<Markup, ProblemDocument> {
    let page = view.ops().browse(&filter.read(view).await?, MOST_LISTED).await?;
    Ok(html! { section.card {
        div.title {
            h2 { (title) }
            @if page.go_on_before.is_some() { a.more href=(view.site.url(filter.list())) { "All " (jobs(total)) } }
        }
        (job_table(view, &page.jobs))
    } })
}

/// Each column is centred on the tallest.
fn drawing(view: &View, Picture { boxes, arrows, .. }: &Picture, in_flow: &JobFilter) -> Markup {
    let columns = Vec::from_iter(boxes.chunk_by(|a, b| a.column == b.column));
    let rows = columns.iter().map(|column| column.len()).max().unwrap_or(1);
    let mut corners = Vec::new();
    for (across, column) in columns.iter().enumerate() {
        corners.extend(
            (0..column.len()).map(|down| (across * COLUMN, down * ROW + (rows - column.len()) * ROW / 2)),
        );
    }
    let arrow = |(from, to): &(usize, usize)| {
        let (x1, y1) = (corners[*from].0 + BOX_WIDTH, corners[*from].1 + BOX_HEIGHT / 2);
        let (x2, y2) = (corners[*to].0, corners[*to].1 + BOX_HEIGHT / 2);
        let bend = x2.saturating_sub((COLUMN - BOX_WIDTH) / 2);
        // It turns only in the last gap, and ends in a head.
        format!(
            "M{x1} {y1}H{}C{bend} {y1} {bend} {y2} {x2} {y2}m-7 -5l7 5l-7 5",
            x2.saturating_sub(COLUMN - BOX_WIDTH)
        )
    };
    let (width, height) =
        (columns.len().saturating_sub(1) * COLUMN + BOX_WIDTH, (rows - 1) * ROW + BOX_HEIGHT);
    html! { div.picture #picture tabindex="0" role="group" aria-label="The steps, from first to last" {
        svg width=(width) height=(height) {
            @for ends in arrows.iter().filter(|(from, to)| corners[*from].0 < corners[*to].0) { path d=(arrow(ends)) {} }
            @for (step, (x, y)) in boxes.iter().zip(&corners) {
                foreignObject x=(x) y=(y) width=(BOX_WIDTH) height=(BOX_HEIGHT) { (step_box(view, step, in_flow)) }
            }
        }
        // A narrow screen shows this in place of the drawing.
        ol { @for column in &columns { li { @for step in *column { (step_box(view, step, in_flow)) } } } }
    } }
}

fn step_box(view: &View, step: &JobBox, in_flow: &JobFilter) -> Markup {
    let total = step.counts.total();
    let route = match total {
        1 => format!("/jobs/{}", step.first_job),
        _ => JobFilter { job_type: step.job_type.clone(), ..in_flow.clone() }.list(),
    };
    let by_urgency = [State::Failed, State::Running, State::Pending, State::Cancelled, State::Skipped];
    let has = |state: &State| step.counts.by_state().any(|(other, count)| other == *state && count > 0);
    let state = by_urgency.into_iter().find(has).unwrap_or(State::Succeeded);
    html! { a class={ "step " (state) } href=(view.site.url(route)) title={ (step.job_type) ": " (counts_note(step.counts)) } {
        span.top {
            strong { (step.job_type) } " "
            span { @if total == 1 { "#" (step.first_job) } @else { "× " (number(total)) @if step.is_chain { " in turn" } } }
        }
        @if total == 1 { span { (state_badge(state, false)) } } @else { (bar(step.counts)) small { (counts_note(step.counts)) } }
    } }
}

/// The share of each state. One failure among thousands must still show.
fn bar(counts: Counts) -> Markup {
    let order =
        [State::Succeeded, State::Failed, State::Cancelled, State::Skipped, State::Running, State::Pending];
    let (mut counts, mut parts, mut end) = (counts, Vec::new(), 0);
    for state in order {
        let count = *counts.of(state);
        let width = if count == 0 { 0 } else { (count * 1000 / counts.total()).max(15) };
        parts.push((state, end, width));
        end += width;
    }
    html! { svg.shares viewBox={ "0 0 " (end) " 1" } preserveAspectRatio="none" aria-hidden="true" {
        @for (state, x, width) in parts { rect class=(state) x=(x) width=(width) height="1" {} }
    } }
}
