//! `cronce flow`, and the flows in `cronce check`.

use super::args::FlowArgs;
use super::jobs::{DETAIL_WIDTH, LABEL_WIDTH, Until, follow};
use super::output::{Cells, Style, WaitNotes, or_dash, plain, print, print_json, table};
use crate::app::{AppError, Result};
use crate::domain::flow::links::RunsWhen;
use crate::domain::flow::report::{FlowReport, StepReport, TypeCounts};
use crate::domain::job::{job_type::JobType, state::Reason, state::State};
use crate::domain::words::{counted, shortened};
use crate::domain::{ids::FlowId, uptime::Uptime};
use crate::ops::{Ops, OpsError};
use std::time::Duration;

const MOST_AWAITED_SHOWN: usize = 5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(ops: &Ops, FlowArgs { id, limit, wait, format }: FlowArgs) -> Result {
    if wait {
        until_ended(ops, FlowId(id), limit.into()).await?;
    }
    let flow = ops.flow(FlowId(id), limit.into()).await?;
    if format.json { print_json(&flow) } else { print(description(&flow)) }?;
    if wait && flow.state != State::Succeeded {
        return Err(AppError::Failed(format!("flow {id} did not succeed: {}", flow.counts_note())));
    }
    Ok(())
}

/// It waits out an outage. Looking takes a fifth of the time at most, however large the flow is.
async fn until_ended(ops: &Ops, id: FlowId, limit: usize) -> Result {
    // A parent begins its flow only when it ends, and an inserted root when it is admitted.
    if let Err(OpsError::NotFound(_)) = ops.flow(id, 0).await
        && ops.job(id.first_job()).await.is_ok_and(|job| job.flow.is_none())
    {
        follow(ops, id.first_job(), Until::Ended, false).await?;
    }
    let (mut notes, mut has_seen_it) = (WaitNotes::default(), false);
    loop {
        let began = Uptime::now();
        let why = match ops.flow(id, limit).await {
            Ok(flow) if flow.state.is_final() => return Ok(()),
            Ok(flow) => {
                has_seen_it = true;
                flow.steps.into_iter().find(needs_an_operator).and_then(|step| step.detail)
            }
            Err(OpsError::Store(error)) if has_seen_it => Some(error.to_string()),
            Err(error) => return Err(error.into()),
        };
        notes.tell(why);
        tokio::time::sleep((4 * began.elapsed()).max(SHORTEST_PAUSE)).await;
    }
}

/// A job that waits for any other reason starts by itself, and a large flow has too many of those to mention.
fn needs_an_operator(step: &StepReport) -> bool {
    matches!(step.reason, Some(Reason::NoNode | Reason::Paused))
}

fn description(flow: &FlowReport) -> String {
    let (state, percent) =
        (Style::of(flow.state).paint(flow.state.as_str()), (flow.progress * 100.0).floor());
    let mut text = format!(
        "Flow {}: {state}, {percent}% of {} ended ({})\n",
        flow.id,
        counted(flow.total, "job"),
        flow.counts_note()
    );
    let left_out = flow.total - flow.steps.len() as i64;
    if left_out > 0 {
        let headings = ["TYPE", "PENDING", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLED", "SKIPPED"];
        text += &format!("\n{}", table(&headings, flow.types.iter().map(type_row)));
    }
    if !flow.steps.is_empty() {
        text += &format!("\n{}", step_table(&flow.steps));
    }
    if left_out > 0 {
        let more = counted(left_out, "more job");
        text += &format!("\n{more}: see `cronce jobs list --flow {}`, with --state or --type.\n", flow.id);
    }
    text
}

fn type_row(TypeCounts { job_type, counts }: &TypeCounts) -> Cells {
    [plain(job_type)].into_iter().chain(counts.by_state().map(|(_, count)| plain(count))).collect()
}

fn step_table(steps: &[StepReport]) -> String {
    let has_labels = steps.iter().any(|step| step.label.is_some());
    let row = |step: &StepReport| {
        let mut cells = vec![plain(step.id), plain(&step.job_type)];
        cells.extend(has_labels.then(|| or_dash(step.label.as_deref().map(|it| shortened(it, LABEL_WIDTH)))));
        cells.extend([(step.state.to_string(), Style::of(step.state)), or_dash(awaited(step))]);
        let detail = step.detail.as_ref().or(step.message.as_ref().filter(|_| step.state == State::Running));
        cells.push(plain(shortened(detail.map_or("", String::as_str), DETAIL_WIDTH)));
        cells
    };
    let mut headings = vec!["ID", "TYPE", "LABEL", "STATE", "AFTER", "DETAIL"];
    headings.retain(|heading| has_labels || *heading != "LABEL");
    table(&headings, steps.iter().map(row))
}

fn awaited(step: &StepReport) -> Option<String> {
    match step.waits_for as usize {
        0 => None,
        1..=MOST_AWAITED_SHOWN => Some(Vec::from_iter(step.after.iter().map(ToString::to_string)).join(", ")),
        many => Some(counted(many, "job")),
    }
}

/// The steps of the flow whose root this is, each indented by how many must run before it.
pub fn graph(root: &JobType) -> String {
    let mut levels = vec![0];
    let rows = root.flow.steps.iter().map(|step| {
        let level = 1 + step.after.iter().map(|position| levels[*position]).max().unwrap_or(0);
        levels.push(level);
        vec![
            plain(format!("  {}{}", "  ".repeat(level.min(10)), step.job_type.name)),
            plain(comes_after(&step.job_type)),
        ]
    });
    format!(
        "  Each job begins a flow of {}:\n{}",
        counted(root.flow.steps.len() + 1, "job"),
        table(&[], rows)
    )
}

/// `after a and b succeed`.
pub fn comes_after(job_type: &JobType) -> String {
    let Some((last, others)) = job_type.flow.after.split_last() else { return String::new() };
    match (others.join(", "), job_type.flow.when) {
        (others, RunsWhen::Succeeded) if others.is_empty() => format!("after {last} succeeds"),
        (others, RunsWhen::Ended) if others.is_empty() => format!("after {last} ends, in any way"),
        (others, RunsWhen::Succeeded) => format!("after {others} and {last} succeed"),
        (others, RunsWhen::Ended) => format!("after {others} and {last} end, in any way"),
    }
}

/// `, in flow 12`, or nothing.
pub fn in_flow(flow: Option<FlowId>) -> String {
    flow.map(|flow| format!(", in flow {flow}")).unwrap_or_default()
}
