//! Schedules in a running cluster, and the commands around them.

use crate::support::*;

fn every_second(extra: &str) -> String {
    format!("jobs.it = {{ schedule = '* * * * * *', command = 'echo $CRONCE_TICK >> ticks' {extra} }}")
}

#[test]
fn the_example_config_runs_jobs() {
    let world = World::new("");
    world.write("config.toml", include_str!("../../config.toml"));
    let mut node = world.spawn(&mut world.command(&["run", "--listen", "127.0.0.1:0"]));
    wait_until("a scheduled job has run", || node.output().contains("job succeeded"));
    node.signal(SIGINT);
    assert_eq!(node.exit_code(), Some(0));
}

#[test]
fn a_reload_changes_types_leaves_running_jobs_alone_and_refuses_a_bad_file() {
    let world = World::new("jobs.long.command = 'echo >> started; until [ -e go ]; do sleep 0.05; done'");
    let node = world.start(&[]);
    let id = world.enqueue("long", json!(1));
    world.wait_for_lines("started", 1);
    let edited = jiff::Timestamp::now().as_second();
    world.configure(&every_second(", catch_up = 'all'"));
    node.signal(SIGHUP);
    assert!(seconds(&json!(world.wait_for_lines("ticks", 1)[0])) > edited);
    world.configure("jobs.it.comand = 'true'");
    node.signal(SIGHUP);
    assert!(
        node.wait_for_log("reload refused")["error"].as_str().unwrap().contains("did you mean `command`")
    );
    world.wait_for_lines("ticks", world.lines("ticks").len() + 1);
    world.configure("");
    world.write("go", "");
    assert_eq!(world.ended(&id)["state"], "succeeded");
}

#[test]
fn the_newer_config_wins_and_status_shows_the_disagreement() {
    let world = World::new(&every_second(""));
    world.configure_file("new.toml", &world.stores, &every_second(", enabled = false"));
    let _old = world.start(&["--name", "old"]);
    world.wait_for_lines("ticks", 1);
    let mut new = world.start(&["--name", "new", "--config", "new.toml"]);
    let _also_old = world.start(&["--name", "older"]);
    let (status, off_from) = (world.json(&["status"]), jiff::Timestamp::now().as_second());
    let held = json!([
        {"definition": "no schedule", "nodes": ["new"]},
        {"definition": "* * * * * * in UTC", "nodes": ["old", "older"]},
    ]);
    assert_eq!(status["disagreements"][0]["definitions"], held);
    wait_until("two ticks would have been due", || jiff::Timestamp::now().as_second() >= off_from + 2);
    new.drain();
    let latest =
        || world.lines("ticks").iter().map(|tick| seconds(&json!(tick))).find(|tick| *tick > off_from);
    assert!(wait_for("the old schedule is back", latest) > off_from + 2);
}

#[test]
fn pause_records_ticks_and_resume_runs_them_again() {
    let world = World::new(&every_second(""));
    world.json(&["migrate"]);
    assert_eq!(world.json(&["pause", "it"])["changed"], true);
    let _node = world.start(&[]);
    wait_until("two ticks are recorded", || {
        world.jobs("it").iter().any(|job| job["reason"] == "paused" && job["ticks"].as_u64() >= Some(2))
    });
    assert!(world.lines("ticks").is_empty() && world.run(&["status"]).stdout.contains("it (paused)"));
    world.json(&["resume", "it"]);
    world.wait_for_lines("ticks", 1);
}

#[test]
fn racing_tick_commands_fire_each_tick_once() {
    let world = World::new(&every_second(", catch_up = 'all'"));
    wait_until("three ticks have run", || {
        let mut hosts = [0, 1, 2].map(|_| world.spawn(&mut world.command(&["tick"])));
        assert_eq!(hosts.each_mut().map(Process::exit_code), [Some(0); 3]);
        world.lines("ticks").len() >= 3
    });
    let ticks: Vec<i64> = world.lines("ticks").iter().map(|tick| seconds(&json!(tick))).collect();
    assert!(ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
}

#[test]
fn next_lists_ticks_and_notes_clock_changes() {
    let world = World::new("");
    let args =
        ["next", "30 2 * * *", "--timezone", "europe/berlin", "--after", "2026-03-28 12:00", "--count", "2"];
    assert_eq!(world.json(&args), json!(["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]));
    let text = world.run(&args).stdout;
    let bare_host =
        world.command(&args).env("TZ", "America/Havana").env("TZDIR", "/no/zones").output().unwrap();
    assert_eq!(String::from_utf8(bare_host.stdout).unwrap(), text);
    assert!(
        text.contains("At 02:30") && text.contains("03:00:00 CEST  2026-03-29T01:00:00Z  moved"),
        "{text}"
    );
    assert!(world.run(&["next", "*/7 * * * *"]).stderr.starts_with("warning"));
}

#[test]
fn an_imported_crontab_runs_as_it_did_under_cron() {
    let world = World::new("");
    let crontab =
        "\u{FEFF}MAILTO=\"\"\r\nA=${B}\r\n# 备份\r\n0 3 * * * echo \"$A\" 5\\%; cat%line one%two\r\n";
    let ran = world.run_with(&["import", "-", "--timezone", "Asia/Shanghai"], crontab.as_bytes());
    assert!(ran.stderr.contains("CRLF") && ran.stdout.contains("# 备份"), "{ran:?}");
    world.write("config.toml", ran.stdout);
    let name = world.json(&["check"])["types"][0]["type"].as_str().unwrap().to_owned();
    let id = world.enqueue(&name, json!(null));
    world.run(&["tick"]);
    assert_eq!(world.run(&["jobs", "logs", &id]).stdout.trim_end(), "${B} 5%\nline one\ntwo");
}

#[test]
fn detached_ticks_keep_firing_but_share_one_set_of_slots() {
    let world = World::new(
        "node.concurrency = 1
         jobs.long.command = 'echo $CRONCE_NODE >> started; until [ -e go ]; do sleep 0.05; done'
         jobs.it = { schedule = '* * * * * *', overlap = 'allow', priority = -1, command = 'true' }",
    );
    let ids = [world.enqueue("long", json!(1)), world.enqueue("long", json!(2))];
    wait_until("three passes have fired", || {
        world.run(&["tick", "--detach"]).code == 0 && world.jobs("it").len() >= 3
    });
    assert_eq!(world.lines("started").len(), 1);
    world.configure("node.concurrency = 1\njobs.long.command = 'echo edited'");
    wait_until("the worker has reloaded", || world.jobs("it")[0]["reason"] == "no_node");
    world.write("go", "");
    assert_eq!(world.ended(&ids[1])["history"][0]["output"], "edited\n");
    assert!(ids.iter().all(|id| world.ended(id)["state"] == "succeeded"));
    wait_until("the background ticks have ended", || world.json(&["status"])["nodes"] == json!([]));
}
