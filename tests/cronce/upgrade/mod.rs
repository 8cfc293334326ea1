//! What a release stored must open, whole, in every later one.

mod release_1;

use crate::support::*;

#[test]
fn a_store_of_schema_version_1_keeps_its_jobs_keys_and_pauses() {
    let world = World::new("");
    world.write("config.toml", include_str!("../../cases/store-v1/config.toml"));
    let url = format!("sqlite://{}?mode=rwc", world.path("cronce.db").display());
    sql::execute(&url, include_str!("../../cases/store-v1/dump.sql")).unwrap();
    world.json(&["migrate"]);

    let failed = world.job("1");
    assert_eq!((&failed["state"], &failed["history"][0]["output"]), (&json!("failed"), &json!("{\"n\":1}")));
    assert_eq!(world.job("2")["history"][0]["outcome"], "succeeded");
    assert_eq!(world.job("3")["reason"], "paused");
    assert_eq!(
        world.json(&["enqueue", "mail", "--idempotency-key", "first"]),
        json!({"id": 2, "created": false})
    );
    assert_eq!(world.enqueue("order", json!({"n": 3})), "3");
    world.json(&["resume", "order"]);
    world.run(&["tick"]);
    assert_eq!((&world.job("3")["attempts"], &world.job("4")["state"]), (&json!(1), &json!("succeeded")));
}
