//! `cronce jobs`.

use super::args::{ChangeArgs, JobsCommand};
use super::output::{Progress, Style, WaitNotes, note, or_dash, plain, print, print_json, table, try_print};
use crate::app::{AppError, Result};
use crate::domain::ids::JobId;
use crate::domain::job::filter::Found;
use crate::domain::job::record::{Attempt, Job};
use crate::domain::job::state::{Reason, State};
use crate::domain::time::{Time, brief};
use crate::domain::words::{counted, printable, safe_lines, shortened};
use crate::ops::{FilterText, JobAction, Ops, OpsError, Payloads, Targets, no_such_job};
use jiff::tz::TimeZone;
use std::{io::IsTerminal, time::Duration};

const MOST_REFUSALS_SHOWN: usize = 10;
/// A list cuts longer text. `jobs show` has all of it.
pub const LABEL_WIDTH: usize = 60;
pub const DETAIL_WIDTH: usize = 300;

pub async fn run(ops: &Ops, command: JobsCommand) -> Result {
    let zone = &ops.config.timezone;
    match command {
        JobsCommand::List { filter, format } => {
            let payloads = if format.json { Payloads::Whole } else { Payloads::Start };
            let Found { items: jobs, cut_short_before } = ops
                .list(&ops.filter(filter.text()).await?, filter.limit.unwrap_or(50) as usize, payloads)
                .await?;
            if format.json { print_json(&jobs) } else { print(listing(&jobs, zone)) }?;
            if let Some(before) = cut_short_before {
                note("warning", &cut_short(before));
            } else if jobs.is_empty() {
                explain_empty_match(ops, filter.text()).await;
            }
            Ok(())
        }
        JobsCommand::Show { id, wait, format } => {
            let job = match wait {
                Some(wait) => ops.job_when_ended(JobId(id), tokio::time::sleep(wait)).await?,
                None => ops.job(JobId(id)).await?,
            };
            if format.json { print_json(&job) } else { print(description(&job, zone)) }
        }
        JobsCommand::Logs { id, follow: until_end, format } => {
            let until = if until_end { Until::EndedOrUnread } else { Until::Now };
            let job = follow(ops, JobId(id), until, !format.json).await?;
            if format.json { print_json(&job.history) } else { Ok(()) }
        }
        JobsCommand::Retry { change: args, now } => change(ops, JobAction::retry(now), args).await,
        JobsCommand::Cancel(args) => change(ops, JobAction::Cancel, args).await,
    }
}

fn cut_short(before: JobId) -> String {
    format!(
        "the search was cut short; go on with --before {before}, or narrow it with --type, --state or --since"
    )
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Now,
    /// Or until nobody reads the output.
    EndedOrUnread,
    Ended,
}

/// Reads a job again and again, and may print its output as that grows.
pub async fn follow(ops: &Ops, id: JobId, until: Until, prints: bool) -> Result<Job> {
    let mut until_end = until != Until::Now;
    let (mut position, mut notes, mut pause) = ((1, 0), WaitNotes::default(), Duration::from_millis(10));
    loop {
        let job = match ops.job(id).await {
            Err(OpsError::Store(error)) if until_end => Err(error.to_string()),
            read => Ok(read?),
        };
        for attempt in job.iter().flat_map(|job| job.history.iter().flatten()).filter(|_| prints) {
            if attempt.attempt > position.0 {
                note("attempt", &attempt.attempt.to_string());
                position = (attempt.attempt, 0);
            }
            if attempt.attempt == position.0 && attempt.output.total() > position.1 {
                until_end &= print_output(&attempt.output.after(position.1))? || until == Until::Ended;
                position.1 = attempt.output.total();
            }
        }
        let why = match job {
            Ok(job) if !until_end || job.state.is_final() => return Ok(job),
            // These details count down, and so would be new at every look.
            Ok(job) if job.reason == Some(Reason::Snoozed) => Some(format!("snoozed until {}", job.run_at)),
            Ok(job) if job.reason == Some(Reason::Held) => Some("its type is on hold".to_owned()),
            Ok(job) => job.reason.and(job.detail),
            Err(problem) => Some(problem),
        };
        notes.tell(why);
        pause = (pause * 2).min(Duration::from_millis(250));
        tokio::time::sleep(pause).await;
    }
}

/// Byte for byte into a pipe; as harmless text onto a terminal.
fn print_output(bytes: &[u8]) -> Result<bool> {
    if std::io::stdout().is_terminal() {
        try_print(safe_lines(&String::from_utf8_lossy(bytes)))
    } else {
        try_print(bytes)
    }
}

