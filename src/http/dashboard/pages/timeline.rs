//! The last and next 24 hours: how many schedules are due at each time, and what became of each one's ticks.

use crate::domain::ids::JobId;
use crate::domain::job::state::{Counts, State};
use crate::domain::time::{Time, zone_name};
use crate::domain::words::counted;
use crate::http::dashboard::parts::paging::{Paging, filter_box};
use crate::http::dashboard::parts::text::{counts_note, jobs, legend, number};
use crate::http::dashboard::{Page, frame::Section, view::View};
use crate::ops::{EndedGroup, QUARTERS, Reading, Status, Timeline, Track};
use actix_web::web::Query;
use maud::{Markup, html};
use std::ops::RangeInclusive;

const PER_PAGE: usize = 25;
const HOURS_BETWEEN_LABELS: i8 = 6;
/// Later ones are drawn over earlier ones, so that a failure is never hidden.
const LAYERS: [State; 5] =
    [State::Succeeded, State::Skipped, State::Cancelled, State::Running, State::Failed];

/// Jobs in one state, side by side in a track.
struct Mark {
    state: State,
    quarters: RangeInclusive<usize>,
    from: Time,
    count: i64,
    job: JobId,
}

pub async fn page(view: View, paging: Query<Paging>) -> Page {
    let (status, text) = (view.ops().status().await?, paging.text());
    let timeline = view.ops().timeline(&status).await?;
    let all = Vec::from_iter(timeline.tracks.iter().filter(|(name, _)| text.is_in(name)));
    let tracks = paging.page(all.iter().copied(), PER_PAGE);
    let ended = view
        .ops()
        .ended_in(&timeline, tracks.items.iter().map(|(name, _)| (*name).clone()).collect())
        .await?;
    let chart = Chart { view: &view, timeline: &timeline, now: timeline.quarter_of(status.now) };
    let content = html! {
        div.heading {
            h1 { "Timeline" } small { "24 hours back and ahead, " (zone_name(view.zone())) } (view.age(ended.at.min(timeline.read_at)))
            (filter_box(&view, "q", &paging.q, "Name"))
        }
        section.card.timeline {
            @if all.is_empty() { p.empty { "No schedule matches." } } @else {
                p.legend.above {
                    (legend(&LAYERS)) span.key.coming { "to come" } span.key.gap { "a tick with no ended job: not run, or still waiting" }
                    @if let Some(count) = timeline.cut_short_at {
                        span { "Of the run-time schedules, only the " (number(count)) " commonest timings are counted." }
                    }
                }
                (chart.load(&all))
                (chart.axis())
                @for (name, track) in &tracks.items { (chart.track(name, track, &ended, &status)) }
            }
        }
        (tracks.links(&view, "types"))
    };
    view.live(Section::Timeline, "Timeline", content)
}

/// In the order in which they are drawn. Neighbours in one state are one mark.
fn marks(timeline: &Timeline, name: &str, ended: &[EndedGroup], status: &Status) -> Vec<Mark> {
    let mark = |state, from, until, count, job| Mark {
        state,
        quarters: timeline.quarter_of(from)..=timeline.quarter_of(until),
        from,
        count,
        job,
    };
    let ended = ended.iter().filter(|group| group.job_type == name);
    let running = status.running.iter().filter(|job| job.job_type == name);
    let mut marks: Vec<Mark> = ended
        .map(|group| mark(State::of(group.stage), group.from, group.until, group.count, group.first_job))
        .chain(running.map(|job| mark(State::Running, job.started_at, status.now, 1, job.id)))
        .collect();
    marks.sort_by_key(|mark| (LAYERS.iter().position(|state| *state == mark.state), mark.from));
    marks.dedup_by(|next, mark| {
        let touches = next.state == mark.state && *next.quarters.start() <= mark.quarters.end() + 1;
        if touches {
            mark.quarters = *mark.quarters.start()..=*mark.quarters.end().max(next.quarters.end());
            mark.count += next.count;
        }
        touches
    });
    marks
}

struct Chart<'a> {
    view: &'a View,
    timeline: &'a Timeline,
    /// The quarter that the present is in.
    now: usize,
}

