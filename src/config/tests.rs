use super::*;
use crate::domain::job::job_type::{Action, Overlap};
use serde_json::{Value, json};

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, Path::new("/srv/app/config.toml"))
}

#[test]
fn errors_name_file_line_and_key() {
    let job = "[jobs.a]\ncommand = 'true'\n";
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
        ("\n[jobs.a]".into(), ":2: jobs.a: set one of"),
        ("[jobs.a.b]\ncommand = 'x'".into(), "[jobs.\"a.b\"]"),
        ("[defaults]\nbackoff = 'soon'".into(), ":2: defaults.backoff:"),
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

fn sample_crontabs() -> Vec<(PathBuf, Vec<u8>, bool)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/crontabs");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let samples = paths.filter(|path| path.extension().unwrap() == "crontab");
    let samples: Vec<_> = samples
        .map(|path| (path.clone(), std::fs::read(&path).unwrap(), path.ends_with("system-etc.crontab")))
        .collect();
    assert!(samples.len() >= 9);
    samples
}

#[test]
fn crontabs_mean_what_cron_takes_them_to() {
    for (path, bytes, system) in sample_crontabs() {
        let entries = crontab::parse(&text::decode(&bytes).unwrap(), system).unwrap().entries;
        let read = entries.into_iter().map(|entry| {
            let env = (!entry.env.is_empty()).then(|| Value::from_iter(entry.env));
            json!({"schedule": entry.schedule, "command": entry.command, "stdin": entry.stdin,
                   "user": entry.user, "timezone": entry.timezone, "env": env})
        });
        let expected: Value =
            serde_json::from_slice(&std::fs::read(path.with_extension("expected.json")).unwrap()).unwrap();
        assert_eq!(read.collect::<Value>(), expected, "{path:?}");
    }
}

#[test]
fn an_imported_config_holds_each_line_unchanged() {
    let odd = (PathBuf::new(), b"A=${B} $${C} \"'\x7f\n* * * * * echo \"'\\\\\x1b\n".to_vec(), false);
    for (path, bytes, system) in sample_crontabs().into_iter().chain([odd]) {
        let imported = import::import(&bytes, &import::Options { system, timezone: "UTC" }).unwrap();
        let config = parse(&imported.config).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let names = imported.config.lines().filter_map(|line| line.strip_prefix("[jobs.")?.strip_suffix(']'));
        let mut entries = crontab::parse(&text::decode(&bytes).unwrap(), system).unwrap().entries;
        entries.retain(|entry| entry.schedule != "@reboot");
        assert_eq!(config.types.len(), entries.len());
        for (name, entry) in names.zip(entries) {
            let Action::Command(command) = &config.types[name].action else { panic!() };
            assert_eq!(command.argv, [entry.variable("SHELL").unwrap_or("/bin/sh"), "-c", &entry.command]);
            assert_eq!(command.stdin, Some(entry.stdin.clone().unwrap_or_default()));
            assert!(command.env.iter().all(|(name, value)| entry.variable(name) == Some(value.expose())));
        }
    }
}

#[test]
fn import_names_jobs_and_reports_every_bad_line() {
    let options = import::Options { system: false, timezone: "UTC" };
    let crontab = "# nightly\n* * * * * cd /app && /usr/bin/php8.2 artisan schedule:run >> /dev/null 2>&1
        0 1 * * * flock -n /tmp/b.lock /opt/backup.sh --all\n0 2 * * * /opt/backup.sh\n";
    let config = import::import(crontab.as_bytes(), &options).unwrap().config;
    for expected in
        ["# nightly\n[jobs.artisan-schedule-run]", "start_within", "[jobs.backup]", "[jobs.backup-2]"]
    {
        assert!(config.contains(expected), "{config}");
    }
    let errors = import::import(b"61 * * * * x\n* * * * * ok\n* * * * *\n", &options).err().unwrap();
    assert!(
        errors.starts_with("line 1: in the minute field") && errors.contains("line 3: there is no command"),
        "{errors}"
    );
}
