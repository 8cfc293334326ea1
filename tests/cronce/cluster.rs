//! Several nodes on one store.

use crate::support::{server::redis, web::Sink, *};
use std::collections::{BTreeSet, HashSet};

on_every_setup!(three_nodes_run_each_tick_and_each_job_once, a_job_is_cancelled_and_followed_from_elsewhere);

fn three_nodes_run_each_tick_and_each_job_once(stores: Stores) {
    let sink = Sink::new(|_| Some("200 OK"));
    let world = World::on(
        stores,
        &format!(
            "jobs.work.url = '{}'
             jobs.second = {{ schedule = '* * * * * *', catch_up = 'all', command = 'echo $CRONCE_TICK >> ticks' }}",
            sink.url
        ),
    );
    let mut nodes = [0, 1, 2].map(|_| world.spawn(&mut world.command(&["run"])));
    nodes.iter().for_each(|node| drop(node.wait_for_log("node ready")));
    world.write("payloads", (0..10_000).map(|n| format!("{n}\n")).collect::<String>());
    assert_eq!(
        world.json(&["enqueue", "work", "--lines", "payloads"]),
        json!({"created": 10_000, "duplicates": 0})
    );
    wait_until("every job has run", || sink.count() >= 10_000);
    world.wait_for_lines("ticks", 3);
    nodes.iter_mut().for_each(Process::drain);

    assert_eq!(
        (sink.count(), sink.requests().into_iter().map(|it| it.body).collect::<HashSet<_>>().len()),
        (10_000, 10_000)
    );
    let status = world.json(&["status"]);
    assert_eq!((&status["types"][1]["counts"]["succeeded"], &status["nodes"]), (&json!(10_000), &json!([])));
    let ticks: Vec<i64> = world.lines("ticks").iter().map(|tick| seconds(&json!(tick))).collect();
    assert!(ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
}

fn a_job_is_cancelled_and_followed_from_elsewhere(stores: Stores) {
    let world = World::on(
        stores,
        "jobs.long.command = 'echo begun; trap \"echo bye; exit 0\" TERM; sleep 600 & wait'",
    );
    let _node = world.start(&[]);
    let id = world.enqueue("long", json!(null));
    let mut follower = world.spawn(&mut world.command(&["jobs", "logs", &id, "--follow"]));
    wait_until("live output shows", || follower.output() == "begun\n");
    assert_eq!(world.json(&["jobs", "cancel", &id])["cancelled"], 1);
    assert_eq!((follower.exit_code(), follower.output()), (Some(0), "begun\nbye\n".to_owned()));
    let job = world.job(&id);
    assert_eq!((&job["state"], &job["history"][0]["outcome"]), (&json!("cancelled"), &json!("cancelled")));
}

#[test]
fn hosts_queues_and_per_host_decide_where_jobs_run() {
    let world = World::new(
        "jobs.pinned = { hosts = ['b'], command = 'echo $CRONCE_NODE >> pinned' }
         jobs.mail = { queue = 'mail', command = 'echo $CRONCE_NODE >> mail' }
         jobs.sweep = { schedule = '* * * * * *', per_host = true, command = 'echo $CRONCE_TICK >> sweep-$CRONCE_NODE' }",
    );
    let _a = world.start(&["--host", "a", "--name", "a", "--queues", "default"]);
    let ids = [world.enqueue("pinned", json!(1)), world.enqueue("mail", json!(1))];
    assert!(ids.iter().all(|id| world.job(id)["reason"] == "no_node"));
    let _b = world.start(&["--host", "b", "--name", "b"]);
    assert_eq!([world.wait_for_lines("pinned", 1), world.wait_for_lines("mail", 1)], [["b"], ["b"]]);
    wait_until("both hosts have run one tick", || {
        world.lines("sweep-b").iter().any(|tick| world.lines("sweep-a").contains(tick))
    });
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn hosts_that_share_only_redis_share_ticks_locks_and_alerts() {
    let stores = Stores::shared(None, true);
    let config = "
        jobs.second = { schedule = '* * * * * *', command = 'echo $CRONCE_TICK >> ticks' }
        jobs.keyed = { lock_key = 'k', command = 'echo $CRONCE_FENCE >> fences' }
        jobs.never = { command = 'true', expect_success_within = '3s', on_failure = ['alert'] }
        jobs.alert.command = 'echo alert >> alerts'";
    let world = World::on(stores.clone(), config);
    world.configure_file(
        "b.toml",
        &Stores { database: Some("sqlite://b.db".into()), ..stores.clone() },
        config,
    );
    assert!(world.run(&["check"]).stderr.contains("only as durable as that Redis"));
    let mut nodes = [world.start(&["--host", "a"]), world.start(&["--host", "b", "--config", "b.toml"])];

    let (url, key) = (stores.redis.unwrap(), format!("{}:lock:k", world.prefix));
    redis(&url, &["SET", &key, "application", "NX", "PX", "600000"]);
    let id = world.enqueue("keyed", json!(1));
    world.json(&["enqueue", "keyed", "--config", "b.toml"]);
    wait_until("the job waits for the key", || world.job(&id)["reason"] == "locked");
    assert!(world.lines("fences").is_empty());
    redis(&url, &["DEL", &key]);
    let fences: Vec<u64> =
        world.wait_for_lines("fences", 2).iter().map(|fence| fence.parse().unwrap()).collect();
    assert!(fences[0] < fences[1] && world.ended(&id)["attempts"] == 1);

    world.wait_for_lines("alerts", 1);
    world.wait_for_lines("ticks", world.lines("ticks").len() + 3);
    world.json(&["pause", "second"]);
    let paused_from = jiff::Timestamp::now().as_second() + 2;
    wait_until("the other host has accounted for three more ticks", || {
        let jobs = world.json(&["jobs", "list", "--config", "b.toml", "--type", "second"]);
        let later: Vec<&Value> =
            jobs.as_array().unwrap().iter().filter(|job| seconds(&job["tick"]) >= paused_from).collect();
        assert!(
            later.iter().all(|job| job["reason"] != "elsewhere"),
            "a host that had paused the type won a tick"
        );
        later.len() >= 3
    });
    nodes.iter_mut().for_each(Process::drain);
    let ticks = world.lines("ticks");
    assert_eq!((ticks.iter().collect::<BTreeSet<_>>().len(), world.lines("alerts").len()), (ticks.len(), 1));
    let records =
        ["config.toml", "b.toml"].map(|config| world.json(&["jobs", "list", "--config", config]).to_string());
    assert!(records.concat().contains("\"reason\":\"elsewhere\""));
}