impl Chart<'_> {
    /// How many schedules are due in each quarter, of all pages.
    fn load(&self, tracks: &[(&String, &Track)]) -> Markup {
        let totals: Vec<i64> =
            (0..QUARTERS).map(|quarter| tracks.iter().map(|(_, track)| track.due[quarter]).sum()).collect();
        let top = totals.iter().copied().max().unwrap_or_default().max(1);
        let busiest = (self.now..QUARTERS)
            .rev()
            .max_by_key(|quarter| totals[*quarter])
            .filter(|quarter| totals[*quarter] > 0);
        let at = |quarter| self.view.clock(self.timeline.time_of(quarter), "%a %H:%M");
        html! { div.track.load {
            div {
                h2 { "Schedules due" } small { "in each quarter of an hour" }
                @if let Some(quarter) = busiest { small #busiest { "Most to come: " strong { (number(totals[quarter])) } ", on " (at(quarter)) } }
            }
            (self.canvas(html! { @for (quarter, total) in totals.iter().enumerate().filter(|(_, total)| **total > 0) {
                @let height = (*total as f64 * 9.5 / top as f64).max(0.3);
                rect.past[quarter < self.now] x=(quarter) width="0.8" y=(format!("{:.2}", 10.0 - height)) height=(format!("{height:.2}")) {
                    title { (at(quarter)) ": " (counted(*total, "schedule")) }
                }
            } }))
        } }
    }

    fn axis(&self) -> Markup {
        let percent = |quarter: usize| format!("{:.2}%", quarter as f64 * 100.0 / QUARTERS as f64);
        let has_room =
            |quarter: &usize| (5..QUARTERS - 5).contains(quarter) && quarter.abs_diff(self.now) > 9;
        html! { div.track.axis aria-hidden="true" { div {} svg {
            @for (number, quarter) in self.labelled_quarters().enumerate().filter(|(_, quarter)| has_room(quarter)) {
                @let time = self.timeline.time_of(quarter);
                @let clock = self.view.clock(time, "%H:%M");
                text.minor[number % 2 == 1] x=(percent(quarter)) y="14" { @if clock == "00:00" { (self.view.clock(time, "%a %-d")) } @else { (clock) } }
            }
            text.now x=(percent(self.now)) y="14" { "now" }
        } } }
    }

    fn track(&self, name: &str, track: &Track, ended: &Reading<Vec<EndedGroup>>, status: &Status) -> Markup {
        let marks = &marks(self.timeline, name, &ended.value, status);
        // A job that started late is drawn later than its tick, which is no gap all the same.
        let ticks = ended.value.iter().filter(|group| group.job_type == name).filter_map(|group| group.tick);
        let ticks = Vec::from_iter(ticks.map(|tick| self.timeline.quarter_of(tick)));
        let is_covered = |quarter: &usize| {
            ticks.contains(quarter) || marks.iter().any(|mark| mark.quarters.contains(quarter))
        };
        let due = || (0..QUARTERS).filter(|quarter| track.due[*quarter] > 0 && !is_covered(quarter));
        // Ticks since the reading cannot have their jobs in it.
        let judged_until = self.timeline.quarter_of(ended.at).min(self.now);
        let path = |quarters: Vec<usize>| {
            String::from_iter(quarters.iter().map(|quarter| format!("M{quarter} 3h.8v4h-.8z")))
        };
        let (mut gaps, coming): (Vec<usize>, _) = due().partition(|quarter| *quarter < judged_until);
        // Before its oldest kept job, the schedule may not have existed, or its jobs have been pruned.
        let first_finish = status.types.iter().find(|it| it.job_type == name).and_then(|it| it.first_finish);
        gaps.retain(|quarter| first_finish.is_some_and(|first| first < self.timeline.time_of(*quarter)));
        let mut counts = Counts::default();
        for mark in marks {
            *counts.of(mark.state) += mark.count;
        }
        html! { div.track id={ "track-" (name) } {
            div {
                (self.view.type_link(name)) @if track.is_paused { " " span.badge.pending { "paused" } }
                small { @if marks.is_empty() { "no job in the last day" } @else { (counts_note(counts)) } }
            }
            (self.canvas(html! {
                path.gap d=(path(gaps)) {}
                path.coming d=(path(coming)) {}
                @for Mark { state, quarters, from, count, job } in marks {
                    a href=(self.view.site.url(format_args!("/jobs/{job}"))) tabindex="-1" {
                        rect class=(state) x=(quarters.start()) width=(format!("{}.9", quarters.end() - quarters.start())) y="2" height="6" {
                            title { (jobs(count)) " " (state) ", from " (self.view.local(*from)) }
                        }
                    }
                }
            }))
        } }
    }

    /// One unit wide for each quarter, and ten high.
    fn canvas(&self, content: Markup) -> Markup {
        html! { svg viewBox={ "0 0 " (QUARTERS) " 10" } preserveAspectRatio="none" aria-hidden="true" {
            path.grid d=(String::from_iter(self.labelled_quarters().map(|quarter| format!("M{quarter} 0v10")))) {}
            (content)
            path.now d={ "M" (self.now) ".9 0v10" } {}
        } }
    }

    fn labelled_quarters(&self) -> impl Iterator<Item = usize> {
        (0..QUARTERS).filter(|quarter| {
            let local = self.view.zone().to_datetime(self.timeline.time_of(*quarter).timestamp());
            local.minute() == 0 && local.hour() % HOURS_BETWEEN_LABELS == 0
        })
    }
}
