//! Retrying and cancelling by filter, over HTTP and on the command line.

use crate::support::web::call;
use crate::support::*;

const CONFIG: &str = r#"
    [jobs.it]
    lock_key = '{order}'
    backoff = '1h'
    no_retry_on = [2]
    command = 'exit "$1"'
    args = ['{code}']"#;

#[test]
fn the_routes_answer_as_the_commands_do() {
    let world = World::new(CONFIG);
    world.enqueue_all(
        "it",
        [(1, 2), (1, 1), (2, 2)].map(|(order, code)| json!({"order": order, "code": code})),
    );
    world.run(&["tick"]);
    world.json(&["pause", "it"]);
    let (_node, at) = world.serve();
    let post = |path: &str, body: Value| call(&at, &format!("POST /v1/jobs/{path}"), &[], &body.to_string());
    let listed = call(&at, "GET /v1/jobs?key=1&search=CODE%22:1", &[], "");
    assert_eq!((&listed.json()[0]["id"], listed.json().as_array().unwrap().len()), (&json!(2), 1));

    let planned = post("retry", json!({"key": 1, "now": true, "dry_run": true})).json();
    assert_eq!(
        (&planned["ids"], &planned),
        (&json!([1, 2]), &world.json(&["jobs", "retry", "--key", "1", "--now", "--dry-run"]))
    );
    assert_eq!(post("retry", json!({"key": "1"})).json()["ids"], json!([1]));
    assert!(post("2/retry", json!(null)).body.contains("`now`"));
    assert!(seconds(&post("2/retry?now=true", json!(null)).json()["run_at"]) <= now_ms() / 1000);
    assert_eq!(post("cancel", json!({"type": "it", "limit": 1})).json()["ids"], json!([2]));

    for (body, cause) in [
        (json!({}), "a filter is required"),
        (json!({"dry_run": true, "limit": 5}), "a filter is required"),
        (json!({"type": "it", "key": ""}), "must not be empty"),
        (json!({"type": "it", "key": null}), "must not be null"),
        (json!({"type": null, "state": "pending"}), "must not be null"),
        (json!({"type": "it", "kye": "1"}), "unknown field"),
        (json!({"type": "it", "now": true}), "only for a retry"),
        (json!(["it"]), "JSON object"),
    ] {
        let answer = post("cancel", body);
        assert!(answer.status() == 400 && answer.body.contains(cause), "{answer:?}");
    }
    assert_eq!(world.run(&["jobs", "cancel", "--type", "it", "--key", ""]).code, 2);
    assert!(world.run(&["jobs", "cancel", "--type", "itt"]).stderr.contains("did you mean `it`?"));
    assert_eq!([&world.job("1")["state"], &world.job("1")["lock_key"]], ["pending", "1"]);
}
