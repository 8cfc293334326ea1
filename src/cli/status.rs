//! `cronce status`.

use super::args::Format;
use super::output::{Cells, Style, or_dash, plain, print, print_json, table};
use crate::app::Result;
use crate::domain::time::brief;
use crate::domain::words::{counted, on_host, printable};
use crate::ops::{Ops, ScheduleStatus, Subject, TypeStatus};

pub async fn show(ops: &Ops, format: Format) -> Result {
    let status = ops.status().await?;
    if format.json {
        return print_json(&status);
    }
    let (now, zone) = (status.now, &ops.config.timezone);
    let mut text: String = status
        .problems
        .iter()
        .map(|it| Style::Red.paint(&format!("! {}", printable(&it.detail))) + "\n")
        .collect();
    if text.is_empty() {
        text =
            Style::Green.paint(&format!("All is well, on {}.", counted(status.nodes.len(), "node"))) + "\n";
    }
    let mut section = |headings: &[&str], rows: Vec<Cells>| {
        if !rows.is_empty() {
            text += &format!("\n{}", table(headings, rows));
        }
    };

    let pauses = status.pauses.iter().map(|pause| {
        let until = pause
            .until
            .map_or("no end".to_owned(), |at| format!("{} ({})", at.local(zone), at.relative_to(now)));
        vec![
            (pause.job_type.clone(), Style::Yellow),
            or_dash(pause.by.as_ref()),
            or_dash(pause.since.map(|at| at.relative_to(now))),
            plain(until),
            or_dash(pause.reason.as_ref()),
        ]
    });
    section(&["PAUSED", "BY", "SINCE", "UNTIL", "REASON"], pauses.collect());

    let mut schedules: Vec<&ScheduleStatus> = status.schedules.iter().collect();
    schedules.sort_by_key(|schedule| (schedule.next_tick.is_none(), schedule.next_tick));
    let schedule = |it: &&ScheduleStatus| {
        let left = match it.next_tick {
            None => ("disabled".to_owned(), Style::Dim),
            Some(_) if it.paused => ("paused".to_owned(), Style::Yellow),
            Some(tick) => plain(brief(tick.since(now))),
        };
        vec![
            plain(format!("{}{}", it.job_type, on_host(it.host.as_deref()))),
            or_dash(it.next_tick.map(|tick| tick.local(zone))),
            left,
            it.last_result.map_or(or_dash(it.last_result), |state| (state.to_string(), Style::of(state))),
            or_dash(it.last_finished_at.map(|at| at.relative_to(now))),
            plain(format!("{} ({})", it.schedule, it.timezone)),
        ]
    };
    section(&["SCHEDULE", "NEXT", "LEFT", "LAST", "ENDED", "WHEN"], schedules.iter().map(schedule).collect());

    let job_type = |it: &TypeStatus| {
        let name = plain(if it.paused { format!("{} (paused)", it.job_type) } else { it.job_type.clone() });
        let counts = it
            .counts
            .by_state()
            .map(|(state, n)| (n.to_string(), if n == 0 { Style::Dim } else { Style::of(state) }));
        [name]
            .into_iter()
            .chain(counts)
            .chain([or_dash(it.oldest_due_at.map(|at| brief(now.since(at))))])
            .collect()
    };
    let headings =
        ["TYPE", "PENDING", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLED", "SKIPPED", "OLDEST WAIT"];
    section(&headings, status.types.iter().map(job_type).collect());

    let nodes = status.nodes.iter().map(|node| {
        let up = brief(now.since(node.started_at));
        vec![
            plain(&node.name),
            plain(&node.host),
            plain(node.phase),
            plain(node.concurrency),
            plain(up),
            plain(&node.version),
        ]
    });
    section(&["NODE", "HOST", "PHASE", "SLOTS", "UP", "VERSION"], nodes.collect());

    let locks = status
        .locks
        .iter()
        .map(|lock| vec![plain(&lock.key), plain(&lock.holder), plain(lock.expires_at.relative_to(now))]);
    section(&["LOCK", "HELD BY", "LEASE ENDS"], locks.collect());

    let holds = status.holds.iter().map(|hold| {
        vec![plain(&hold.job_type), or_dash(hold.key.as_ref()), plain(hold.until.relative_to(now))]
    });
    section(&["ON HOLD", "KEY", "ENDS"], holds.collect());

    let versions = status
        .disagreements
        .iter()
        .flat_map(|it| it.definitions.iter().enumerate().map(move |held| (it, held)));
    let versions = versions.map(|(it, (index, held))| {
        vec![
            plain(&it.job_type),
            plain(&held.definition),
            plain(if index == 0 || it.about != Subject::Schedule { "yes" } else { "no" }),
            plain(held.nodes.join(", ")),
        ]
    });
    section(&["DISAGREEMENT", "DEFINITION", "IN FORCE", "NODES"], versions.collect());
    print(text)
}
