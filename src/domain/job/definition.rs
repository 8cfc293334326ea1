//! A type's keys as they are in force, for people and programs to read. No secret is among them.

use super::action::{Action, CommandAction};
use super::job_type::JobType;
use super::{template::Template, worker::WorkerSettings};
use crate::domain::flow::links::RunsWhen;
use crate::domain::schedule::configured::Schedule;
use crate::domain::time::zone_name;
use serde_json::{Map, Value, json};
use std::time::Duration;

/// Under the config's own names. A key that is not set is left out.
pub fn definition(job_type: &JobType, schedule: Option<&Schedule>) -> Map<String, Value> {
    let (policy, unique) = (&job_type.policy, job_type.unique.as_ref());
    let template = |template: &Option<Template>| template.as_ref().map(|it| it.as_str().to_owned());
    let placement = json!({
        "hosts": job_type.hosts,
        "queue": job_type.queue,
        "priority": job_type.priority,
        "overlap": job_type.overlap,
        "label": template(&job_type.label),
        "delay": Some(job_type.delay).filter(|delay| !delay.is_zero()).map(spelled),
        "expire_after": job_type.expire_after.map(spelled),
    });
    let retries = json!({
        "max_attempts": policy.retry.max_attempts,
        "backoff": spelled(policy.retry.backoff),
        "backoff_max": spelled(policy.retry.backoff_max),
        "success_on": job_type.success_on,
        "no_retry_on": policy.retry.no_retry_on,
        "hold_on": job_type.hold_on,
        "give_up_after": spelled(job_type.give_up_after),
        "timeout": job_type.timeout.map(spelled),
        "lease": spelled(job_type.lease.length()),
    });
    let keys_and_limits = json!({
        "unique_key": unique.map(|it| it.key.as_str()),
        "unique_until": unique.filter(|_| !job_type.replaces()).map(|it| it.until),
        "on_duplicate": unique.map(|it| it.on_duplicate),
        "max_delay": unique.and_then(|it| it.max_delay).map(spelled),
        "unique_for": unique.and_then(|it| it.at_most).map(spelled),
        "lock_key": template(&job_type.lock_key),
        "on_locked": job_type.lock_key.as_ref().map(|_| job_type.on_locked),
        "ordered": job_type.is_ordered.then_some(true),
        "fair_key": template(&job_type.fair_key),
        "max_running": policy.max_running,
        "rate_limit": policy.rate_limit.map(|limit| format!("{}/{}", limit.starts, spelled(limit.span))),
        "limit_key": template(&job_type.limit_key),
    });
    let hooks = json!({
        "on_success": policy.on_success,
        "on_failure": policy.on_failure,
        "on_output": policy.on_output,
        "log_output": job_type.logs_output.then_some(true),
        "retention": (!policy.retention.is_unset()).then(|| merged([json!({
            "succeeded": policy.retention.succeeded.map(spelled),
            "failed": policy.retention.failed.map(spelled),
        })])),
        "expect_success_within": policy.expect_success_within.map(spelled),
        "expect_start_within": spelled(job_type.expect_start_within),
        "warn_after": job_type.warn_after.map(spelled),
    });
    let flow = &job_type.flow;
    let flows = json!({
        "after": flow.after,
        "when": Some(flow.when).filter(|when| *when != RunsWhen::Succeeded || !flow.after.is_empty()),
        "inputs": flow.takes_inputs.then_some(true),
        "may_enqueue": flow.may_enqueue,
    });
    let timing = schedule.map(schedule_keys).unwrap_or_default();
    let has_ticks = schedule.is_some() || job_type.has_runtime_schedules();
    let ticks = if has_ticks { tick_keys(job_type) } else { Default::default() };
    merged([action_keys(&job_type.action), timing, ticks, placement, retries, keys_and_limits, flows, hooks])
}

/// Of a URL it gives only the origin, and of `env` and `headers` only the names.
fn action_keys(action: &Action) -> Value {
    match action {
        Action::Command(command) => command_keys(command),
        Action::Worker(worker) => json!({ "worker": worker_keys(worker) }),
        Action::Mail(mail) => json!({ "mail": mail.to }),
        Action::Url(url) => json!({
            "url": url.origin,
            "path": url.path.as_ref().map(|path| path.0.as_str()),
            "method": url.method.as_str(),
            "headers": url.headers.keys().map(|name| name.as_str()).collect::<Vec<_>>(),
        }),
    }
}

fn command_keys(command: &CommandAction) -> Value {
    json!({
        "command": command.argv,
        "args": command.args.0.iter().map(Template::as_str).collect::<Vec<_>>(),
        "cwd": command.cwd.to_string_lossy(),
        "env": command.env.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        "env_file": command.env_file.as_ref().map(|path| path.to_string_lossy()),
        "inherit_env": command.inherits_env,
        "max_memory": command.max_memory.map(|bytes| bytesize::ByteSize(bytes).to_string()),
        "user": command.user,
        "keep_children": command.keep_children.then_some(true),
        "kill_grace": spelled(command.kill_grace),
    })
}

fn worker_keys(worker: &WorkerSettings) -> Map<String, Value> {
    let own = json!({
        "name": worker.name,
        "processes": worker.processes,
        "max_jobs": worker.limits.max_jobs,
        "max_memory": worker.limits.max_memory.map(|bytes| bytesize::ByteSize(bytes).to_string()),
        "idle_timeout": spelled(worker.limits.idle_timeout),
        "start_timeout": spelled(worker.limits.start_timeout),
    });
    merged([own, command_keys(&worker.command)])
}

fn schedule_keys(schedule: &Schedule) -> Value {
    json!({
        "schedule": schedule.timetable.expression(),
        "timezone": zone_name(schedule.timetable.zone()),
        "enabled": schedule.enabled,
        "per_host": schedule.job_type.per_host,
    })
}

/// The keys that a type's schedules share.
fn tick_keys(job_type: &JobType) -> Value {
    let catch_up = &job_type.catch_up;
    json!({
        "runtime_schedules": job_type.has_runtime_schedules().then_some(true),
        "timezone": job_type.runtime_zone.as_ref().map(zone_name),
        "jitter": job_type.jitter.map(spelled),
        "catch_up": catch_up.mode,
        "catch_up_window": spelled(catch_up.window),
        "start_within": catch_up.start_within.map(spelled),
    })
}

fn merged(groups: impl IntoIterator<Item = Value>) -> Map<String, Value> {
    let fields = groups.into_iter().filter_map(|group| group.as_object().cloned()).flatten();
    fields.filter(|(_, value)| !value.is_null() && *value != json!([])).collect()
}

fn spelled(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}
