//! What a release stored must open, whole, in every later one.

mod release_1;

use crate::support::*;

/// Also returns the URL of its database.
fn world_of_format_1() -> (World, String) {
    let world = World::new("");
    world.write("config.toml", include_str!("../../cases/store-v1/config.toml"));
    let url = format!("sqlite://{}?mode=rwc", world.path("cronce.db").display());
    sql::execute(&url, include_str!("../../cases/store-v1/dump.sql")).unwrap();
    (world, url)
}

#[test]
fn an_upgrade_that_fails_says_so_and_one_that_works_is_logged() {
    let (world, url) = world_of_format_1();
    let refuse =
        "CREATE TRIGGER refuse BEFORE UPDATE ON cronce_meta BEGIN SELECT RAISE(ABORT, 'not allowed'); END";
    sql::execute(&url, refuse).unwrap();
    let refused = world.run(&["tick"]);
    let causes = ["from storage format 1", "not allowed", "cronce migrate"];
    assert!(refused.code == 1 && causes.iter().all(|cause| refused.stderr.contains(cause)), "{refused:?}");

    sql::execute(&url, "DROP TRIGGER refuse").unwrap();
    assert!(world.run(&["migrate"]).stderr.contains("the tables have a new storage format"));
    assert_eq!(world.run(&["migrate"]).stderr, "");
}

#[test]
fn a_store_of_format_1_keeps_its_jobs_keys_and_pauses() {
    let (world, _) = world_of_format_1();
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
