//! `include`, `env_file`, `inherit_env`, and the variables that each command needs.

use crate::support::*;
use std::fs;

fn output_of(world: &World, job_type: &str) -> String {
    let ran = world.run(&["enqueue", job_type, "--wait"]);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[test]
fn an_included_file_has_its_own_defaults_zone_and_folder() {
    let world = World::new(
        "include = ['teams/*/*.toml', '*.toml']
         defaults = { timeout = '1m', env = { A = 'main', B = 'main' }, timezone = 'Europe/Paris' }
         jobs.own = { command = 'echo $A $B', schedule = '@yearly' }",
    );
    fs::create_dir_all(world.path("teams/shop")).unwrap();
    world.write(
        "teams/shop/jobs.toml",
        "timezone = 'Asia/Tokyo'\ndefaults.env.B = 'shop'
         jobs.theirs = { command = 'echo $A $B ${PWD##*/}', schedule = '@yearly', on_success = 'own' }",
    );
    world.write("teams/shop/.#jobs.toml", "an editor's lock");
    let node = world.start(&[]);
    assert_eq!(
        (&*output_of(&world, "own"), &*output_of(&world, "theirs")),
        ("main main\n", "main shop shop\n")
    );
    let keys = |name| world.json(&["types", name])["definition"].clone();
    assert_eq!([&keys("own")["timezone"], &keys("theirs")["timezone"]], ["Europe/Paris", "Asia/Tokyo"]);
    assert_eq!(keys("theirs")["timeout"], "1m");

    world.write("teams/shop/more.toml", "jobs.added.command = 'echo new'");
    node.signal(SIGHUP);
    node.wait_for_log("config reloaded");
    assert_eq!(output_of(&world, "added"), "new\n");
}

#[test]
fn a_fault_in_an_included_file_names_its_place() {
    let world = World::new("include = 'more.toml'\njobs.a.command = 'true'\nworkers.w.command = 'true'");
    assert!(world.run(&["check"]).stderr.contains("include: cannot read"));
    for (text, expected) in [
        ("\n[jobs.a]\ncommand = 'x'", "more.toml:2: jobs.a: it is already defined at config.toml:6"),
        ("workers.w.command = 'x'", "more.toml:1: workers.w: it is already defined at config.toml:7"),
        ("[node]\nconcurrency = 1", "more.toml:1: node: it belongs in the main file"),
        ("include = 'other.toml'", "more.toml:1: include: it belongs in the main file"),
        ("[jobs.b]\ncomand = 'x'", "more.toml:2: jobs.b.comand: unknown key"),
    ] {
        world.write("more.toml", text);
        let ran = world.run(&["check"]);
        assert!(ran.code == 2 && ran.stderr.contains(expected), "{ran:?}");
    }
}

#[test]
fn a_fault_in_an_included_file_keeps_nobody_from_looking_pausing_or_cancelling() {
    let world = World::new("include = 'more.toml'\njobs.a.command = 'true'");
    world.write("more.toml", "jobs.b.command = 'true'");
    let _node = world.start(&[]);
    world.json(&["enqueue", "b", "--delay", "1h"]);
    world.write("more.toml", "jobs.b.comand = 'true'");
    for (command, code) in [
        ("status", 0),
        ("jobs list --type b", 0),
        ("pause b", 0),
        ("jobs cancel --type b", 0),
        ("enqueue a", 2),
    ] {
        let ran = world.run(&Vec::from_iter(command.split(' ')));
        assert!(ran.code == code && ran.stderr.contains("more.toml:1: jobs.b.comand"), "{command}: {ran:?}");
    }
    assert_eq!(world.jobs("b")[0]["state"], "cancelled");
}

#[test]
fn the_env_file_chooses_the_store_only_where_the_config_says_so() {
    let world = World::new("");
    world.write("secrets.env", "CRONCE_DATABASE_URL=sqlite://named.db");
    world.write("config.toml", "env_file = 'secrets.env'");
    let ran = world.run(&["migrate"]);
    assert!(
        ran.code == 2 && ran.stderr.contains("CRONCE_DATABASE_URL in `env_file` has no effect"),
        "{ran:?}"
    );
    world.write("config.toml", "env_file = 'secrets.env'\ndatabase.url = '${CRONCE_DATABASE_URL}'");
    assert!(world.run(&["migrate"]).code == 0 && world.path("named.db").exists());
}

#[test]
fn the_configs_secrets_reach_no_job_that_does_not_name_them_and_are_read_again_on_reload() {
    let world = World::new(
        "env_file = 'secrets.env'
         jobs.plain.command = 'echo ${DB_PASSWORD-unset}'
         jobs.told = { command = 'echo \"$A $B\"', env = { A = '${DB_PASSWORD}', B = '${BOTH}' } }",
    );
    world.write("secrets.env", "\u{FEFF}# ours\r\nexport DB_PASSWORD=pa$$ word\r\nBOTH=\"file\"\r\n");
    let node = world.spawn(world.command(&["run"]).env("BOTH", "real"));
    node.wait_for_log("node ready");
    assert_eq!((&*output_of(&world, "plain"), &*output_of(&world, "told")), ("unset\n", "pa$$ word real\n"));

    world.write("secrets.env", "DB_PASSWORD=new");
    node.signal(SIGHUP);
    node.wait_for_log("config reloaded");
    assert_eq!(output_of(&world, "told"), "new real\n");

    world.write("secrets.env", "A=1\nDB_PASSWORD='hunter2");
    node.signal(SIGHUP);
    let refusal = node.wait_for_log("reload refused")["error"].to_string();
    assert!(refusal.contains("secrets.env:2: unterminated") && !refusal.contains("hunter2"), "{refusal}");
}

#[test]
fn a_jobs_own_env_file_is_read_at_each_start_and_its_environment_can_be_clean() {
    let world = World::new(
        "defaults = { env_file = 'job.env', env.OVER = 'env', max_attempts = 1 }
         jobs.usual.command = 'echo $FROM_FILE $OVER $OF_NODE'
         jobs.clean = { command = 'echo $FROM_FILE ${OF_NODE-unset} $SHELL $PATH', inherit_env = false }",
    );
    let node = world.spawn(world.command(&["run"]).env("OF_NODE", "node").env("FROM_FILE", "node"));
    node.wait_for_log("node ready");
    let missing = world.ended(&world.enqueue("usual", json!({})));
    assert!(missing["detail"].as_str().unwrap().starts_with("env_file: cannot read"), "{missing}");
    world.write("job.env", "FROM_FILE=one\nOVER=file");
    assert_eq!(output_of(&world, "usual"), "one env node\n");
    world.write("job.env", "FROM_FILE=two");
    assert!(output_of(&world, "clean").starts_with("two unset /bin/sh /usr/local/sbin:"));
}

#[test]
fn each_command_needs_only_the_variables_that_it_uses() {
    let world = World::new(
        "http = { token = '${TOKEN}', read_token = '${READ_TOKEN}' }\nmail.url = '${SMTP_URL}'
         defaults = { headers.Authorization = '${API_KEY}', env.REGION = '${REGION}' }
         jobs.slack.url = '${SLACK_URL}'\njobs.ops.mail = 'root'
         jobs.report = { command = 'echo $REGION $LEVEL', env = { REGION = 'eu', LEVEL = '${LEVEL:-info}' } }",
    );
    for command in
        ["types", "migrate", "enqueue slack", "status", "jobs list", "pause slack", "types slack", "audit"]
    {
        let ran = world.run(&Vec::from_iter(command.split(' ')));
        assert_eq!(ran.code, 0, "{command}: {ran:?}");
    }
    assert_eq!(world.run(&["exec", "report"]).stdout, "eu info\n");
    for (command, variable) in
        [("exec slack", "SLACK_URL"), ("exec ops", "SMTP_URL"), ("check", "SMTP_URL"), ("tick", "SMTP_URL")]
    {
        let ran = world.run(&Vec::from_iter(command.split(' ')));
        assert!(
            ran.code == 2 && ran.stderr.contains(&format!("{variable} is not set")),
            "{command}: {ran:?}"
        );
    }
    let listed = world.json(&["check", "--no-env"])["variables"].as_array().unwrap().clone();
    let names = Vec::from_iter(listed.iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(names, ["API_KEY", "LEVEL", "READ_TOKEN", "REGION", "SLACK_URL", "SMTP_URL", "TOKEN"]);
    assert_eq!(listed[1], json!({"name": "LEVEL", "required": false, "keys": ["jobs.report.env.LEVEL"]}));
}

#[test]
fn a_store_is_never_guessed_from_a_fallback_while_the_env_file_cannot_be_read() {
    let world = World::new("");
    world.write("config.toml", "env_file = 'absent.env'\ndatabase.url = '${URL:-sqlite://fallback.db}'");
    let ran = world.run(&["migrate"]);
    assert!(ran.code == 2 && ran.stderr.contains("URL is not set; cannot read"), "{ran:?}");
    assert_eq!(world.run(&["check", "--no-env"]).code, 0);
    world.write("config.toml", "env_file = 'absent.env'");
    assert_eq!((world.run(&["migrate"]).code, world.run(&["check"]).code), (0, 2));
}

#[test]
fn init_writes_a_config_for_a_server_whose_unit_keeps_secrets_from_jobs() {
    let world = World::new("");
    assert!(world.run(&["init", "--systemd"]).stdout.contains("\nEnvironmentFile="));
    assert_eq!(world.run(&["init"]).code, 2);
    fs::remove_file(world.path("config.toml")).unwrap();
    assert_eq!(world.run(&["init"]).code, 0);
    let checked = world.json(&["check"]);
    assert_eq!((&checked["types"], &checked["warnings"]), (&json!([]), &json!([])));
    let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(world.path("cronce.env")).unwrap());
    assert_eq!(mode & 0o777, 0o600);
    assert!(!world.run(&["init", "--systemd"]).stdout.contains("\nEnvironmentFile="));

    // What is commented out there must be valid too.
    let config = fs::read_to_string(world.path("config.toml")).unwrap();
    let is_setting =
        |line: &&str| line.starts_with('[') || line.split_once(" = ").is_some_and(|it| !it.0.contains(' '));
    let lines = config.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    world.write("config.toml", Vec::from_iter(lines).join("\n"));
    assert_eq!(world.json(&["check", "--no-env"])["types"][0]["type"], "ops-mail");
}
