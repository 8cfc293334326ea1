use super::*;
use crate::domain::job::action::Action;
use crate::domain::job::job_type::Overlap;

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, Path::new("/srv/app/config.toml"), Needs::All)
}

#[test]
fn errors_name_file_line_and_key() {
    let job = "[jobs.a]\ncommand = 'true'\n";
    let worker = "[workers.app]\ncommand = 'true'\n";
    let replacing = format!("{job}unique_key = 'k'\non_duplicate = 'replace'\n");
    for (text, expected) in [
        (format!("{job}shedule = '@daily'"), ":3: jobs.a.shedule: unknown key; did you mean `schedule`?"),
        (format!("{job}schedule = '0 25 * * *'"), ":3: jobs.a.schedule: in the hour field"),
        (format!("{job}lease = '1s'"), ":3: jobs.a.lease: a lease must be at least 2s"),
        (format!("{job}max_attempts = 0"), ":3: jobs.a.max_attempts: it must be from 1"),
        (format!("{job}url = 'http://x'"), ":3: jobs.a.url: set either"),
        (format!("{job}method = 'GET'"), ":3: jobs.a.method: it has no effect without `url`"),
        (format!("{job}unique_for = 5"), ":3: jobs.a.unique_for: it has no effect without `unique_key`"),
        (
            format!("{job}env.A = '${{CRONCE_UNSET}}'"),
            ":3: jobs.a.env.A: the environment variable CRONCE_UNSET",
        ),
        (format!("{job}on_failure = ['b']"), ":3: jobs.a.on_failure: there is no job type \"b\""),
        (format!("{job}on_failure = ['a']"), ":1: jobs.a: its hooks form a cycle: a -> a"),
        (
            format!("{job}schedule = '@daily'\nlock_key = '{{id}}'"),
            "jobs.a.payload: the payload has no field `id`",
        ),
        (format!("{job}cwd = “/srv”"), "U+201C"),
        (format!("{job}worker = 'w'"), ":3: jobs.a.worker: set only one of"),
        (format!("{worker}[jobs.a]\nworker = 'ap'"), "there is no [workers.ap]; did you mean `app`?"),
        (format!("{worker}[jobs.a]\nworker = 'app'\ncwd = '/'"), "move it to [workers.app]"),
        (format!("{worker}[jobs.a]\nworker = 'app'\nhold_on = 1"), "jobs.a.hold_on: it has no effect"),
        (
            format!("{worker}max_memory = 512"),
            ":3: workers.app.max_memory: \"512\" is not a size with a unit",
        ),
        (format!("{job}processes = 2"), ":3: jobs.a.processes: it is a key of a worker"),
        (format!("{worker}processes = 0"), ":3: workers.app.processes: it must be from 1"),
        (format!("{worker}timeout = 1"), ":3: workers.app.timeout: unknown key"),
        (format!("{job}ordered = true"), ":3: jobs.a.ordered: it has no effect without `lock_key`"),
        (
            format!("{job}lock_key = 'k'\nordered = true\non_locked = 'discard'"),
            ":4: jobs.a.ordered: ordered jobs wait",
        ),
        (
            format!("{job}on_duplicate = 'replace'"),
            ":3: jobs.a.on_duplicate: it has no effect without `unique_key`",
        ),
        (
            format!("{job}unique_key = 'k'\nmax_delay = 5"),
            ":4: jobs.a.max_delay: it has no effect without `on_dup",
        ),
        (format!("{replacing}delay = 6\nmax_delay = 5"), ":6: jobs.a.max_delay: it must be at least as long"),
        (format!("{replacing}unique_until = 'started'"), ":5: jobs.a.unique_until: it has no effect"),
        (format!("{job}jitter = '1m'"), ":3: jobs.a.jitter: it has no effect without `schedule` or"),
        (format!("{job}path = '/a'"), ":3: jobs.a.path: it has no effect without `url`"),
        ("[jobs.a]\nurl = 'http://h'\npath = '{id}'".into(), ":3: jobs.a.path: it must begin with / or ?"),
        (
            "[jobs.a]\nurl = 'http://h'\nargs = ['{id}']".into(),
            ":3: jobs.a.args: it has no effect without `command`",
        ),
        (
            format!("redis.url = 'redis://h'\n{job}runtime_schedules = true"),
            ":4: jobs.a.runtime_schedules: schedules made",
        ),
        (
            "[node]\nqueue_concurrency = { video = 0 }".into(),
            ":2: node.queue_concurrency.video: it must be from 1",
        ),
        (format!("{job}success_on = [0, 404]"), ":3: jobs.a.success_on: 404 is not an exit code"),
        (format!("{job}retention.skipped = 1"), ":3: jobs.a.retention.skipped: unknown key"),
        (format!("{job}on_output = 'a'"), "its hooks form a cycle"),
        (format!("{worker}[jobs.a]\nworker = 'app'\nmax_memory = '1GB'"), "move it to [workers.app]"),
        ("jobs.a.mail = 'a@b.example, c@d.example'".into(), ":1: jobs.a.mail: \"a@b.example, c@d"),
        ("jobs.a.mail = \"a@b.example\\nBcc: c@d.example\"".into(), "is not one address"),
        ("jobs.a = { mail = 'root', cwd = '/' }".into(), "jobs.a.cwd: it has no effect"),
        ("mail.url = 'smtp://u:hunter2@h?ssl=1'".into(), ":1: mail.url: the only options"),
        ("[alerts]\nafter = 1".into(), ":1: alerts.notify: name the job types"),
        (format!("alerts.notify = 'aa'\n{job}"), ":1: alerts.notify: there is no job type \"aa\""),
        ("[node]\nenv_file = 'x'".into(), ":2: node.env_file: unknown key; write it at the top"),
        ("http.tokens.t.token = 'hunter2'".into(), "http.tokens.t.can: list what"),
        ("http.tokens.t = { token = 'x', can = 'write' }".into(), "is not one of: enqueue, read"),
        ("http.tokens.t = { token = 'x', can = 'read', types = 'b' }".into(), "there is no job type \"b\""),
        (
            "http = { token = 'hunter2', tokens.t = { token = 'hunter2', can = 'read' } }".into(),
            "http.tokens.t: it has the same name or value as `token`",
        ),
        ("[workers.app]".into(), ":1: workers.app: set `command`"),
        ("\n[jobs.a]".into(), ":2: jobs.a: set one of"),
        ("[jobs.a.b]\ncommand = 'x'".into(), "[jobs.\"a.b\"]"),
        ("[defaults]\nbackoff = 'soon'".into(), ":2: defaults.backoff:"),
        ("[http]\nbase_path = 'https://ops.example/cronce'".into(), ":2: http.base_path:"),
        ("[http]\nbase_path = '/a/../{b}'".into(), ":2: http.base_path:"),
        ("[http]\nlisten = '0.0.0.0:1'".into(), ":2: http.listen:"),
        ("[database]\ntable_prefix = 'a;b'".into(), ":2: database.table_prefix:"),
        ("[database]\nurl = postgres://u:hunter2@h/d".into(), ":2: url:"),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.starts_with("/srv/app/config.toml:") && error.contains(expected), "{error}");
        assert!(!error.contains("hunter2"));
    }
}

