//! Schedules that are made at run time, over HTTP and on the command line.

use crate::support::web::{Sink, call};
use crate::support::*;

on_each_database!(instances_that_boot_together_neither_double_nor_lose_a_tick);

const CONFIG: &str = r#"
    [jobs.report]
    runtime_schedules = true
    timezone = 'Europe/Berlin'
    catch_up = 'all'
    label = '{tenant}'
    expect_start_within = '1s'
    command = 'echo "$CRONCE_SCHEDULE_KEY $CRONCE_TICK" >> ticks'
    [jobs.plain]
    command = 'true'"#;
const EVERY_SECOND: &str = r#"{"schedule": "* * * * * *", "payload": {"tenant": 1}}"#;

fn instances_that_boot_together_neither_double_nor_lose_a_tick(stores: Stores) {
    let world = World::on(stores, CONFIG);
    let nodes = [world.serve(), world.serve()];
    let keys = ["a", "b", "c"];
    let boot = |at: &str| {
        let mut made = 0;
        wait_until("each key has ticked four times", || {
            for key in keys {
                let status = call(at, &format!("PUT /v1/schedules/report/{key}"), &[], EVERY_SECOND).status();
                assert!(matches!(status, 200 | 201));
                made += usize::from(status == 201);
            }
            keys.iter()
                .all(|key| world.lines("ticks").iter().filter(|line| line.starts_with(key)).count() >= 4)
        });
        made
    };
    let made: usize = std::thread::scope(|scope| {
        let instances: Vec<_> =
            (0..6).map(|number| &nodes[number % 2].1).map(|at| scope.spawn(|| boot(at))).collect();
        instances.into_iter().map(|instance| instance.join().unwrap()).sum()
    });
    assert_eq!(made, keys.len());
    for key in keys {
        let own = world
            .lines("ticks")
            .into_iter()
            .filter_map(|line| Some(seconds(&json!(line.strip_prefix(key)?.trim()))));
        let ticks: Vec<i64> = own.collect();
        assert!(ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
    }
    let status = world.json(&["status"]);
    assert_eq!(status["schedules"], json!([]));
    assert!(!call(&nodes[0].1, "GET /metrics", &[], "").body.contains("report/"));
}

#[test]
fn the_routes_make_show_pause_page_and_delete() {
    let world = World::new(CONFIG);
    let (_node, at) = world.serve();
    let send = |line: &str, body: &str| call(&at, line, &[], body);
    let daily = r#"{"schedule": "0  9 * * MON", "payload": {"tenant": 1}, "starts_at": "2099-01-01", "ends_at": "2099-01-12 09:00"}"#;
    let made = send("PUT /v1/schedules/report/a%2F%C3%B6", daily);
    let expected = json!({
        "type": "report", "key": "a/ö", "schedule": "0 9 * * mon", "timezone": "Europe/Berlin",
        "description": "At 09:00, on Monday", "payload": {"tenant": 1}, "paused": false, "warnings": [],
        "starts_at": "2098-12-31T23:00:00Z", "ends_at": "2099-01-12T08:00:00Z",
        "next_ticks": ["2099-01-05T08:00:00Z", "2099-01-12T08:00:00Z"],
    });
    assert_eq!((made.status(), made.json()), (201, expected.clone()));
    assert_eq!(world.json(&["schedules", "show", "report", "a/ö"]), expected);
    assert_eq!(send("POST /v1/schedules/report/a%2F%C3%B6/pause", "").json()["paused"], true);
    assert_eq!(
        send("PUT /v1/schedules/report/a%2F%C3%B6", &daily.replace("MON", "tue")).json()["paused"],
        true
    );
    assert_eq!(world.json(&["schedules", "resume", "report", "a/ö"])["paused"], false);

    world.json(&["schedules", "set", "report", "b", "@yearly", "--payload", r#"{"tenant": 2}"#]);
    let keys = |query: &str| {
        Vec::from_iter(
            send(&format!("GET /v1/schedules?{query}"), "")
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["key"].clone()),
        )
    };
    assert_eq!(
        [keys("type=report&limit=1"), keys("type=report&after=a%2F%C3%B6"), keys("after=report/b")].concat(),
        ["a/ö", "b"]
    );
    let listed = world.run(&["schedules", "list", "--limit", "1"]);
    assert!(
        listed.stdout.contains("0 9 * * tue") && listed.stderr.contains("--after \"report/a/ö\""),
        "{listed:?}"
    );
    assert_eq!([200, 404].map(|_| send("DELETE /v1/schedules/report/b", "").status()), [200, 404]);
    assert_eq!(world.run(&["schedules", "show", "report", "b"]).code, 1);
}

#[test]
fn a_bad_request_is_refused_with_its_cause_and_changes_nothing() {
    let world = World::new(CONFIG);
    let (_node, at) = world.serve();
    let good = json!({"schedule": "@yearly", "payload": {"tenant": 1}});
    let stored = call(&at, "PUT /v1/schedules/report/a", &[], &good.to_string()).json();
    let long = "x".repeat(1025);
    for (path, field, value, status, cause) in [
        ("report/a", "timezone", json!("Tokyo"), 400, "did you mean `Asia/Tokyo`"),
        ("report/a", "schedule", json!("0 25 * * *"), 400, "hour field"),
        ("report/a", "schedule", json!("0 0 30 2 *"), 400, "never fires"),
        ("report/a", "schedule", json!(long), 400, "1 KiB"),
        ("report/a", "payload", json!({}), 400, "no field `tenant`"),
        ("report/a", "ends_at", json!("soon"), 400, "ends_at: "),
        ("report/a", "cron", json!("@daily"), 400, "unknown field `cron`"),
        ("report/a%0Ab", "timezone", json!("UTC"), 400, "control characters"),
        (&format!("report/{long}"), "timezone", json!("UTC"), 400, "1 KiB"),
        ("plain/a", "timezone", json!("UTC"), 400, "runtime_schedules = true"),
        ("reprot/a", "timezone", json!("UTC"), 404, "did you mean `report`"),
    ] {
        let mut body = good.clone();
        body[field] = value;
        let answer = call(&at, &format!("PUT /v1/schedules/{path}"), &[], &body.to_string());
        assert!(answer.status() == status && answer.body.contains(cause), "{field}: {answer:?}");
    }
    assert_eq!(call(&at, "GET /v1/schedules", &[], "").json(), json!([stored]));
}

#[test]
fn tick_fires_them_and_requests_and_workers_get_the_key() {
    let sink = Sink::new(|_| Some("200 OK"));
    let world = World::new(&format!(
        r#"jobs.hook = {{ runtime_schedules = true, url = '{}' }}
           jobs.warm = {{ runtime_schedules = true, worker = 'w' }}
           workers.w.command = """while echo '{{"ready": true}}' && read -r job; do
               echo "$job" >> lines; echo '{{"done": true}}'; done < "$CRONCE_JOBS" > "$CRONCE_REPLY" """"#,
        sink.url
    ));
    for name in ["hook", "warm"] {
        world.json(&["schedules", "set", name, "müller & co", "@daily"]);
    }
    world.sql("UPDATE @cronce_schedules SET due_at = 1, handled_until = handled_until - 86400000");
    assert_eq!(world.run(&["tick"]).code, 0);
    assert_eq!(sink.requests()[0].headers["cronce-schedule-key"], "müller & co");
    assert!(world.lines("lines")[0].contains(r#""schedule_key":"müller & co""#));
    assert_eq!(world.json(&["jobs", "list", "--key", "müller & co"])[0]["schedule_key"], "müller & co");
}

#[test]
fn a_schedule_that_gets_no_ticks_is_a_problem_until_it_is_mended() {
    let world = World::new(CONFIG);
    let set = || world.json(&["schedules", "set", "report", "a", "@yearly", "--payload", r#"{"tenant": 1}"#]);
    set();
    world.write(
        "other.toml",
        std::fs::read_to_string(world.path("config.toml")).unwrap().replace("jobs.report", "jobs.other"),
    );
    let _other = world.start(&["--config", "other.toml"]);
    world.wait_for_problem("no_node", &["no live node runs report"]);
    let _node = world.start(&[]);
    world.wait_until_well();

    world.sql("UPDATE @cronce_schedules SET due_at = 1, zone = 'Mars/Olympus'");
    world.wait_for_problem("node", &["schedule \"a\" of report", "Mars/Olympus"]);
    set();
    world.wait_until_well();

    world.sql("UPDATE @cronce_schedules SET handled_until = 4000000000000, due_at = 4100000000000");
    world.wait_for_problem("node", &["was set back", "schedule \"a\" of report"]);
    assert_eq!(world.json(&["rewind"])["runtime_schedules"], 1);
    world.wait_until_well();
}
