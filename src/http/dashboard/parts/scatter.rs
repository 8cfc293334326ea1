//! One measure of a type's jobs over time, as a dot for each.

use super::plot::round_up;
use super::text::span;
use crate::domain::job::newest_attempt::NewestAttempt;
use crate::domain::time::millis;
use crate::http::dashboard::view::View;
use crate::ops::TypeSample;
use bytesize::ByteSize;
use maud::{Markup, html};
use std::time::Duration;

pub struct Measure {
    title: &'static str,
    /// In milliseconds or bytes.
    of: fn(&NewestAttempt) -> Option<i64>,
    /// The axis ends at a round number of one of these.
    units: &'static [i64],
    write: fn(i64) -> String,
    if_none: &'static str,
}

const TIME_UNITS: &[i64] = &[1, 1000, 60_000, 3_600_000];
const NO_RUNS: &str = "No job has run in this time.";

pub const MEASURES: [Measure; 3] = [
    Measure {
        title: "Run time",
        of: |attempt| attempt.took().map(millis),
        units: TIME_UNITS,
        write: time,
        if_none: NO_RUNS,
    },
    Measure {
        title: "Wait",
        of: |attempt| attempt.waited().map(millis),
        units: TIME_UNITS,
        write: time,
        if_none: NO_RUNS,
    },
    Measure {
        title: "Peak memory",
        of: |attempt| attempt.peak_memory.map(|bytes| bytes as i64),
        units: &[1 << 20, 1 << 30],
        write: |bytes| ByteSize(bytes as u64).to_string(),
        if_none: "None was measured. Only commands have this.",
    },
];

fn time(millis: i64) -> String {
    span(Duration::from_millis(millis as u64))
}

pub fn scatter(view: &View, sample: &TypeSample, measure: &Measure) -> Markup {
    let mut dots: Vec<_> = sample
        .jobs
        .iter()
        .filter_map(|(id, state, attempt)| Some(((measure.of)(attempt)?, attempt.finished_at?, id, state)))
        .collect();
    dots.sort_unstable();
    let (Some((median, ..)), Some((most, ..))) = (dots.get(dots.len() / 2), dots.last()) else {
        return html! { section.scatter { h3 { (measure.title) } p.faint { (measure.if_none) } } };
    };
    let unit = measure.units.iter().rfind(|unit| most >= unit).unwrap_or(&measure.units[0]);
    let top = round_up((most + unit - 1) / unit) * unit;
    let width = sample.until.since(sample.from);
    let format = if width > Duration::from_secs(86_400) { "%b %-d, %H:%M" } else { "%H:%M" };
    let percent = |share: f64| format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0));
    html! { section.scatter {
        h3 { (measure.title) }
        p { strong { ((measure.write)(*median)) } " median, " strong { ((measure.write)(*most)) } " at most" @if !sample.is_whole { " in the sample" } }
        div.plot aria-hidden="true" {
            div.y-axis { span { ((measure.write)(top)) } span { ((measure.write)(top / 2)) } span { "0" } }
            svg {
                @for y in ["0", "50%", "100%"] { line x1="0" x2="100%" y1=(y) y2=(y) {} }
                @for (value, at, id, state) in &dots {
                    a href=(view.site.url(format_args!("/jobs/{id}"))) tabindex="-1" {
                        circle class=(state) r="2.5" cx=(percent(at.since(sample.from).div_duration_f64(width)))
                            cy=(percent(1.0 - *value as f64 / top as f64)) { title { "#" (id) ": " ((measure.write)(*value)) } }
                    }
                }
            }
            div.x-axis { span { (view.clock(sample.from, format)) } span { (view.clock(sample.until, format)) } }
        }
    } }
}
