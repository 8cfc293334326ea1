//! Upgrades from the real binary of release 1, whose path is in `CRONCE_TEST_RELEASE_1`.

mod fleet;
mod flows;
mod replies;
mod rolling;
mod stopped;
mod stored_jobs;
mod tenants;

use crate::support::*;

/// One folder and store, as release 1 and as this build see it.
fn old_and_new(stores: Stores, config: &str) -> (World, World) {
    let binary =
        std::env::var("CRONCE_TEST_RELEASE_1").expect("CRONCE_TEST_RELEASE_1 names release 1's binary");
    let new = World::on(stores, config);
    (new.with_binary(binary), new)
}

/// Runs a query for one number. In it, `@` stands for the tables' prefix.
fn select_number(world: &World, query: &str) -> i64 {
    sql::numbers(&world.database_url(), &query.replace('@', &world.prefix)).unwrap()[0]
}

fn schema_version(world: &World) -> i64 {
    select_number(world, "SELECT number FROM @cronce_meta WHERE name = 'version'")
}

/// The ticks are those that a per-second schedule ran, in the order in which it ran them.
#[track_caller]
fn assert_each_tick_ran_once(ticks: &[String]) {
    let ticks: Vec<i64> = ticks.iter().map(|tick| seconds(&json!(tick))).collect();
    assert!(ticks.len() > 1 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 1), "{ticks:?}");
}
