//! Builds job types and their schedules from their keys.

use super::job_checks::{check_every_key_matters, check_keys_agree, check_type_names, hook_cycle};
use super::job_keys::{CommandLine, JobKeys};
use super::table::{NamedTables, Table};
use super::variables::{Expanded, Needs, Unset, Variables};
use super::workers::{self, Workers};
use super::{command_action, defaults::Defaults, error::ConfigError, flows, url_action, values};
use crate::domain::gate::lease::Lease;
use crate::domain::job::mail::{MailAction, MailSettings};
use crate::domain::job::new_job::{EnqueueRequest, NewJob};
use crate::domain::job::{action::Action, job_type::*, policy::Policy};
use crate::domain::job::{payload::Payload, retry::RetryRule};
use crate::domain::schedule::catch_up::{CatchUp, CatchUpRule};
use crate::domain::schedule::configured::{Schedule, Schedules};
use crate::domain::schedule::timetable::Timetable;
use crate::domain::{alert::AlertRule, digest::Digest, words::suggestion};
use jiff::tz::TimeZone;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

const ACTIONS: [&str; 4] = ["command", "url", "worker", "mail"];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

/// What the types of all files have in common.
pub struct Shared<'a> {
    pub variables: &'a Variables<'a>,
    pub timezone: &'a TimeZone,
    pub alerts: &'a [AlertRule],
    pub mail: Expanded<Arc<MailSettings>>,
}

impl Shared<'_> {
    fn sends_alerts(&self, name: &str) -> bool {
        self.alerts.iter().any(|rule| rule.notify.iter().any(|it| it == name))
    }

    /// Those of `hooks` that are told of the problems of `job_type`, each with the shortest `after`.
    fn alerted_hooks(&self, job_type: &str, hooks: &[String]) -> BTreeMap<String, Duration> {
        let after = |hook: &String| {
            let rules =
                self.alerts.iter().filter(|rule| rule.scope.has(job_type) && rule.notify.contains(hook));
            Some((hook.clone(), rules.map(|rule| rule.after).min()?))
        };
        hooks.iter().filter_map(after).collect()
    }
}

/// `files` begins with the main one.
pub fn read_all(
    files: &[Table],
    jobs: &NamedTables,
    shared: &Shared,
) -> Result<(JobTypes, Schedules), ConfigError> {
    let Shared { variables, timezone, .. } = shared;
    let (defaults, mut workers) = (Defaults::of_each(files, jobs, variables)?, Workers::new());
    for (file, defaults) in files.iter().zip(&defaults) {
        workers.extend(workers::read_all(file, &defaults.keys, variables)?);
    }
    let (mut built, mut scheduled) = (BTreeMap::new(), Vec::new());
    for (file, defaults) in files.iter().zip(&defaults) {
        let own_jobs = file.table("jobs")?;
        for name in own_jobs.keys() {
            check_name(name).map_err(|problem| own_jobs.error(name, &problem))?;
            let table = job_table(&own_jobs, name)?;
            let keys = JobKeys::read(&table, defaults.for_type(name, shared.sends_alerts(name)), variables)?;
            check_type_names(&table, &keys, jobs)?;
            let (action, unset) = action(&table, &keys, &workers, shared)?;
            if let Some(Unset(error)) = unset.filter(|_| variables.needs == Needs::Type(name)) {
                return Err(error);
            }
            let job_type = build(name, &table, &keys, action, shared)?;
            check_every_key_matters(&table, &keys)?;
            check_keys_agree(&table, &keys, &job_type)?;
            built.insert(name.to_owned(), job_type);
            scheduled.extend(keys.schedule.clone().map(|expression| (name, expression, table, keys)));
        }
    }
    // A schedule's payload must suit the steps of its flow too, so those come first.
    let (types, mut schedules) = (flows::give_roots_their_steps(built, jobs)?, Schedules::new());
    for (name, expression, table, keys) in scheduled {
        schedules
            .insert(name.to_owned(), Arc::new(schedule(&expression, &types[name], &table, &keys, timezone)?));
    }
    match hook_cycle(&types) {
        Some(cycle) => {
            Err(jobs.table(cycle[0])?.error("", &format!("its hooks form a cycle: {}", cycle.join(" -> "))))
        }
        None => Ok((types, schedules)),
    }
}

