//! What the nodes do and say about jobs that wait for an earlier job, or for their turn.

use crate::support::*;

on_each_database!(a_fair_type_keeps_going_under_its_limits);

#[test]
fn a_line_that_stands_still_is_a_problem_until_it_moves() {
    let world = World::new(
        r#"jobs.it = { command = '[ -e mended ]', lock_key = 'k', ordered = true, backoff = '1h', expect_start_within = '1s' }"#,
    );
    world.enqueue_all("it", [json!(1), json!(2)]);
    let _node = world.start(&[]);
    world.wait_for_problem("stalled", &["job 2 waits for the end of job 1"]);
    assert_eq!(world.json(&["status"])["types"][0]["due"], 1);
    world.write("mended", "");
    world.json(&["jobs", "retry", "1", "--now"]);
    assert_eq!(world.ended("2")["state"], "succeeded");
    world.wait_until_well();
}

#[test]
fn a_fair_type_at_its_limit_says_what_it_waits_for() {
    let world = World::new(
        r#"[jobs.it]
           command = 'until [ -e done ]; do sleep 0.05; done'
           fair_key = '{t}'
           max_running = 1
           expect_start_within = '1s'"#,
    );
    world.enqueue_all("it", [json!({"t": 1}), json!({"t": 1})]);
    let _node = world.start(&[]);
    world.wait_for_problem("stalled", &["job 2 waits for room under the limit of it"]);
    world.write("done", "");
    world.ended("2");
    world.wait_until_well();
}

fn a_fair_type_keeps_going_under_its_limits(stores: Stores) {
    let world = World::on(
        stores,
        r#"[jobs.it]
           command = """flock -n lock -c 'echo "$(cat)" >> starts' || echo overlap >> starts"""
           fair_key = '{t}'
           max_running = 1
           rate_limit = '10/300ms'"#,
    );
    world.enqueue_all("it", (0..36).map(|number| json!({"t": number / 12})));
    let _node = world.start(&[]);
    let starts = world.wait_for_lines("starts", 36);
    assert!(starts.chunks(3).all(|round| round == &starts[..3]) && starts[0] != starts[1], "{starts:?}");
}