async fn change(
    ops: &Ops,
    action: JobAction,
    ChangeArgs { ids, filter, dry_run, format }: ChangeArgs,
) -> Result {
    let named: Vec<JobId> = ids.into_iter().map(JobId).collect();
    let targets = match named.is_empty() {
        true => {
            let limit = filter.limit.map(|limit| limit as usize);
            ops.targets(action, &ops.filter(filter.text()).await?, limit, dry_run).await?
        }
        false => Targets::named(named.clone()),
    };
    if targets.ids.is_empty() {
        explain_empty_match(ops, filter.text()).await;
    }
    let progress = Progress::new("handled", targets.ids.len());
    let changed = ops.apply(action, &targets, dry_run, |done| progress.show(done)).await?;
    drop(progress);
    let verb = action.past_tense();
    if format.json {
        print_json(&changed)?;
    } else {
        print(format!(
            "{} {}{verb}.\n",
            counted(changed.count, "job"),
            if dry_run { "would be " } else { "" }
        ))?;
    }
    let missing = named
        .iter()
        .filter(|id| !changed.ids.contains(id) && !changed.refused.iter().any(|it| it.id == **id));
    let mut problems: Vec<String> = missing.map(|id| no_such_job(*id).to_string()).collect();
    problems.extend(changed.refused.into_iter().map(|refusal| refusal.to_string()));
    if problems.len() > MOST_REFUSALS_SHOWN {
        let rest = problems.split_off(MOST_REFUSALS_SHOWN).len();
        problems.push(format!("and {rest} more"));
    }
    problems.extend(changed.cut_short_before.map(cut_short));
    if problems.is_empty() { Ok(()) } else { Err(AppError::Failed(problems.join("\n"))) }
}

async fn explain_empty_match(ops: &Ops, filter: FilterText<'_>) {
    warn_of_unknown_type(ops, filter.job_type);
    let Some(id) = filter.flow else { return };
    match ops.flow(id, 0).await {
        Ok(flow) => {
            note("note", &format!("flow {id} has {}; --state chooses among them", flow.counts_note()))
        }
        Err(error) => note("warning", &error.to_string()),
    }
}

/// It is no error, since other hosts' configs and the history may have other types.
pub fn warn_of_unknown_type(ops: &Ops, name: Option<&str>) {
    if let Some(name) = name.filter(|name| !ops.config.types.contains_key(*name)) {
        note("warning", &ops.config.unknown_type(name));
    }
}

fn listing(jobs: &[Job], zone: &TimeZone) -> String {
    if jobs.is_empty() {
        return "No jobs match.\n".to_owned();
    }
    let has_labels = jobs.iter().any(|job| job.label.is_some());
    let row = |job: &Job| {
        let state = (job.state.to_string(), Style::of(job.state));
        let progress = job.progress_note().filter(|_| job.state == State::Running);
        let mut cells = vec![plain(job.id), plain(&job.job_type)];
        cells.extend(has_labels.then(|| or_dash(job.label.as_deref().map(|it| shortened(it, LABEL_WIDTH)))));
        cells.extend([state, plain(job.attempts), plain(job.run_at.local(zone))]);
        cells.push(plain(shortened(&progress.unwrap_or_else(|| job.note()), DETAIL_WIDTH)));
        cells
    };
    let mut headings = vec!["ID", "TYPE", "LABEL", "STATE", "ATTEMPTS", "DUE", "DETAIL"];
    headings.retain(|heading| has_labels || *heading != "LABEL");
    table(&headings, jobs.iter().map(row))
}

fn description(job: &Job, zone: &TimeZone) -> String {
    let local = |time: Option<Time>| time.map(|time| time.local(zone));
    let facts = [
        ("Label", job.label.clone()),
        ("Detail", Some(job.note()).filter(|note| !note.is_empty())),
        ("Payload", Some(job.payload.as_str().to_owned())),
        ("Progress", job.progress_note()),
        ("Result", Some(job.result.as_str().to_owned()).filter(|result| result != "null")),
        ("Priority", (job.priority != 0).then(|| job.priority.to_string())),
        ("Host", job.host.clone()),
        ("Unique key", job.unique_key.clone()),
        ("Lock key", job.lock_key.clone()),
        ("Schedule", job.schedule_key.clone()),
        ("Flow", job.flow.map(|flow| flow.to_string())),
        ("Tick", local(job.tick)),
        ("Created", local(Some(job.created_at))),
        ("Due", local(Some(job.run_at))),
        ("Finished", local(job.finished_at)),
    ];
    let rows = facts
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(name, value)| vec![plain(name), or_dash(value)]);
    let title = format!(
        "Job {}, {}: {}\n",
        job.id,
        printable(&job.job_type),
        Style::of(job.state).paint(job.state.as_str())
    );
    title
        + &table(&[], rows)
        + &job.history.iter().flatten().map(|it| attempt_description(it, zone)).collect::<String>()
}

fn attempt_description(attempt: &Attempt, zone: &TimeZone) -> String {
    let parts = [
        Some(attempt.outcome.map_or("running", |outcome| outcome.as_str()).to_owned()),
        attempt.node.as_ref().map(|node| format!("on {node}")),
        attempt.started_at.map(|at| format!("from {}", at.local(zone))),
        attempt.duration().map(|took| format!("for {}", brief(took))),
        attempt.error.as_ref().map(|error| format!("({error})")),
    ];
    let heading = printable(&format!(
        "Attempt {}: {}",
        attempt.attempt,
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    ));
    let output: String =
        safe_lines(&attempt.output.text()).lines().map(|line| format!("  {line}\n")).collect();
    format!("\n{}\n{output}", Style::Bold.paint(&heading))
}
