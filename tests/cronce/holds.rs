//! Holds, which keep a type's other jobs from starting after one was told to wait.

use crate::support::web::Sink;
use crate::support::*;

on_each_database!(
    a_hold_stops_its_type_on_every_node_until_it_is_resumed,
    a_hold_with_a_limit_key_stops_only_that_key
);

fn shop() -> Sink {
    Sink::new(|request| {
        Some(if request.body.contains("busy") { "429 Slow Down\r\nretry-after: 99999" } else { "200 OK" })
    })
}

fn a_hold_stops_its_type_on_every_node_until_it_is_resumed(stores: Stores) {
    let sink = shop();
    let config = format!(
        "jobs.it = {{ url = '{0}', hold_on = [429], no_retry_on = [429], max_attempts = 1, lock_key = '{{lock?}}', expect_start_within = '1ms' }}
         jobs.other = {{ url = '{0}', lock_key = '{{lock?}}' }}",
        sink.url
    );
    let world = World::on(stores, &config);
    let _nodes = [world.start(&[]), world.start(&[])];
    let refused = world.enqueue("it", json!("busy"));
    let job = wait_for("it snoozes", || Some(world.job(&refused)).filter(|job| job["reason"] == "snoozed"));
    assert_eq!(job["history"][0]["http_status"], 429);
    let (hold, finished) =
        (world.json(&["status"])["holds"][0].take(), seconds(&job["history"][0]["finished_at"]));
    assert_eq!(
        (&hold["type"], &hold["key"], seconds(&hold["until"]) - finished),
        (&json!("it"), &Value::Null, 3600)
    );

    let waiting = [json!({}), json!({"lock": "k"})].map(|payload| world.enqueue("it", payload));
    // A job that is on hold does not keep its lock key from other types.
    assert_eq!(world.ended(&world.enqueue("other", json!({"lock": "k"})))["state"], "succeeded");
    for id in &waiting {
        assert_eq!((&world.job(id)["reason"], &world.job(id)["attempts"]), (&json!("held"), &json!(0)));
    }
    assert_eq!(world.problems(), [] as [Value; 0]);
    assert!(world.run(&["status"]).stdout.contains("ON HOLD"));

    assert_eq!(world.json(&["resume", "it"])["changed"], true);
    assert_eq!(waiting.map(|id| world.ended(&id)["state"].clone()), ["succeeded", "succeeded"]);
    assert_eq!(world.json(&["status"])["holds"], json!([]));
}

fn a_hold_with_a_limit_key_stops_only_that_key(stores: Stores) {
    let sink = shop();
    let world = World::on(
        stores,
        &format!("jobs.it = {{ url = '{}', hold_on = [429], limit_key = '{{shop}}' }}", sink.url),
    );
    let _node = world.start(&[]);
    let refused = world.enqueue("it", json!({"shop": "a/1", "is": "busy"}));
    wait_until("it snoozes", || world.job(&refused)["reason"] == "snoozed");
    assert_eq!(world.json(&["status"])["holds"][0]["key"], "a/1");
    world.enqueue_all("it", (0..700).map(|_| json!({"shop": "a/1"})));
    assert_eq!(world.ended(&world.enqueue("it", json!({"shop": "b"})))["state"], "succeeded");
    assert_eq!(sink.count(), 2);
    world.json(&["resume", "it"]);
    wait_until("the others have run", || sink.count() == 702);
}

#[test]
fn a_hold_ends_by_itself_after_backoff_max_at_most() {
    let script = r#"[ "$CRONCE_JOB_ID" != 1 ] || echo '{"snooze": "1h", "hold": true}' > "$CRONCE_REPLY""#;
    for gate in ["", "max_running = 9"] {
        let world = World::new(&format!(
            "node.concurrency = 1\n[jobs.it]\ncommand = 'sh script'\nbackoff_max = '1s'\n{gate}"
        ));
        world.write("script", script);
        world.enqueue_all("it", [json!(1), json!(2)]);
        let _node = world.start(&[]);
        let (second, first) = (world.ended("2"), world.job("1"));
        let at = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert!(at(&second["history"][0]["started_at"]) >= at(&first["history"][0]["finished_at"]) + 1000);
        assert_eq!(first["reason"], "snoozed");
    }
}

#[test]
fn an_exit_code_in_hold_on_waits_for_the_backoff() {
    let world = World::new("jobs.it = { command = 'exit 75', hold_on = [75], backoff = '1000s' }");
    world.enqueue("it", json!(1));
    assert_eq!(world.run(&["tick"]).code, 0);
    let job = world.job("1");
    let wait = seconds(&job["run_at"]) - seconds(&job["history"][0]["finished_at"]);
    assert!(job["reason"] == "snoozed" && (1799..=2201).contains(&wait), "{job}");
}
