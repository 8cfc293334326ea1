use super::harness::{start, with_actors};
use crate::actors::messages::{Done, Drain, Finish, Load};
use crate::actors::{Scheduler, SchedulerSetup};
use crate::domain::cluster::{Node, Phase, Registration};
use crate::store::tests::fixture::*;
use crate::testing::{config, identity, wait_until};
use actix::Addr;
use std::sync::Arc;

const EVERY_SECOND: &str = "a schedule = '* * * * * *', catch_up = 'all'";

/// The fixture's own node leaves, so that the Scheduler's is the only one.
async fn scheduler() -> (Fixture, Addr<Scheduler>) {
    let it = Fixture::new(TestDatabase::Sqlite, "").await;
    it.locks.recover_node(it.node.identity.id, Departure::Stopped).await.unwrap();
    let registration = Registration::new(identity(1), None, it.now().await);
    let setup =
        SchedulerSetup { store: it.scheduler.clone(), redis: None, store_name: String::new(), registration };
    (it, start(Scheduler::new(setup, Arc::default())))
}

async fn load(scheduler: &Addr<Scheduler>, jobs: &str) -> Done {
    let config = config(jobs);
    scheduler
        .send(Load { types: config.types, schedules: config.schedules, timezone: config.timezone })
        .await
        .unwrap()
}

async fn node(it: &Fixture) -> Node {
    it.ops.cluster().await.unwrap().nodes.remove(0)
}

async fn wait_for_seconds(it: &Fixture, seconds: u64) {
    let until = it.now().await + Duration::from_secs(seconds);
    wait_until("more ticks would have been due", async || it.now().await > until).await;
}

#[test]
fn it_registers_its_types_and_makes_one_job_for_each_tick() {
    with_actors(async {
        let (it, scheduler) = scheduler().await;
        let before = it.now().await;
        load(&scheduler, &format!("{EVERY_SECOND}\nb")).await.unwrap();
        assert_eq!(node(&it).await.types.keys().collect::<Vec<_>>(), ["a", "b"]);
        wait_until("three ticks are fired", async || it.jobs("a").await.len() >= 3).await;
        let ticks: Vec<i64> = it.jobs("a").await.iter().map(|job| job.tick.unwrap().0).collect();
        assert!(ticks[0] >= before.0 && ticks.windows(2).all(|pair| pair[1] == pair[0] + 1000), "{ticks:?}");
    });
}

#[test]
fn a_load_is_answered_only_once_the_missed_ticks_are_fired() {
    with_actors(async {
        let (it, scheduler) = scheduler().await;
        let hourly = "a schedule = '@every 1h', catch_up = 'all', catch_up_window = '9000h'";
        load(&scheduler, hourly).await.unwrap();
        // More than one firing takes.
        it.sql("UPDATE @job_schedules SET handled_until = handled_until - 1200 * 3600000").await;
        load(&scheduler, hourly).await.unwrap();
        assert!(it.jobs("a").await.len() >= 1200);
    });
}

#[test]
fn a_reload_without_the_type_stops_its_ticks() {
    with_actors(async {
        let (it, scheduler) = scheduler().await;
        load(&scheduler, EVERY_SECOND).await.unwrap();
        wait_until("a tick is fired", async || !it.jobs("a").await.is_empty()).await;
        load(&scheduler, "b").await.unwrap();
        let jobs = it.jobs("a").await.len();
        wait_for_seconds(&it, 2).await;
        assert_eq!(it.jobs("a").await.len(), jobs);
        assert_eq!(it.number("SELECT COUNT(*) FROM @job_schedules WHERE definition = ''").await, 1);
    });
}

#[test]
fn a_draining_node_says_so_and_fires_no_more() {
    with_actors(async {
        let (it, scheduler) = scheduler().await;
        load(&scheduler, EVERY_SECOND).await.unwrap();
        scheduler.send(Drain).await.unwrap().unwrap();
        scheduler.send(Finish).await.unwrap().unwrap();
        wait_until("the node shows as draining", async || node(&it).await.phase == Phase::Draining).await;
        let jobs = it.jobs("a").await.len();
        wait_for_seconds(&it, 2).await;
        assert_eq!((it.jobs("a").await.len(), node(&it).await.phase), (jobs, Phase::Draining));
    });
}

#[test]
fn a_load_that_fails_says_why_and_is_tried_again() {
    with_actors(async {
        let (it, scheduler) = scheduler().await;
        it.sql("ALTER TABLE @job_types RENAME TO @away").await;
        assert!(load(&scheduler, EVERY_SECOND).await.unwrap_err().to_string().contains("job_types"));
        it.sql("ALTER TABLE @away RENAME TO @job_types").await;
        wait_until("a tick is fired", async || !it.jobs("a").await.is_empty()).await;
    });
}
