//! Jobs that ended over time, as stacked bars.

use super::text::{legend, number};
use crate::domain::job::state::State;
use crate::domain::time::{Time, brief, zone_name};
use crate::http::dashboard::view::View;
use crate::ops::{PLOT_BARS, Plot, Reading};
use maud::{Markup, html};

pub fn plot(view: &View, Reading { at, value: plot }: &Reading<Plot>) -> Markup {
    let start = |bar: u32| plot.start + plot.width * bar;
    let count = |bar, state| -> i64 {
        plot.buckets
            .iter()
            .filter(|it| it.start == start(bar) && State::of(it.stage) == state)
            .map(|it| it.count)
            .sum()
    };
    let bars: Vec<(i64, i64)> =
        (0..PLOT_BARS).map(|bar| (count(bar, State::Succeeded), count(bar, State::Failed))).collect();
    let top = round_up(bars.iter().map(|(succeeded, failed)| succeeded + failed).max().unwrap_or(0));
    // One failure among thousands must still show.
    let height = |count: i64| if count == 0 { 0.0 } else { (count as f64 * 100.0 / top as f64).max(1.5) };
    let format = if plot.width.as_secs() < 60 { "%H:%M:%S" } else { "%H:%M" };
    let clock = |time: Time| view.clock(time, format);
    html! {
        section.card {
            div.title {
                h2 { "Jobs ended" } small { "per " (brief(plot.width)) ", " (zone_name(view.zone())) } (view.age(*at))
                span.legend { (legend(&[State::Succeeded, State::Failed])) }
            }
            div.plot {
                div.y-axis { span { (number(top)) } span { (number(top / 2)) } span { "0" } }
                svg viewBox={ "0 0 " (PLOT_BARS * 10) " 100" } preserveAspectRatio="none" role="img" aria-label="Jobs ended over time" {
                    @for y in [0, 50, 100] { line x1="0" x2=(PLOT_BARS * 10) y1=(y) y2=(y) {} }
                    @for (bar, (succeeded, failed)) in (0..).zip(bars) {
                        g {
                            title { (clock(start(bar))) ": " (number(succeeded)) " succeeded, " (number(failed)) " failed" }
                            @let (below, above) = (height(failed), height(succeeded));
                            rect.failed x=(bar * 10 + 1) width="8" y=(100.0 - below) height=(below) {}
                            rect.succeeded x=(bar * 10 + 1) width="8" y=(100.0 - below - above) height=(above) {}
                        }
                    }
                }
                div.x-axis { @for quarter in 0..=4 { span { (clock(start(PLOT_BARS / 4 * quarter))) } } }
            }
        }
    }
}

/// The next even figure that reads well on an axis.
pub fn round_up(count: i64) -> i64 {
    let steps = (0..18).flat_map(|power| [2, 4, 6, 10].map(|step| step * 10i64.pow(power)));
    steps.into_iter().find(|top| *top >= count).unwrap_or(count)
}
