//! Each kind of problem: when it appears, what it names, and that it goes with its cause.

use crate::support::web::call;
use crate::support::*;

on_each_database!(
    a_hung_job_that_holds_the_only_slot_stalls_the_ticks,
    a_schedule_that_skips_every_tick_is_stalled,
    a_type_whose_attempts_all_fail_is_retrying_at_once,
    a_per_host_type_is_judged_on_each_host,
);

const WAITS: &str = "echo >> starts; until [ -e go ]; do sleep 0.05; done";
const FAILS_UNTIL_MENDED: &str = "test -e mended";

fn kinds(world: &World) -> Vec<String> {
    world.problems().iter().map(|problem| problem["kind"].as_str().unwrap().to_owned()).collect()
}

fn a_hung_job_that_holds_the_only_slot_stalls_the_ticks(stores: Stores) {
    let config = format!(
        "node.concurrency = 1
         jobs.hung = {{ command = '{WAITS}', warn_after = '1s' }}
         jobs.ticking = {{ schedule = '* * * * * *', command = 'true' }}
         jobs.hasty = {{ schedule = '*/2 * * * * *', command = 'true', start_within = '500ms' }}"
    );
    let world = World::on(stores, &config);
    let (hung, _node) = (world.enqueue("hung", json!(1)), world.start(&[]));
    let holder = format!("the only slot is held by job {hung} (hung)");
    assert_eq!(world.wait_for_problem("stalled", &["ticking has waited", &holder])["type"], "ticking");
    world.wait_for_problem("stalled", &["hasty did not start in time", &holder]);
    assert_eq!(world.wait_for_problem("slow", &[&format!("job {hung}"), "warn_after = 1s"])["type"], "hung");
    let waiting = world.json(&["jobs", "list", "--type", "ticking", "--state", "pending"]);
    assert!(waiting[0]["detail"].as_str().unwrap().contains(&holder), "{waiting}");
    world.write("go", "");
    world.wait_until_well();
    assert_eq!(world.job(&hung)["state"], "succeeded");
}

fn a_schedule_that_skips_every_tick_is_stalled(stores: Stores) {
    let config = format!(
        "defaults.expect_start_within = '2s'
         jobs.hung = {{ schedule = '* * * * * *', command = '{WAITS}', lock_key = 'k', priority = 9 }}
         jobs.hasty = {{ schedule = '* * * * * *', command = 'true', lock_key = 'k', start_within = '500ms' }}
         jobs.shy = {{ schedule = '* * * * * *', command = 'true', lock_key = 'k', on_locked = 'discard' }}"
    );
    let world = World::on(stores, &config);
    let _node = world.start(&[]);
    world.wait_for_problem("stalled", &["hung has skipped every tick", "is still running on"]);
    for name in ["hasty", "shy"] {
        world.wait_for_problem(
            "stalled",
            &[&format!("{name} has skipped every tick"), "lock \"k\" is held by", "(hung)"],
        );
    }
    world.write("go", "");
    world.wait_until_well();
}

#[test]
fn only_a_wait_that_nobody_chose_is_a_stall() {
    let config = format!(
        "node.concurrency = 4
         defaults = {{ expect_start_within = '1s', expect_success_within = '1h' }}
         jobs.holder = {{ command = '{WAITS}', lock_key = 'k' }}
         jobs.behind = {{ command = 'true', lock_key = 'k' }}
         jobs.throttled = {{ command = 'true', rate_limit = '1/1h' }}
         jobs.paused = {{ command = 'true', expect_success_within = '1s' }}
         jobs.later.command = 'true'"
    );
    let world = World::new(&config);
    world.enqueue_all("throttled", [json!(1), json!(2)]);
    world.json(&["pause", "paused"]);
    world.enqueue("paused", json!(1));
    world.json(&["enqueue", "later", "--delay", "1h"]);
    let (holder, _node) = (world.enqueue("holder", json!(1)), world.start(&[]));
    world.wait_for_lines("starts", 1);
    world.enqueue("behind", json!(1));
    world.wait_for_problem(
        "stalled",
        &["behind has waited", &format!("lock \"k\", held by job {holder} (holder)")],
    );
    assert_eq!(kinds(&world), ["stalled"]);
    world.write("go", "");
    world.wait_until_well();
}