#[test]
fn defaults_apply_where_they_can_and_hooks_do_not_inherit_hooks() {
    let config = parse(
        "[defaults]\non_failure = ['alert']\nenv.A = 1\nmethod = 'put'\ncatch_up = ' ALL '
         [jobs.alert]\nurl = 'http://u:p@localhost/x'
         [jobs.work]\ncommand = 'echo ${X}'\nschedule = '@daily'\nenv.B = '${CRONCE_UNSET:-b} $${C}'",
    )
    .unwrap();
    assert!(config.types["alert"].policy.on_failure.is_empty());
    let work = &config.types["work"];
    assert_eq!((work.overlap, &work.policy.on_failure[0][..]), (Overlap::Queue, "alert"));
    let Action::Command(command) = &work.action else { panic!() };
    assert_eq!(command.argv, ["/bin/sh", "-c", "echo ${X}"]);
    assert_eq!(command.env.iter().map(|(_, value)| value.expose()).collect::<Vec<_>>(), ["1", "b ${C}"]);
    assert_eq!(config.database.url, DatabaseUrl::Sqlite("/srv/app/cronce.db".into()));
}

#[test]
fn a_worker_takes_the_defaults_of_a_command_and_is_warned_of_if_it_cannot_be_used_in_full() {
    let config = parse(
        "timezone = 'UTC'\ndefaults = { cwd = 'current', limit_key = '{shop}' }\njobs.a.worker = 'app'
         workers.app = { command = 'run', processes = 17, max_memory = '1.5 GiB' }\nworkers.spare.command = 'run'",
    )
    .unwrap();
    let worker = config.types["a"].worker().unwrap();
    assert_eq!(
        (&*worker.command.cwd, worker.limits.max_memory),
        (Path::new("/srv/app/current"), Some(3 << 29))
    );
    assert!(config.types["a"].limit_key.is_none());
    assert!(
        config.warnings[0].contains("only 16 can have a job")
            && config.warnings[1].contains("spare: it never starts")
    );
}

