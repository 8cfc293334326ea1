//! `trigger` and `backfill`.

use crate::support::web::call;
use crate::support::*;

const CONFIG: &str = r#"
    [jobs.each]
    schedule = '0 0 1 1 *'
    per_host = true
    payload = { n = 1 }
    unique_key = '{n}'
    jitter = '1h'
    delay = '1h'
    max_attempts = 1
    command = 'cat; [ ! -e "fail-on-$CRONCE_NODE" ]'
    [jobs.hourly]
    schedule = '@hourly'
    timezone = 'Asia/Tokyo'
    enabled = false
    unique_key = 'one'
    on_duplicate = 'replace'
    start_within = '1s'
    max_attempts = 1
    command = 'echo "$CRONCE_TICK" >> ticks; [ "$CRONCE_TICK" != 2026-01-01T01:00:00Z ]'
    [jobs.plain]
    command = 'true'"#;

#[test]
fn a_trigger_runs_at_once_on_every_host_and_waits_for_all() {
    let world = World::new(CONFIG);
    assert!(world.run(&["check"]).stdout.contains("`jitter` delays each start by up to 1h"));
    let refused = world.run(&["trigger", "each"]);
    assert!(refused.code == 1 && refused.stderr.contains("no node has run it yet"), "{refused:?}");
    let _nodes = ["a", "b"].map(|host| world.start(&["--host", host, "--name", host]));
    let ended = world.json(&["trigger", "each", "--wait"]);
    assert_eq!(ended["jobs"].as_array().unwrap().len(), 2);
    for (job, host) in ended["jobs"].as_array().unwrap().iter().zip(["a", "b"]) {
        assert_eq!(
            [&job["host"], &job["history"][0]["node"], &job["history"][0]["output"]],
            [host, host, r#"{"n":1}"#]
        );
    }
    world.write("fail-on-b", "");
    let failed = world.run(&["trigger", "each", "--wait"]);
    assert!(
        failed.code == 1 && failed.stdout == r#"{"n":1}{"n":1}"# && failed.stderr.contains("failed on b"),
        "{failed:?}"
    );

    let (_node, at) = world.serve();
    let statuses = ["hourly", "plain", "other"]
        .map(|name| call(&at, &format!("POST /v1/types/{name}/trigger"), &[], "").status());
    assert_eq!(statuses, [201, 400, 404]);
}

#[test]
fn a_trigger_says_when_it_has_replaced_a_job() {
    let world = World::new(CONFIG);
    let id = &world.json(&["enqueue", "hourly", "--delay", "1h"])["id"];
    let answer = world.json(&["trigger", "hourly"]);
    assert_eq!(answer["jobs"], json!([{"id": id, "created": false, "replaced": true, "host": null}]));
}

#[test]
fn a_backfill_makes_the_ticks_that_have_not_succeeded() {
    let world = World::new(CONFIG);
    let span = ["backfill", "hourly", "--from", "2026-01-01 09:00", "--to", "2026-01-01T02:00:00Z"];
    let ticks = json!(["2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z", "2026-01-01T02:00:00Z"]);
    let planned = world.json(&[&span[..], &["--dry-run"]].concat());
    assert_eq!((&planned["ticks"], world.jobs("hourly").len()), (&ticks, 0));
    assert_eq!([&world.json(&span)["count"], &world.json(&span)["covered"]], [3, 3]);
    world.run(&["tick"]);
    assert_eq!(json!(world.lines("ticks")), ticks);

    let (_node, at) = world.serve();
    let again = call(
        &at,
        "POST /v1/types/hourly/backfill",
        &[],
        &json!({"from": span[3], "to": span[5]}).to_string(),
    )
    .json();
    assert_eq!(again["ticks"], json!([ticks[1]]));
    let future = world.json(&["backfill", "hourly", "--from", "2999-01-01", "--to", "2999-02-01"]);
    assert_eq!([&future["count"], &future["covered"]], [0, 0]);
    for (from, to, cause) in
        [("2026-01-02", "2026-01-01", "is before"), ("2000-01-01", "2026-01-01", "limit of 100,000")]
    {
        let refused = world.run(&["backfill", "hourly", "--from", from, "--to", to]);
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{refused:?}");
    }
}