fn job_table<'a>(jobs: &Table<'a>, name: &str) -> Result<Table<'a>, ConfigError> {
    let table = jobs.table(name)?;
    let holds_job = |key: &&str| {
        !JobKeys::NAMES.contains(key) && table.table(key).is_ok_and(|t| ACTIONS.iter().any(|key| t.has(key)))
    };
    if let Some(key) = workers::OWN_KEYS.iter().find(|key| table.has(key)) {
        return Err(table.error(key, "it is a key of a worker, so move it to that [workers.NAME] table"));
    }
    match table.keys().find(holds_job) {
        Some(key) => {
            Err(table.error(key, &format!("a name with a dot needs quotes: [jobs.\"{name}.{key}\"]")))
        }
        None => table.only(JobKeys::NAMES),
    }
}

/// With the first variable that it lacks.
fn action(
    table: &Table,
    keys: &JobKeys,
    workers: &Workers,
    shared: &Shared,
) -> Result<(Action, Option<Unset>), ConfigError> {
    match *Vec::from_iter(ACTIONS.into_iter().filter(|key| table.has(key))) {
        ["command", "url"] => return Err(table.error("url", "set either `command` or `url`, not both")),
        [_, .., last] => {
            return Err(table.error(last, "set only one of `command`, `url`, `worker` and `mail`"));
        }
        _ => {}
    }
    if let Some(command) = &keys.command {
        Ok((Action::Command(command_action::build(command, keys, table.folder())), keys.unset_for_process()))
    } else if keys.url.is_some() {
        Ok((
            Action::Url(Box::new(url_action::build(table, keys, shared.variables)?)),
            keys.unset_for_request(),
        ))
    } else if let Some(name) = &keys.worker {
        let unknown = || format!("there is no [workers.{name}]{}", suggestion(name, workers.keys()));
        let (worker, unset) = workers.get(name).cloned().ok_or_else(|| table.error("worker", &unknown()))?;
        Ok((Action::Worker(worker), unset))
    } else if let Some(to) = keys.mail.clone() {
        let settings = shared.mail.clone().unwrap_or_default();
        Ok((Action::Mail(MailAction { to, settings }), shared.mail.clone().err()))
    } else {
        Err(table.error("", "set one of `command`, `url`, `worker` and `mail`"))
    }
}

/// Those of `success_on` that the action can end with. `[defaults]` may list exit codes and statuses together.
fn success_codes(keys: &JobKeys, action: &Action) -> Option<Vec<i64>> {
    let possible = action.possible_codes()?;
    let codes =
        Vec::from_iter(keys.success_on.iter().flatten().copied().filter(|code| possible.contains(code)));
    (!codes.is_empty()).then_some(codes)
}

