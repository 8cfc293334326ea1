//! What is valid in a config, but likely a mistake.

use super::table::{NamedTables, Table};
use super::{Config, error::ConfigError, values};
use crate::domain::job::action::Action;
use crate::domain::job::job_type::JobType;
use crate::domain::settings::LogLevel;
use crate::domain::words::suggestion;
use jiff::tz::TimeZone;

pub fn about(
    config: &Config,
    main: &Table,
    jobs: &NamedTables,
    workers: &NamedTables,
) -> Result<Vec<String>, ConfigError> {
    let mut warnings = Vec::new();
    for (name, schedule) in config.schedules.iter() {
        let of_timetable = schedule.timetable.warnings();
        warnings.extend(of_timetable.iter().map(|warning| format!("jobs.{name}.schedule: {warning}")));
    }
    for (name, job_type) in config.types.iter() {
        warnings.extend(about_question_marks(job_type));
        warnings.extend(about_key_fields(job_type));
        let keys = jobs.table(name)?;
        if keys.has("args") && keys.get("command", values::text).is_ok_and(|it| it.is_some_and(ignores_args))
        {
            warnings.push(format!(
                "jobs.{name}.args: the command does not use them; end it with \"$@\", or write it as an array"
            ));
        }
        if keys.has("success_on") && job_type.lacks_usual_success() {
            warnings.push(format!(
                "jobs.{name}.success_on: it is the whole list, so the usual success now counts as a failure"
            ));
        }
        if keys.get("url", values::text)?.is_some_and(has_field) {
            warnings.push(format!(
                "jobs.{name}.url: braces here are sent as they are; put the payload's fields in `path`, as in \
                 path = \"/orders/{{id}}\""
            ));
        }
    }
    warnings.extend(workers.names().filter_map(|name| about_worker(config, name)));
    warnings.extend(config.types.values().find_map(|job_type| about_shared_secrets(config, job_type)));
    if main.has("mail") && !config.types.values().any(|it| matches!(it.action, Action::Mail(_))) {
        warnings.push("mail: nothing is sent, since no job type has `mail = [ADDRESS]`".to_owned());
    }
    if config.log.level > LogLevel::Info && config.types.values().any(|it| it.logs_output) {
        warnings
            .push(format!("log.level: at \"{}\" the lines of `log_output` are left out", config.log.level));
    }
    let caps = config.node.queue_concurrency.iter();
    warnings.extend(caps.filter_map(|(queue, cap)| about_queue_cap(config, queue, *cap)));
    if config.is_redis_alone() {
        let roots = config.schedules.values().map(|schedule| &schedule.job_type);
        let roots =
            roots.filter(|it| it.overlap_scope(None, None).is_some() && !it.per_host && it.hosts.len() != 1);
        warnings.extend(roots.map(|root| {
            format!(
                "jobs.{}: with Redis alone shared, its flow can overlap one that another host began; give it one \
                 host in `hosts`, or use a database server",
                root.name
            )
        }));
        warnings.push(
            "Redis alone is shared: queue, history, pauses, unique keys, order and limits are per host, and \
             \"once per tick\" and \"never two at once\" are only as durable as that Redis"
                .to_owned(),
        );
    }
    Ok(warnings)
}

pub fn about_host_zone() -> Option<String> {
    let host = TimeZone::try_system().ok()?;
    let now = jiff::Timestamp::now();
    let differs = !host.to_offset(now).is_zero() || host.following(now).next().is_some();
    differs.then(|| {
        let name = host.iana_name().unwrap_or("another zone");
        format!("`timezone` is not set, so schedules are in UTC, but this host is in {name}; set it to say which you mean")
    })
}

/// `env_file` keeps values from jobs at the top of the config, and hands them over anywhere below.
fn about_shared_secrets(config: &Config, job_type: &JobType) -> Option<String> {
    let file = job_type.process()?.env_file.as_ref()?;
    (Some(file) == config.origin.env_file.as_ref() || file.ends_with("cronce.env")).then(|| {
        format!(
            "jobs.{}: it gets all of {}; to keep those from jobs, have `env_file` only above the first [table]",
            job_type.name,
            file.display()
        )
    })
}

fn about_question_marks(job_type: &JobType) -> impl Iterator<Item = String> {
    let of_action = match &job_type.action {
        Action::Command(command) => command.args.0.iter().collect(),
        Action::Url(url) => url.path.iter().map(|path| &path.0).collect(),
        Action::Worker(_) | Action::Mail(_) => Vec::new(),
    };
    let templates = job_type.keys().chain(&job_type.label).chain(of_action);
    templates.filter(|it| it.has_stray_question_mark()).map(|template| {
        format!(
            "jobs.{}: in {:?} the `?` is part of the field's name; only a template that is exactly {{name?}} is optional",
            job_type.name,
            template.as_str()
        )
    })
}

/// Other keys are often constant on purpose, so those count only if they have doubled braces.
fn about_key_fields(job_type: &JobType) -> impl Iterator<Item = String> {
    job_type.keys().filter_map(|key| {
        let needs_field = job_type.fair_key.as_ref() == Some(key) || key.as_str().contains('{');
        let problem = if key.has_dollar_before_field() {
            "keeps its `$`"
        } else if key.is_constant() && needs_field {
            "is the same for every job"
        } else {
            return None;
        };
        Some(format!(
            "jobs.{}: the key {:?} {problem}; a field is written {{name}}",
            job_type.name,
            key.as_str()
        ))
    })
}

/// For a command that is a string. `argv` is the name in shells such as fish.
fn ignores_args(command: &str) -> bool {
    let command = command.replace("${", "$");
    !["$1", "$@", "$*", "argv"].iter().any(|name| command.contains(name))
}

/// Whether a URL, as the config spells it, has a `{name}` that is no `${VARIABLE}`.
fn has_field(url: &str) -> bool {
    let is_name =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    url.match_indices('{').any(|(at, _)| {
        !url[..at].ends_with('$') && url[at + 1..].split_once('}').is_some_and(|(inside, _)| is_name(inside))
    })
}

fn about_worker(config: &Config, name: &str) -> Option<String> {
    let slots = config.node.concurrency;
    match config.types.values().filter_map(|it| it.worker()).find(|it| it.name == name) {
        None => Some(format!("workers.{name}: it never starts, since no job type has `worker = \"{name}\"`")),
        Some(worker) if worker.processes > slots => Some(format!(
            "workers.{name}.processes: only {slots} can have a job at once; raise `concurrency` in [node]"
        )),
        Some(_) => None,
    }
}

fn about_queue_cap(config: &Config, queue: &str, cap: usize) -> Option<String> {
    let (queues, slots) = (|| config.types.values().map(|it| &it.queue), config.node.concurrency);
    if !queues().any(|it| it == queue) {
        Some(format!(
            "node.queue_concurrency.{queue}: no job type is in this queue{}",
            suggestion(queue, queues())
        ))
    } else {
        (cap >= slots).then(|| {
            format!("node.queue_concurrency.{queue}: it caps nothing, since `concurrency` is {slots}")
        })
    }
}