#[test]
fn a_question_mark_that_makes_nothing_optional_is_warned_of() {
    let config =
        parse("timezone = 'UTC'\njobs.a = { command = 'x', lock_key = '{id?}', label = 'order {id?}' }")
            .unwrap();
    assert!(matches!(&*config.warnings, [only] if only.contains("order {id?}")), "{:?}", config.warnings);
}

#[test]
fn a_key_whose_field_is_misspelt_is_warned_of() {
    for (key, warning) in [
        ("fair_key = 'tenant'", Some("same for every job")),
        ("unique_key = 'doc:{{id}}'", Some("same for every job")),
        ("lock_key = 'doc:${id}'", Some("keeps its `$`")),
        ("lock_key = 'database'", None),
    ] {
        let config = parse(&format!("timezone = 'UTC'\njobs.a = {{ command = 'x', {key} }}")).unwrap();
        assert_eq!(config.warnings.len(), warning.iter().len(), "{key}");
        assert!(warning.is_none_or(|it| config.warnings[0].contains(it)), "{key}");
    }
}

#[test]
fn args_that_a_string_command_does_not_use_are_warned_of() {
    let commands = [("'x $HOME'", 1), ("'x \"$1\"'", 0), ("'x \"${@}\"'", 0), ("['x']", 0)];
    for (command, warnings) in commands {
        let config =
            parse(&format!("timezone = 'UTC'\njobs.a = {{ command = {command}, args = ['{{n}}'] }}"));
        assert_eq!(config.unwrap().warnings.len(), warnings, "{command}");
    }
}

#[test]
fn a_field_in_a_url_and_a_cap_that_caps_nothing_are_warned_of() {
    let config = parse(
        "timezone = 'UTC'\nnode.queue_concurrency = { vidoe = 2, default = 16 }
         jobs.a = { url = 'http://h/orders/{id}', queue = 'video' }\njobs.b.url = 'http://h/${CRONCE_UNSET:-x}'",
    )
    .unwrap();
    let expected =
        ["jobs.a.url: braces here are sent as they are", "it caps nothing", "did you mean `video`?"];
    assert_eq!(config.warnings.len(), 3);
    assert!(
        config.warnings.iter().zip(expected).all(|(warning, it)| warning.contains(it)),
        "{:?}",
        config.warnings
    );
}

#[test]
fn the_schema_has_the_keys_that_the_parser_has() {
    let schema: serde_json::Value = serde_json::from_str(SCHEMA).unwrap();
    for (place, mut known) in [
        ("/properties", [&KEYS_OF_ANY_FILE[..], &KEYS_OF_MAIN_FILE].concat()),
        ("/definitions/job/properties", job_keys::JobKeys::NAMES.to_vec()),
        ("/definitions/worker/properties", workers::known_keys()),
    ] {
        let mut listed = Vec::from_iter(schema.pointer(place).unwrap().as_object().unwrap().keys());
        listed.sort();
        known.sort_unstable();
        assert_eq!(listed, known, "{place}");
    }
}