#[test]
fn a_backlog_that_holds_every_slot_is_named() {
    let world = World::new(
        "node.concurrency = 2\njobs.bulk.command = 'sleep 0.2'\njobs.mail = { command = 'true', expect_start_within = '1s' }",
    );
    world.enqueue_all("bulk", (0..5000).map(|n| json!(n)));
    let (mail, _node) = (world.enqueue("mail", json!(1)), world.start(&[]));
    world.wait_for_problem("stalled", &["mail has waited", "2 jobs of bulk"]);
    world.json(&["pause", "bulk"]);
    world.ended(&mail);
    world.wait_until_well();
}

fn a_type_whose_attempts_all_fail_is_retrying_at_once(stores: Stores) {
    let world = World::on(stores, &format!("jobs.it.command = '{FAILS_UNTIL_MENDED}'"));
    let _node = world.start(&[]);
    world.enqueue_all("it", (0..20).map(|n| json!(n)));
    assert_eq!(world.wait_for_problem("retrying", &["20 failed attempts", "exit code 1"])["type"], "it");
    world.write("mended", "");
    world.ended(&world.enqueue("it", json!(1)));
    assert_eq!(kinds(&world), [""; 0]);
    std::fs::remove_file(world.path("mended")).unwrap();
    world.enqueue_all("it", (0..10).map(|n| json!(n)));
    world.wait_for_problem("retrying", &["10 failed attempts since its last success"]);
}

fn a_per_host_type_is_judged_on_each_host(stores: Stores) {
    let config = |hosts: &str| {
        format!(
            "[jobs.each]
             schedule = '* * * * * *'
             per_host = true
             hosts = [{hosts}]
             max_attempts = 1
             expect_success_within = '3s'
             on_failure = ['alert']
             command = '[ $CRONCE_NODE = good ] || {FAILS_UNTIL_MENDED}'
             [jobs.alert]
             command = 'cat >> alerts; echo >> alerts'"
        )
    };
    let world = World::on(stores, &config("'a', 'b', 'misspelt'"));
    let nodes =
        [("a", "good"), ("b", "bad")].map(|(host, name)| world.start(&["--host", host, "--name", name]));
    assert_eq!(
        world.wait_for_problem("no_node", &["no live node on misspelt runs each"])["host"],
        "misspelt"
    );
    assert_eq!(world.wait_for_problem("failing", &["each on b failed"])["host"], "b");
    assert_eq!(world.wait_for_problem("overdue", &["overdue on b"])["host"], "b");
    for summary in [") failed on b: exit code 1", "each is overdue on b"] {
        wait_until(summary, || world.lines("alerts").iter().any(|alert| alert.contains(summary)));
    }
    assert!(
        world
            .run(&["jobs", "list", "--state", "failed", "--type", "each"])
            .stdout
            .contains("on b: exit code 1")
    );

    world.write("mended", "");
    world.configure(&config("'a', 'b'"));
    nodes.iter().for_each(|node| node.signal(SIGHUP));
    world.wait_until_well();
}

