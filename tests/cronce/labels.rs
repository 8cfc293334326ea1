//! Labels, keys that only some jobs have, and the report on one type.

use crate::support::web::call;
use crate::support::*;

on_each_database!(
    a_label_comes_from_the_producer_or_the_type,
    a_types_counts_are_true_before_any_node_has_seen_its_jobs
);

fn a_label_comes_from_the_producer_or_the_type(stores: Stores) {
    let world = World::on(stores, "jobs.it = { command = 'true', label = 'order {id}' }");
    let (_node, address) = world.serve();
    let post = |job: Value| call(&address, "POST /v1/jobs", &[], &job.to_string());
    assert_eq!(post(json!({"type": "it", "payload": {"id": "7\n\u{0}"}})).status(), 201);
    assert_eq!(post(json!({"type": "it", "label": "größe 😀"})).status(), 201);
    assert_eq!(post(json!({"type": "it", "payload": {"id": "é".repeat(5000)}})).status(), 201);
    assert!(post(json!({"type": "it", "label": "x".repeat(1025)})).body.contains("limit of 1 KiB"));
    assert!(post(json!({"type": "it"})).body.contains("no field `id`, which label needs"));
    world.sql(
        "INSERT INTO @jobs (type, payload, label) VALUES ('it', '1', 'by SQL'), ('it', '{\"id\": 8}', NULL)",
    );
    world.sql(&format!("INSERT INTO @jobs (type, label) VALUES ('it', '{}')", "x".repeat(1025)));
    wait_until("all have ended", || world.jobs("it").iter().all(|job| !job["finished_at"].is_null()));
    let jobs = world.jobs("it");
    assert_eq!(post(json!({"type": "it", "label": "<b>"})).status(), 201);
    for page in ["GET /jobs", "GET /jobs/7"] {
        assert!(call(&address, page, &[], "").body.contains("&lt;b&gt;"), "{page}");
    }
    let labels: Vec<&str> = jobs[..5].iter().map(|job| job["label"].as_str().unwrap()).collect();
    assert_eq!(
        labels,
        [r"order 7\n\0", "größe 😀", &format!("order {}", "é".repeat(509)), "by SQL", "order 8"]
    );
    assert_eq!(
        (&jobs[5]["reason"], &jobs[5]["detail"]),
        (&json!("invalid"), &json!("the label is past the limit of 1 KiB"))
    );
}

fn a_types_counts_are_true_before_any_node_has_seen_its_jobs(stores: Stores) {
    let world =
        World::on(stores, "jobs.it = { command = 'true', hosts = ['far'] }\njobs.other.command = 'true'");
    world.enqueue("other", json!(1));
    world.json(&["enqueue", "it", "--at", "2020-01-01T00:00:00Z"]);
    world.json(&["enqueue", "it", "--delay", "1h"]);
    world.json(&["enqueue", "it", "--delay", "1ms"]);
    world.sql("INSERT INTO @jobs (type, run_at) VALUES ('it', NULL), ('it', 1700000000), ('it', 4000000000)");
    let counts =
        |report: Value| ["due", "delayed", "running", "oldest_due_at"].map(|field| report[field].clone());
    let expected = [json!(4), json!(2), json!(0), json!("2020-01-01T00:00:00Z")];
    assert_eq!(counts(world.json(&["types", "it"])), expected);
    let (_node, address) = world.serve();
    wait_until("the rows are admitted", || world.number("SELECT COUNT(*) FROM @jobs WHERE stage = 0") == 0);
    let report = call(&address, "GET /v1/types/it", &[], "").json();
    assert!(report["oldest_wait"].as_f64().unwrap() > 1e8);
    assert_eq!(counts(report), expected);
    assert_eq!(call(&address, "GET /v1/types/itt", &[], "").status(), 404);
    assert_eq!(call(&address, "GET /v1/types/%00", &[], "").status(), 404);
}

#[test]
fn a_definition_has_the_keys_in_force_and_no_secret() {
    let world = World::new(
        "workers.app = { command = ['run'], env.KEY = 'hunter22' }
         jobs.a = { worker = 'app', lock_key = '{k?}', rate_limit = '10/1m' }
         jobs.b = { command = 'true', env.KEY = 'hunter22', stdin = 'hunter22', schedule = '@daily', payload = 'hunter22' }
         [jobs.c]
         url = 'https://u:hunter22@example.com/hunter22?hunter22'
         headers.X-Key = 'hunter22'
         proxy = 'http://u:hunter22@127.0.0.1:1'",
    );
    world.json(&["migrate"]);
    let types = world.json(&["types"]);
    assert!(
        !types.to_string().contains("hunter22") && !world.run(&["types", "c"]).stdout.contains("hunter22")
    );
    let [a, b, c] = [0, 1, 2].map(|index| &types[index]["definition"]);
    assert_eq!(
        [&a["lock_key"], &a["rate_limit"], &a["worker"]["processes"]],
        [&json!("{k?}"), &json!("10/1m"), &json!(4)]
    );
    assert_eq!(
        [&b["schedule"], &b["env"], &c["url"]],
        [&json!("@daily"), &json!(["KEY"]), &json!("https://example.com")]
    );
    assert_eq!(world.run(&["types", "d"]).code, 2);
}

#[test]
fn only_the_jobs_that_have_an_optional_key_wait_for_it_or_are_unique() {
    let waits = "echo $CRONCE_JOB_ID >> starts; until [ -e go ]; do sleep 0.05; done";
    let world = World::new(&format!(
        "jobs.it = {{ command = '{waits}', lock_key = '{{lock?}}', unique_key = '{{once?}}' }}"
    ));
    let payloads = [
        json!({"lock": 1}),
        json!({"lock": 1}),
        json!({"once": 1}),
        json!({"once": 1}),
        json!({"lock": null}),
        json!(null),
    ];
    assert_eq!(payloads.map(|payload| world.enqueue("it", payload)), ["1", "2", "3", "3", "4", "5"]);
    let _node = world.start(&[]);
    world.wait_for_lines("starts", 4);
    wait_until("the second job is parked", || world.job("2")["reason"] == "locked");
    assert_eq!(world.json(&["types", "it"])["running"], 4);
    world.write("go", "");
    assert_eq!(world.ended("2")["attempts"], 1);
}
