//! Clocks that are set, and hosts whose zone files differ.

use crate::support::server::Server;
use crate::support::*;
use std::collections::HashSet;

const TICKS: &str =
    "jobs.it = { schedule = '* * * * * *', command = 'echo $CRONCE_TICK >> ticks', overlap = 'allow' }";

fn wait_for_more_ticks(world: &World) {
    world.wait_for_lines("ticks", world.lines("ticks").len() + 3);
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_clock_that_ran_ahead_and_was_corrected_is_a_problem_until_a_rewind() {
    let server = Server::start("postgres");
    server.restart_with_own_clock();
    let world = World::on(Stores { database: Some(server.url.clone()), redis: None }, TICKS);
    let _node = world.start(&[]);
    wait_for_more_ticks(&world);
    assert_eq!(world.json(&["rewind"])["schedules"], json!([]));
    server.set_clock("+1d");
    let is_tomorrow = |time: &Value| seconds(time) > now_ms() / 1000 + 80_000;
    wait_until("tomorrow's ticks run", || world.lines("ticks").iter().any(|tick| is_tomorrow(&json!(tick))));
    server.set_clock("+0");

    let problem =
        world.wait_for_problem("node", &["was set back", "it will not tick until", "cronce rewind"]);
    assert_eq!(problem["type"], "it");
    assert!(is_tomorrow(&world.json(&["status"])["schedules"][0]["next_tick"]));
    assert_eq!(world.json(&["rewind", "--dry-run"])["schedules"][0]["name"], "it");
    world.wait_for_problem("node", &["was set back"]);

    assert!(world.run(&["rewind"]).stdout.starts_with("Rewound 1 schedule"));
    wait_for_more_ticks(&world);
    world.wait_until_well();
    let ticks = world.lines("ticks");
    assert_eq!(ticks.iter().collect::<HashSet<_>>().len(), ticks.len(), "a tick was repeated");
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_rewind_also_moves_the_cursor_in_redis_where_hosts_share_only_that() {
    let world = World::on(Stores::shared(None, true), TICKS);
    let mut node = world.start(&[]);
    wait_for_more_ticks(&world);
    node.drain();
    // This is what a Redis whose clock was an hour ahead leaves behind.
    let (url, key) = (world.stores.redis.as_ref().unwrap(), format!("{}:cursor:it", world.prefix));
    server::redis(url, &["HINCRBY", &key, "until", "3600000"]);
    world.sql("UPDATE @job_schedules SET handled_until = handled_until + 3600000");
    let _node = world.start(&[]);
    world.wait_for_problem("node", &["the clock of Redis was set back"]);
    world.json(&["rewind"]);
    wait_for_more_ticks(&world);
    world.wait_until_well();
}

#[test]
fn a_hosts_own_zone_files_are_never_used() {
    let world = World::new("");
    // A zone file with no transitions and one offset, of an hour.
    let counts = [0u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let wrong_zone = [&b"TZif"[..], &[0; 16], &counts, &3600i32.to_be_bytes(), &[0, 0], b"ODD\0"].concat();
    std::fs::create_dir_all(world.path("zones/Asia")).unwrap();
    world.write("zones/Asia/Kolkata", wrong_zone);
    for zone in ["Asia/Kolkata", "Asia/Calcutta"] {
        let args = [
            "next",
            "0 9 * * *",
            "--timezone",
            zone,
            "--after",
            "2030-01-01T00:00:00Z",
            "--count",
            "1",
            "--json",
        ];
        let ran = world.command(&args).env("TZDIR", world.path("zones")).output().unwrap();
        assert!(String::from_utf8_lossy(&ran.stdout).contains("2030-01-01T03:30:00Z"), "{ran:?}");
    }
}
