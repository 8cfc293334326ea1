//! `cronce enqueue`.

use super::args::EnqueueArgs;
use super::output::{Progress, note, print, print_json, read_input};
use super::{flows::in_flow, jobs, stores::with_ops};
use crate::app::AppError::{self, Usage};
use crate::app::{Result, Tables};
use crate::config::Config;
use crate::domain::flow::links::Awaited;
use crate::domain::ids::JobId;
use crate::domain::job::new_job::{EnqueueRequest, NewJob, When};
use crate::domain::job::payload::{MAX_BYTES, Payload, PayloadError};
use crate::domain::{job::record::Job, job::state::State, text, time::parse_time, words::counted};
use crate::ops::{self, Enqueued, Ops};
use serde_json::json;
use std::io::IsTerminal;
use std::path::Path;

/// The text is held in memory, and written in one transaction.
const MOST_LINE_BYTES: u64 = 1 << 30;

pub async fn run(config: Config, args: EnqueueArgs) -> Result {
    if !config.types.contains_key(&args.job_type) {
        return Err(Usage(config.unknown_type(&args.job_type)));
    }
    let when = match &args.at {
        Some(at) => Some(When::At(
            parse_time(at, &config.timezone).map_err(|problem| Usage(format!("--at: {problem}")))?,
        )),
        None => args.delay.map(When::After),
    };
    let admit = |json: &str| -> Result<NewJob, String> {
        let payload = Payload::parse(json.as_bytes()).map_err(|error| error.to_string())?;
        let request = EnqueueRequest {
            payload,
            when,
            priority: args.priority,
            idempotency_key: args.idempotency_key.clone(),
            label: args.label.clone(),
        };
        let job = ops::new_job(&config, &args.job_type, request).map_err(|error| error.to_string())?;
        Ok(job.waiting_for(args.after.iter().map(|id| Awaited::Stored(JobId(*id))).collect(), args.when))
    };
    let text = match (&args.lines, args.payload.as_deref()) {
        (Some(path), _) => read_text(path, MOST_LINE_BYTES, "the file is larger than the limit of 1 GiB")?,
        (None, payload) => payload_text(payload)?,
    };
    let payloads = || payloads(&text, args.lines.is_some());
    for (line, payload) in payloads() {
        admit(payload).map_err(|problem| match &args.lines {
            None => Usage(problem),
            Some(path) => Usage(format!(
                "{}, line {line}: {}; nothing was enqueued, and each line must be one whole payload",
                path.display(),
                problem.replace(" at line 1 column", " at column")
            )),
        })?;
    }
    with_ops(config.clone(), Tables::CreateIfNone, async |ops, backend| {
        let progress = Progress::new("enqueueing", payloads().count());
        // Jobs take many times the memory of their lines, so each is made again when its turn comes.
        let jobs = || payloads().filter_map(|(_, payload)| admit(payload).ok());
        let enqueued = ops.enqueue(jobs, |done| progress.show(done)).await?;
        drop(progress);
        backend.announce().await;
        match (&*enqueued, args.lines.is_some()) {
            ([job], false) if args.wait => wait(ops, *job, args.format.json).await,
            // What reads this through a pipe is a program.
            (_, is_bulk) => report(&enqueued, is_bulk, args.format.json || !std::io::stdout().is_terminal()),
        }
    })
    .await
}

/// Each payload in `text`, with the number of its line.
fn payloads(text: &str, is_one_a_line: bool) -> Box<dyn Iterator<Item = (usize, &str)> + '_> {
    match is_one_a_line {
        true => Box::new((1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())),
        false => Box::new(std::iter::once((1, text))),
    }
}

/// The text of a `--payload` flag.
pub fn payload_text(flag: Option<&str>) -> Result<String> {
    match flag {
        Some("-") => read_text(Path::new("-"), 2 * MAX_BYTES as u64, &PayloadError::TooLarge.to_string()),
        given => Ok(given.unwrap_or("null").to_owned()),
    }
}

fn read_text(path: &Path, limit: u64, too_large: &str) -> Result<String> {
    let bytes = read_input(path, limit)?;
    let decoded = if bytes.len() as u64 > limit {
        Err(too_large.to_owned())
    } else {
        text::decode(&bytes).map_err(|error| error.to_string())
    };
    decoded.map_err(|problem| Usage(format!("{}: {problem}", path.display())))
}

fn report(enqueued: &[Enqueued], is_bulk: bool, as_json: bool) -> Result {
    let created = enqueued.iter().filter(|job| job.created).count();
    let replaced = enqueued.iter().filter(|job| job.replaced).count();
    let duplicates = enqueued.len() - created;
    match (enqueued, is_bulk, as_json) {
        ([job], false, true) => print_json(job),
        ([job], false, false) if job.created => {
            print(format!("Enqueued job {}{}.\n", job.id, in_flow(job.flow)))
        }
        ([job], false, false) if job.replaced => {
            print(format!("Job {} has this key, and took the new payload.\n", job.id))
        }
        ([job], false, false) => {
            print(format!("Job {} already has this key, so nothing was enqueued.\n", job.id))
        }
        (_, _, true) if replaced > 0 => {
            print_json(&json!({ "created": created, "duplicates": duplicates, "replaced": replaced }))
        }
        (_, _, true) => print_json(&json!({ "created": created, "duplicates": duplicates })),
        _ if replaced > 0 => print(format!(
            "Enqueued {}, and replaced a payload {}.\n",
            counted(created, "job"),
            counted(replaced, "time")
        )),
        _ => print(format!(
            "Enqueued {}, and left out {}.\n",
            counted(created, "job"),
            counted(duplicates, "duplicate")
        )),
    }
}

async fn wait(ops: &Ops, Enqueued { id, created, replaced, .. }: Enqueued, as_json: bool) -> Result {
    note("waiting", &format!("job {id}{}", if created { "" } else { ", which already had this key" }));
    let job = jobs::follow(ops, id, jobs::Until::Ended, !as_json).await?;
    if as_json {
        #[derive(serde::Serialize)]
        struct Waited<'a> {
            #[serde(flatten)]
            job: &'a Job,
            created: bool,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            replaced: bool,
        }
        print_json(&Waited { job: &job, created, replaced })?;
    } else if job.result.as_str() != "null" {
        note("result", job.result.as_str());
    }
    if job.state == State::Succeeded { Ok(()) } else { Err(AppError::Failed(job.summary())) }
}
