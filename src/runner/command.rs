//! Attempts of `command` jobs.

use super::guardian::protocol::{Exit, Pipes, Spec, Stdio};
use super::guardians::{Exited, Guardians, Watch};
use super::orders::facts;
use crate::domain::ids::random_id;
use crate::domain::job::{action::CommandAction, attempt::ClaimedJob, judge::judge};
use crate::domain::job::{payload::Payload, result::AttemptResult, state::Outcome};
use std::path::PathBuf;

pub async fn attempt(
    guardians: &Guardians,
    action: &CommandAction,
    job: &mut ClaimedJob,
    node: &str,
    watch: Watch<'_>,
) -> AttemptResult {
    // The job may have been enqueued before its type had these `args`.
    let arguments = match arguments(action, job) {
        Ok(arguments) => arguments,
        Err(problem) => return AttemptResult::failed(problem),
    };
    let stdin = action.stdin.clone().unwrap_or_else(|| job.take_input());
    let mut spec = spec_of(action, stdin);
    spec.argv.extend(arguments.into_iter().map(Into::into));
    spec.env.extend(facts(job, node).map(|(name, _, value)| (name.to_owned(), value)));
    run(guardians, spec, job, watch).await
}

/// Runs a program as the job's attempt.
pub async fn run(guardians: &Guardians, spec: Spec, job: &ClaimedJob, watch: Watch<'_>) -> AttemptResult {
    let live = watch.live;
    let result = match guardians.run(spec, Some(job.id), watch).await {
        Err(problem) => AttemptResult::lost(problem.to_string()),
        Ok(Exited { exit: Exit::PutOff(_), stopped: Some(_), .. }) => return AttemptResult::called_off(),
        Ok(Exited { exit: Exit::PutOff(cause), .. }) => return AttemptResult::unstarted(cause),
        Ok(Exited { exit, stopped, reply, usage }) => {
            let ran = match (stopped, &exit) {
                (Some(outcome), _) => AttemptResult::new(outcome, None),
                (None, Exit::Code(code)) if job.job_type.succeeds_with((*code).into()) => {
                    AttemptResult::new(Outcome::Succeeded, None)
                }
                (None, _) => AttemptResult::failed(exit.describe()),
            };
            let exit_code = match exit {
                Exit::Code(code) | Exit::NotStarted(code, _) => Some(code.into()),
                _ => None,
            };
            judge(AttemptResult { exit_code, usage, ..ran }, reply, job)
        }
    };
    AttemptResult { output: Some(live.take().output), ..result }
}

fn arguments(action: &CommandAction, job: &ClaimedJob) -> Result<Vec<String>, String> {
    if action.args.0.is_empty() {
        return Ok(Vec::new());
    }
    action.args.render(&Payload::lenient(Some(job.payload.clone())))
}

/// With a new pipe for replies.
pub fn spec_of(action: &CommandAction, stdin: String) -> Spec {
    Spec {
        argv: action.argv.iter().map(Into::into).collect(),
        cwd: Some(action.cwd.clone().into()),
        env: action.env.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())).collect(),
        env_file: action.env_file.clone().map(Into::into),
        inherits_env: action.inherits_env,
        max_memory: action.max_memory,
        user: action.user.clone(),
        stdio: Stdio::Captured { stdin },
        keep_children: action.keep_children,
        kill_grace: action.kill_grace,
        pipes: Pipes { reply: new_pipe_path("reply"), jobs: None },
    }
}

/// No name is used twice, so a process that is left over cannot reach a later pipe.
pub fn new_pipe_path(purpose: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::temp_dir().join(format!("cronce-{purpose}-{:x}", random_id()))).ok()
}