fn build(
    name: &str,
    table: &Table,
    keys: &JobKeys,
    action: Action,
    shared: &Shared,
) -> Result<JobType, ConfigError> {
    let catch_up = CatchUpRule {
        mode: keys.catch_up.unwrap_or(CatchUp::Latest),
        window: keys.catch_up_window.unwrap_or(Duration::from_secs(86_400)),
        start_within: keys.start_within,
    };
    let is_scheduled = keys.schedule.is_some();
    let has_runtime_schedules = keys.runtime_schedules == Some(true);
    let has_ticks = is_scheduled || has_runtime_schedules;
    let overlap = match keys.overlap {
        // Ticks that are caught up together would otherwise skip each other.
        None | Some(Overlap::Skip) if has_ticks && catch_up.mode == CatchUp::All => Overlap::Queue,
        Some(overlap) => overlap,
        None if has_ticks => Overlap::Skip,
        None => Overlap::Allow,
    };
    let retry = RetryRule::default();
    let hold_on = keys.hold_on.clone().filter(|_| action.possible_codes().is_some()).unwrap_or_default();
    // One from `[defaults]` applies only where it is needed, or jobs without its field would be refused for nothing.
    let uses_limit_key = table.has("limit_key")
        || keys.max_running.is_some()
        || keys.rate_limit.is_some()
        || !hold_on.is_empty();
    Ok(JobType {
        name: name.to_owned(),
        timeout: keys
            .timeout
            .or(matches!(action, Action::Url(_) | Action::Mail(_)).then_some(REQUEST_TIMEOUT)),
        success_on: success_codes(keys, &action),
        logs_output: keys.log_output == Some(true),
        sends_alerts: shared.sends_alerts(name),
        expect_start_within: keys.expect_start_within.unwrap_or(DEFAULT_EXPECT_START_WITHIN),
        warn_after: keys.warn_after,
        action_digest: action_digest(table, keys, &action)?,
        action,
        hosts: keys.hosts.clone().unwrap_or_default(),
        queue: keys.queue.clone().unwrap_or_else(|| "default".to_owned()),
        priority: keys.priority.unwrap_or(0),
        overlap,
        catch_up,
        per_host: is_scheduled && keys.per_host.unwrap_or(false),
        jitter: keys.jitter.filter(|span| has_ticks && !span.is_zero()),
        runtime_zone: has_runtime_schedules
            .then(|| keys.timezone.as_ref().unwrap_or(shared.timezone).clone()),
        delay: keys.delay.unwrap_or_default(),
        expire_after: keys.expire_after,
        lease: keys.lease.unwrap_or(Lease::DEFAULT),
        unique: unique(keys),
        lock_key: keys.lock_key.clone(),
        on_locked: keys.on_locked.unwrap_or(OnLocked::Wait),
        is_ordered: keys.lock_key.is_some() && keys.ordered == Some(true),
        fair_key: keys.fair_key.clone(),
        limit_key: keys.limit_key.clone().filter(|_| uses_limit_key),
        label: keys.label.clone(),
        hold_on,
        give_up_after: keys.give_up_after.unwrap_or(Duration::from_secs(86_400)),
        flow: flows::rules(table, keys)?,
        policy: Policy {
            retry: RetryRule {
                max_attempts: keys.max_attempts.unwrap_or(retry.max_attempts),
                backoff: keys.backoff.unwrap_or(retry.backoff),
                backoff_max: keys.backoff_max.unwrap_or(retry.backoff_max),
                no_retry_on: keys.no_retry_on.clone().unwrap_or_default(),
            },
            max_running: keys.max_running,
            rate_limit: keys.rate_limit,
            one_at_a_time: overlap != Overlap::Allow && (is_scheduled || !has_runtime_schedules),
            is_fair: keys.fair_key.is_some(),
            on_success: keys.on_success.clone().unwrap_or_default(),
            on_failure: keys.on_failure.clone().unwrap_or_default(),
            on_output: keys.on_output.clone().unwrap_or_default(),
            alerted_hooks: shared.alerted_hooks(name, keys.on_output.as_deref().unwrap_or_default()),
            retention: keys.retention,
            expect_success_within: keys.expect_success_within,
            catch_up_window: is_scheduled.then_some(catch_up.window),
            unloaded_since: None,
        },
    })
}

fn unique(keys: &JobKeys) -> Option<Unique> {
    let on_duplicate = keys.on_duplicate.unwrap_or(OnDuplicate::Keep);
    let replaces = on_duplicate == OnDuplicate::Replace;
    Some(Unique {
        key: keys.unique_key.clone()?,
        // A job that has started must still be found by its key, for its follow-up to wait behind it.
        until: keys.unique_until.filter(|_| !replaces).unwrap_or(UniqueUntil::Finished),
        at_most: keys.unique_for,
        on_duplicate,
        max_delay: keys.max_delay.filter(|_| replaces),
    })
}

/// Variables are left unexpanded, and folders and `env` are left out, since those may differ by host on purpose.
fn action_digest(table: &Table, keys: &JobKeys, action: &Action) -> Result<Digest, ConfigError> {
    let mut words = match (&keys.command, action) {
        (Some(CommandLine::Shell(line)), _) => vec![line.clone()],
        (Some(CommandLine::Direct(words)), _) => words.clone(),
        (None, Action::Worker(worker)) => worker.command.argv.clone(),
        (None, Action::Mail(mail)) => mail.to.clone(),
        (None, _) => table.get("url", |value| values::text(value).map(str::to_owned))?.into_iter().collect(),
    };
    let templates = keys.args.iter().flatten().chain(keys.path.as_ref().map(|path| &path.0));
    words.extend(templates.map(|template| template.as_str().to_owned()));
    Ok(Digest::of(&words.join("\0")))
}

fn schedule(
    expression: &str,
    job_type: &Arc<JobType>,
    table: &Table,
    keys: &JobKeys,
    default_zone: &TimeZone,
) -> Result<Schedule, ConfigError> {
    let zone = keys.timezone.as_ref().unwrap_or(default_zone).clone();
    let enabled = keys.enabled.unwrap_or(true);
    let parse = if enabled { Timetable::parse } else { Timetable::parse_even_if_it_never_fires };
    let timetable = parse(expression, zone).map_err(|problem| table.error("schedule", &problem))?;
    let payload = keys.payload.clone().unwrap_or_else(Payload::none);
    NewJob::new(job_type, EnqueueRequest::now(payload.clone()))
        .map_err(|invalid| table.error("payload", &invalid.to_string()))?;
    Ok(Schedule { name: job_type.name.clone(), job_type: job_type.clone(), timetable, payload, enabled })
}
