use super::*;
use crate::config::{Config, Needs};
use crate::domain::job::action::Action;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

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
        let imported =
            import(&bytes, &Options { system, timezone: "UTC", is_included: false, prefix: "" }).unwrap();
        let config = Config::parse(&imported.config, Path::new("config.toml"), Needs::All)
            .unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let names = imported.config.lines().filter_map(|line| line.strip_prefix("[jobs.")?.strip_suffix(']'));
        let mut entries = crontab::parse(&text::decode(&bytes).unwrap(), system).unwrap().entries;
        entries.retain(|entry| entry.schedule != "@reboot");
        assert_eq!(config.schedules.len(), entries.len());
        for (name, entry) in names.zip(entries) {
            let Action::Command(command) = &config.types[name].action else { panic!() };
            assert_eq!(command.argv, [entry.variable("SHELL").unwrap_or("/bin/sh"), "-c", &entry.command]);
            assert_eq!(command.stdin, Some(entry.stdin.clone().unwrap_or_default()));
            assert_eq!(command.cwd, Path::new(entry.variable("HOME").unwrap_or("~")));
            let given: BTreeMap<_, _> =
                command.env.iter().map(|(name, value)| (&**name, value.expose())).collect();
            let mut expected = BTreeMap::from([("SHELL", "/bin/sh")]);
            expected.extend(entry.env.iter().map(|(name, value)| (&**name, &**value)));
            expected.retain(|name, _| !DROPPED_VARIABLES.contains(name));
            assert_eq!(given, expected);
        }
    }
}

#[test]
fn import_names_jobs_and_reports_every_bad_line() {
    let options = Options { system: false, timezone: "UTC", is_included: false, prefix: "" };
    let crontab = "# nightly\n* * * * * cd /app && /usr/bin/php8.2 artisan schedule:run >> /dev/null 2>&1
        0 1 * * * flock -n /tmp/b.lock /opt/backup.sh --all\n0 2 * * * /opt/backup.sh\n";
    let config = import(crontab.as_bytes(), &options).unwrap().config;
    for expected in
        ["# nightly\n[jobs.artisan-schedule-run]", "start_within", "[jobs.backup]", "[jobs.backup-2]"]
    {
        assert!(config.contains(expected), "{config}");
    }
    let errors = import(b"61 * * * * x\n* * * * * ok\n* * * * *\n", &options).err().unwrap();
    assert!(
        errors.starts_with("line 1: in the minute field") && errors.contains("line 3: there is no command"),
        "{errors}"
    );
}

fn imported(crontab: &str, system: bool) -> Result<Imported, String> {
    import(crontab.as_bytes(), &Options { system, timezone: "UTC", is_included: false, prefix: "" })
}

#[test]
fn what_other_crons_put_before_the_command_is_refused() {
    for (line, system, expected) in [
        ("0 */5 * * * 1-5 * echo x", false, "has more: \"1-5\""),
        ("0 0 3 * * MON-FRI echo x", false, "has more: \"MON-FRI\""),
        ("0 * * * * * daemon true", true, "has more: \"*\""),
        ("0 0 1 1 * 2030 daemon true", true, "has more: \"2030\""),
        ("* * * * * -n echo x", false, "\"-n\" is an option"),
        ("* * * * * root -n echo x", true, "\"-n\" is an option"),
        ("export A=1", false, "without `export`"),
    ] {
        let error = imported(&format!("\n{line}\n"), system).err().unwrap();
        assert!(error.starts_with("line 2: ") && error.contains(expected), "{error}");
    }
}

#[test]
fn each_difference_from_cron_is_one_warning() {
    for (crontab, expected) in [
        ("0 0 31 2 * echo off\n", "line 1: no date matches"),
        ("CRON_TZ=Asia/Tokyo\n@daily a\n@daily b\n", "line 2: CRON_TZ=Asia/Tokyo is applied"),
        ("HOME=/nonexistent\n@daily a\n", "line 2: HOME=/nonexistent is not a folder"),
        ("0 0 * * 5#2 a\n", "line 1: Debian's cron refuses or misreads"),
        ("5/10 * * * * a\n", "line 1: Debian's cron refuses or misreads"),
        ("0 0 3 * * mon echo x\n", "line 1: mon is not taken for a weekday"),
    ] {
        let warnings = imported(crontab, false).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.starts_with(expected)), "{warnings:?}");
    }
    assert_eq!(imported("*/5 1-9/2 1,15 JAN mon-fri 7z a x\n", false).unwrap().warnings, [""; 0]);
}

#[test]
fn a_line_that_never_fires_is_switched_off_and_what_is_common_is_written_once() {
    let text = imported("SHELL=/bin/bash\nA=1\n0 0 31 2 * off\nB=2\n@daily on\n", false).unwrap().config;
    let config = Config::parse(&text, Path::new("config.toml"), Needs::All).unwrap();
    assert!(!config.schedules["off"].enabled && config.schedules["on"].enabled);
    let (defaults, jobs) = text.split_once("[jobs.").unwrap();
    for common in ["shell = ", "cwd = ", "A = "] {
        assert!(defaults.contains(common) && !jobs.contains(common), "{text}");
    }
}

#[test]
fn mailto_becomes_mail_for_the_jobs_below_it_and_alerts_if_that_is_all_of_them() {
    let parse =
        |imported: &Imported| Config::parse(&imported.config, Path::new("config.toml"), Needs::All).unwrap();
    let one =
        imported("MAILTO=ops@example.com, root\nMAILFROM=cron@example.com\n@daily mail\n", false).unwrap();
    let config = parse(&one);
    let Action::Mail(mail) = &config.types["mail"].action else { panic!() };
    assert_eq!(mail.to, ["ops@example.com", "root"]);
    assert_eq!(mail.settings.from.as_ref().unwrap().to_string(), "cron@example.com");
    assert_eq!(
        (&config.types["mail-2"].policy.on_output[0][..], &config.alerts[0].notify[0][..]),
        ("mail", "mail")
    );
    assert_eq!(one.warnings, [""; 0]);

    let mixed =
        imported("MAILTO=a\n@daily x\nMAILTO=\"\"\n@daily y\nMAILTO=b,-oQ\n@daily z\n", false).unwrap();
    let config = parse(&mixed);
    assert_eq!(
        ["x", "y", "z"].map(|name| config.types[name].policy.on_output.concat()),
        ["mail", "", "mail-2"]
    );
    assert!(config.alerts.is_empty());
    assert!(matches!(&*mixed.warnings, [only] if only.starts_with("line 6: a part of MAILTO is left out")));
}

#[test]
fn a_crontab_for_include_has_no_settings_of_the_node_and_can_have_a_prefix() {
    let options = Options { system: false, timezone: "Asia/Tokyo", is_included: true, prefix: "al.b-" };
    let folder = tempfile::tempdir().unwrap();
    let text = import(b"MAILTO=root\nMAILFROM=a@example.com\n@daily backup\n", &options).unwrap().config;
    std::fs::write(folder.path().join("crontab.toml"), text).unwrap();
    let config =
        Config::parse("include = 'crontab.toml'", &folder.path().join("config.toml"), Needs::All).unwrap();
    assert_eq!(Vec::from_iter(config.types.keys()), ["al.b-backup", "al.b-mail"]);
    assert!(config.types["al.b-backup"].policy.one_at_a_time && config.alerts[0].scope.has("al.b-backup"));
}
