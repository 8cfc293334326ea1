//! `cronce trigger` and `cronce backfill`.

use super::args::{BackfillArgs, Format};
use super::output::{note, print, print_json};
use super::{flows::in_flow, jobs, stores::with_ops};
use crate::app::{AppError, Result, Tables};
use crate::config::Config;
use crate::domain::job::{record::Job, state::State};
use crate::domain::words::{counted, on_host, printable};
use crate::ops::{Ops, OpsError, Triggered};

pub async fn trigger(config: Config, job_type: &str, wait: bool, format: Format) -> Result {
    with_ops(config, Tables::CreateIfNone, async |ops, backend| {
        let triggered = ops.trigger(job_type).await.map_err(OpsError::not_found_as_invalid)?;
        backend.announce().await;
        if wait {
            return wait_for_all(ops, triggered, format).await;
        } else if format.json {
            return print_json(&triggered);
        }
        let lines = triggered.jobs.iter().map(|job| match job.created {
            true => {
                printable(&format!(
                    "Enqueued job {}{}{}.",
                    job.id,
                    on_host(job.host.as_deref()),
                    in_flow(job.flow)
                )) + "\n"
            }
            false if job.replaced => format!("Replaced job {}, which has its unique key.\n", job.id),
            false => format!("Job {} already has its unique key, so nothing was enqueued.\n", job.id),
        });
        print(lines.collect::<String>())
    })
    .await
}

/// The output of one job is shown after that of another.
async fn wait_for_all(ops: &Ops, Triggered { job_type, jobs }: Triggered, format: Format) -> Result {
    let mut ended = Vec::new();
    for job in jobs {
        note("waiting", &format!("job {}{}", job.id, on_host(job.host.as_deref())));
        ended.push(jobs::follow(ops, job.id, jobs::Until::Ended, !format.json).await?);
    }
    if format.json {
        #[derive(serde::Serialize)]
        struct Waited<'a> {
            r#type: &'a str,
            jobs: &'a [Job],
        }
        print_json(&Waited { r#type: &job_type, jobs: &ended })?;
    }
    let failures: Vec<String> =
        ended.iter().filter(|job| job.state != State::Succeeded).map(|job| job.summary()).collect();
    if failures.is_empty() { Ok(()) } else { Err(AppError::Failed(failures.join("\n"))) }
}

pub async fn backfill(
    config: Config,
    BackfillArgs { job_type, from, to, dry_run, format }: BackfillArgs,
) -> Result {
    with_ops(config, Tables::CreateIfNone, async |ops, _| {
        let made =
            ops.backfill(&job_type, &from, &to, dry_run).await.map_err(OpsError::not_found_as_invalid)?;
        if format.json {
            return print_json(&made);
        }
        let zone = ops.config.schedules.get(&job_type).map_or(&ops.config.timezone, |it| it.timetable.zone());
        let span = made.ticks.first().zip(made.ticks.last());
        let span = span
            .map(|(first, last)| format!(", for ticks from {} to {}", first.local(zone), last.local(zone)));
        let is_flow = ops.config.types.get(&job_type).is_some_and(|it| it.flow.is_root());
        let noun = if is_flow { "flow" } else { "job" };
        let covered = (made.covered > 0).then(|| {
            format!(
                " Left out {} with a {noun} that succeeded or is still open.",
                counted(made.covered, "tick")
            )
        });
        if made.count + made.covered == 0 {
            note("note", "no past tick falls in that span; a date alone means the midnight at its start");
        }
        let verb = if dry_run { "Would enqueue" } else { "Enqueued" };
        print(format!(
            "{verb} {}{}.{}\n",
            counted(made.count, noun),
            span.unwrap_or_default(),
            covered.unwrap_or_default()
        ))
    })
    .await
}