#[test]
fn hosts_with_their_own_schedules_do_not_disagree() {
    let config = |hour: u8| {
        format!("jobs.each = {{ schedule = '0 {hour} * * *', per_host = true, command = 'echo {hour}' }}")
    };
    let world = World::new(&config(3));
    world.configure_file("b.toml", &world.stores, &config(4));
    let _nodes = [world.start(&["--host", "a"]), world.start(&["--host", "b", "--config", "b.toml"])];
    let status = world.json(&["status"]);
    let shown: Vec<Value> = status["schedules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["host"], it["schedule"]]))
        .collect();
    assert_eq!(
        (shown, &status["problems"]),
        (vec![json!(["a", "0 3 * * *"]), json!(["b", "0 4 * * *"])], &json!([]))
    );
}

#[test]
fn a_removed_type_raises_no_alert_and_leaves_no_problem() {
    let rest = "jobs.alert.command = 'cat >> alerts; echo >> alerts'";
    let watched = |name: &str| {
        format!(
            "jobs.{name} = {{ command = 'false', max_attempts = 1, expect_success_within = '1h', on_failure = ['alert'] }}"
        )
    };
    let world = World::new(&[rest, &watched("old"), &watched("kept")].join("\n"));
    let node = world.start(&[]);
    world.enqueue("old", json!(1));
    world.wait_for_problem("failing", &["old"]);
    world.configure(&[rest, &watched("kept")].join("\n"));
    node.signal(SIGHUP);
    node.wait_for_log("config reloaded");
    assert_eq!(kinds(&world), [""; 0]);

    // Both fall silent at once, so the alert for one shows that the Reaper has judged the other too.
    world.sql("UPDATE @job_types SET quiet_since = 1 WHERE quiet_since IS NOT NULL");
    world.wait_for_lines("alerts", 2);
    world.wait_for_problem("overdue", &["kept"]);
    assert_eq!((kinds(&world).len(), world.jobs("alert").len()), (1, 2));
}

#[test]
fn different_commands_and_a_refused_reload_are_problems() {
    let config =
        |command: &str| format!("jobs.cleanup = {{ schedule = '0 3 * * *', command = '{command}' }}");
    let world = World::new(&config("echo shop"));
    world.configure_file("blog.toml", &world.stores, &config("echo blog"));
    let (_shop, blog) =
        (world.start(&["--name", "shop"]), world.start(&["--name", "blog", "--config", "blog.toml"]));
    world.wait_for_problem("disagreement", &["cleanup", "different commands", "shop", "blog"]);
    assert_eq!(world.json(&["status"])["disagreements"][0]["about"], "action");
    world.configure_file("blog.toml", &world.stores, "jobs.cleanup.comand = 'typo'");
    blog.signal(SIGHUP);
    world.wait_for_problem("node", &["blog cannot reload its config", "comand"]);
    world.configure_file("blog.toml", &world.stores, &config("echo shop"));
    blog.signal(SIGHUP);
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_silent_node_that_holds_a_job_is_a_problem() {
    let world = World::on(
        Stores::shared(Some("POSTGRES"), false),
        &format!("jobs.it = {{ command = '{WAITS}', lease = '1h' }}"),
    );
    let frozen = world.start(&["--name", "frozen", "--host", "far"]);
    world.enqueue("it", json!(1));
    world.wait_for_lines("starts", 1);
    let _other = world.start(&[]);
    frozen.signal(SIGSTOP);
    assert_eq!(world.wait_for_problem("node", &["frozen has been silent", "1 job"])["host"], "far");
    frozen.signal(SIGCONT);
    world.wait_until_well();
}

#[test]
fn metrics_count_each_types_attempts_and_name_its_problems() {
    let many: String = (0..200).map(|n| format!("jobs.many{n}.command = 'true'\n")).collect();
    let world = World::new(&format!(
        "jobs.bad = {{ command = 'false', max_attempts = 1 }}\njobs.good.command = 'sleep 0.3'\n{many}jobs.unlabelled.command = 'true'"
    ));
    let (_node, at) = world.serve();
    let good =
        ["bad", "unlabelled", "good"].map(|name| world.ended(&world.enqueue(name, json!(1))))[2].clone();
    let metrics = call(&at, "GET /metrics", &[], "").body;
    let value = |series: &str| -> f64 {
        let line = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("there is no {series}")).parse().unwrap()
    };
    for (series, expected) in [
        (r#"cronce_attempts_total{outcome="failed",type="bad"}"#, 1.0),
        (r#"cronce_attempts_total{outcome="failed",type="good"}"#, 0.0),
        (r#"cronce_attempts_total{outcome="succeeded",type="(other)"}"#, 1.0),
        (r#"cronce_run_seconds_bucket{type="good",le="0.25"}"#, 0.0),
        (r#"cronce_run_seconds_bucket{type="good",le="300"}"#, 1.0),
        (r#"cronce_wait_seconds_bucket{type="good",le="300"}"#, 1.0),
        (r#"cronce_problems{kind="failing",type="bad"}"#, 1.0),
        (r#"cronce_problems{kind="stalled",type=""}"#, 0.0),
        (r#"cronce_last_success_timestamp_seconds{type="bad"}"#, 0.0),
    ] {
        assert_eq!(value(series), expected, "{series}");
    }
    let last_success = value(r#"cronce_last_success_timestamp_seconds{type="good"}"#) as i64;
    assert!((seconds(&good["finished_at"])..=now_ms() / 1000).contains(&last_success));
    assert!(!metrics.contains("unlabelled") && !metrics.contains("cronce_redis_up"));
}
