//! Bad input, and output for people and for pipes.

use crate::support::{server::free_port, *};
use std::process::Stdio;

const CONFIG: &str = "jobs.sync = { command = 'exit 1', unique_key = 'order:{id}', max_attempts = 1 }";

#[test]
fn bad_input_is_named_exits_2_and_stores_nothing() {
    let world = World::new(CONFIG);
    let (long_key, deep) = (json!({"id": "x".repeat(2000)}).to_string(), "[".repeat(65) + &"]".repeat(65));
    let large = json!({"id": 1, "x": "x".repeat(1 << 20)}).to_string();
    for (args, stdin, named) in [
        (&["enqueue", "snyc"][..], "", "did you mean `sync`"),
        (&["enqueue", "sync", "--payload", "{id: 1}"], "", "not JSON"),
        (&["enqueue", "sync", "--payload", "{}"], "", "no field `id`"),
        (&["enqueue", "sync", "--payload", &long_key], "", "1 KiB"),
        (&["enqueue", "sync", "--payload", &deep], "", "64 levels"),
        (&["enqueue", "sync", "--payload", "-"], &large, "1 MiB"),
        (&["enqueue", "sync", "--lines", "-"], "{\"id\":1}\n\n{\"id\":\n", "line 3"),
        (&["enqueue", "sync", "--at", "02/03/2027"], "", "year first"),
        (&["enqueue", "sync", "--delay", "soon"], "", "not a duration"),
        (&["status", "--config", "missing.toml"], "", "missing.toml"),
        (&["next", "0 24 * * *"], "", "hour"),
        (&["import", "-"], "\n* * * echo\n", "line 2"),
        (&["jobs", "cancel"], "", "required"),
        (&["run", "--listen", "0.0.0.0:0"], "", "`token` must be set"),
    ] {
        let ran = world.run_with(args, stdin.as_bytes());
        assert!(ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains(named), "{named}: {ran:?}");
    }
    assert!(!world.path("cronce.db").exists());
}

#[test]
fn a_wrong_database_url_is_one_line_without_its_password() {
    let world = World::new(CONFIG);
    let closed = |scheme| format!("{scheme}://app:hunter2@127.0.0.1:{}/app", free_port());
    for (url, code) in [
        (closed("postgres"), 1),
        (closed("mariadb"), 1),
        (closed("oracle"), 2),
        (closed("mysql") + "?ssl-mode=x", 2),
    ] {
        let output = world.command(&["run"]).env("CRONCE_DATABASE_URL", url).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(code)
                && message.lines().count() == 1
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let world = World::new("");
    std::fs::create_dir(world.path("我的 app")).unwrap();
    let config = "timezone = 'asia/shanghai'\n[jobs.it]\ncommand = 'true'\nunique_key = '{k}'\nunique_until = 'Started'\n";
    world.write("我的 app/config.toml", format!("\u{FEFF}{}", config.replace('\n', " \r\n")));
    let lines = "\u{FEFF}{\"k\":\"ö\"}\r\n\r\n {\"k\":\"ö\"} \r\n{\"k\":2}";
    world.write("lines", lines.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    let json = |args: &[&str]| world.json(&[args, &["--config", "我的 app/config.toml"]].concat());
    assert_eq!(
        json(&["enqueue", "it", "--lines", "lines", "--at", " 2099/1/2 8:00"]),
        json!({"created": 2, "duplicates": 1})
    );
    assert_eq!(json(&["jobs", "show", "1"])["run_at"], "2099-01-02T00:00:00Z");
    assert!(world.path("我的 app/cronce.db").exists());
}

#[test]
fn filters_choose_what_to_retry_or_cancel() {
    let world = World::new(CONFIG);
    world.run_with(&["enqueue", "sync", "--lines", "-"], b"{\"id\":1}\n{\"id\":2}\n{\"id\":3}");
    world.run(&["tick"]);
    assert_eq!(world.json(&["status"])["problems"][1]["kind"], "failing");
    assert_eq!(
        world.run(&["jobs", "retry", "--type", "sync", "--dry-run"]).stdout,
        "3 jobs would be retried.\n"
    );
    assert_eq!(world.json(&["jobs", "retry", "--since", "1h", "--limit", "2"])["ids"], json!([2, 3]));
    world.enqueue("sync", json!({"id": 1}));
    let refused = world.run(&["jobs", "retry", "1", "99"]);
    assert!(
        refused.code == 1
            && refused.stderr.contains("job 4 has its unique key")
            && refused.stderr.contains("no job 99")
    );
    assert_eq!(world.json(&["jobs", "cancel", "--state", "Pending"])["ids"], json!([2, 3, 4]));
}

#[test]
fn output_is_plain_text_and_a_closed_pipe_is_no_error() {
    let world = World::new(r#"jobs.it.command = 'printf "\033[2Jwiped"'"#);
    let id = world.enqueue("it", json!(1));
    world.run(&["tick"]);
    for args in
        [&["jobs", "show", &id][..], &["jobs", "list"], &["status"], &["check"], &["completions", "bash"]]
    {
        let ran = world.run(args);
        assert!(ran.code == 0 && !ran.stdout.is_empty() && !ran.stdout.contains('\x1b'), "{ran:?}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let closed = world.command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(closed.status.success() && closed.stderr.is_empty());
    }
}

#[test]
fn wait_exits_by_the_result_though_nobody_reads() {
    let world = World::new("jobs.it = { command = 'echo no; exit 1', max_attempts = 1 }");
    let (_node, (reader, writer)) = (world.start(&[]), std::io::pipe().unwrap());
    drop(reader);
    assert_eq!(
        world.command(&["enqueue", "it", "--wait"]).stdout(writer).output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn common_slips_get_the_right_hint() {
    let world = World::new("");
    for (config, hint) in [
        ("jobs.it.cron = '@daily'", "`schedule`"),
        ("jobs.it.retries = 3", "`max_attempts`"),
        ("[node]\ntimezone = 'UTC'", "top of the file"),
        ("jobs.it.timezone = 'UTC+8'", "name a city"),
    ] {
        world.configure(config);
        assert!(world.run(&["check"]).stderr.contains(hint), "{hint}");
    }
    assert!(world.run(&["next", "0", "3", "*", "*", "*"]).stderr.contains("in quotes"));
    assert!(world.run_with(&["import", "-"], b"0 3 * * * root /bin/x\n").stderr.contains("pass --system"));
    assert!(world.run_with(&["import", "-"], b"0 3 * * /bin/x\n").stderr.contains("has fewer"));
}
