//! Cursors: each tick becomes one job or one record.

use super::fixture::*;
use crate::domain::ticking::{Cursor, Handled};
use crate::store::Fired;

on_every_database!(
    racing_nodes_fire_a_tick_once_however_fast_it_ends,
    a_month_of_downtime_is_two_rows,
    a_clock_that_is_set_back_repeats_no_tick,
    overlapping_ticks_share_one_record,
    a_job_that_awaits_a_retry_gives_way,
    paused_ticks_are_recorded,
    pauses_that_no_node_saw_leave_only_the_latest_tick,
    a_job_that_starts_too_late_is_missed,
    the_newest_live_definition_is_in_force_and_never_fires_for_the_past,
);

/// So rare that no real tick falls into a test.
const PERIOD: i64 = 1000 * 86_400_000;
const RARE: &str = "a schedule = '@every 1000d', catch_up_window = '9000d'";

async fn fire(it: &Fixture) -> Fired {
    it.store.fire(&Cursor::pair("a", it.types.get("a"), &it.node.manifest["a"], "host")).await.unwrap()
}

async fn make_due(it: &Fixture, milliseconds: i64) {
    it.sql(format!("UPDATE @job_schedules SET handled_until = {}", it.now().await.0 - milliseconds)).await;
}

async fn started(server: Server, keys: &str) -> Fixture {
    let it = Fixture::new(server, &format!("{RARE}{keys}")).await;
    assert!(fire(&it).await.lateness.is_empty());
    it
}

async fn tick(it: &Fixture) -> Fired {
    make_due(it, PERIOD).await;
    fire(it).await
}

async fn racing_nodes_fire_a_tick_once_however_fast_it_ends(server: Server) {
    let it = started(server, ", overlap = 'allow'").await;
    let peers = join_all((0..3).map(|_| it.peer(RARE))).await;
    make_due(&it, PERIOD).await;
    assert_eq!(
        join_all(peers.iter().map(fire)).await.iter().map(|fired| fired.lateness.len()).sum::<usize>(),
        1
    );
    let job = it.claim_one().await;
    assert_eq!(job.tick.unwrap().0 % PERIOD, 0);
    it.finish(&job, success()).await;
    it.sql("DELETE FROM @jobs").await;
    fire(&it).await;
    assert!(it.jobs("a").await.is_empty());
}

async fn a_clock_that_is_set_back_repeats_no_tick(server: Server) {
    let it = started(server, "").await;
    make_due(&it, -PERIOD).await;
    let Handled::Until(until) = fire(&it).await.handled[0] else { panic!("not handled") };
    assert!(until > it.now().await && it.jobs("a").await.is_empty());
}

async fn a_month_of_downtime_is_two_rows(server: Server) {
    let it = Fixture::new(server, "a schedule = '* * * * * *', overlap = 'allow'").await;
    fire(&it).await;
    it.sql("DELETE FROM @jobs").await;
    make_due(&it, 30 * 86_400_000).await;
    fire(&it).await;
    let [missed, run] = &it.jobs("a").await[..] else { panic!("not two rows") };
    assert_eq!((missed.reason, run.state), (Some(Reason::Missed), State::Pending));
    assert_eq!(missed.tick.unwrap().0 + missed.ticks.unwrap() * 1000, run.tick.unwrap().0);
    assert!(missed.ticks.unwrap() >= 30 * 86_400 - 1);
}

async fn overlapping_ticks_share_one_record(server: Server) {
    let it = started(server, "").await;
    tick(&it).await;
    let job = it.claim_one().await;
    assert_eq!((tick(&it).await.skipped, tick(&it).await.skipped), (1, 1));
    it.finish(&job, success()).await;
    tick(&it).await;
    tick(&it).await;
    let jobs = it.jobs("a").await;
    let running = format!("overlap, 2 ticks: job {} was still running on node", job.id);
    let waiting = format!("overlap: job {} was still waiting to start", jobs[2].id);
    assert_eq!(jobs.iter().map(|job| job.note()).collect::<Vec<_>>(), ["", &running, "", &waiting]);
}

async fn a_job_that_awaits_a_retry_gives_way(server: Server) {
    let it = started(server, "").await;
    tick(&it).await;
    it.finish(&it.claim_one().await, Ending::failed("no")).await;
    tick(&it).await;
    assert_eq!(
        it.jobs("a").await.iter().map(|job| job.state).collect::<Vec<_>>(),
        [State::Failed, State::Pending]
    );
}

async fn paused_ticks_are_recorded(server: Server) {
    let it = started(server, "").await;
    it.store.set_paused("a", true).await.unwrap();
    assert_eq!(tick(&it).await.lateness.len(), 1, "a tick from before the pause becomes a job");
    it.sql("DELETE FROM @jobs").await;
    it.sql("UPDATE @job_types SET paused_at = 1").await;
    tick(&it).await;
    // No node saw this one until after the resume.
    it.store.set_paused("a", false).await.unwrap();
    tick(&it).await;
    assert_eq!(
        it.jobs("a").await.iter().map(|job| job.note()).collect::<Vec<_>>(),
        ["paused, 2 ticks: a was paused"]
    );
}

async fn pauses_that_no_node_saw_leave_only_the_latest_tick(server: Server) {
    let it = started(server, ", overlap = 'allow'").await;
    make_due(&it, 3 * PERIOD).await;
    let (began, ended) = (it.now().await.0 - 2 * PERIOD, it.now().await.0 - PERIOD);
    it.sql(format!("UPDATE @job_types SET paused_at = {began}, resumed_at = {ended}")).await;
    fire(&it).await;
    let reasons = async || it.jobs("a").await.iter().map(|job| job.reason).collect::<Vec<_>>();
    assert_eq!(reasons().await, [Some(Reason::Missed), Some(Reason::Paused), None]);

    make_due(&it, 2 * PERIOD).await;
    it.store.set_paused("a", true).await.unwrap();
    it.store.set_paused("a", false).await.unwrap();
    fire(&it).await;
    assert_eq!(reasons().await[3..], [Some(Reason::Paused)]);
}

async fn a_job_that_starts_too_late_is_missed(server: Server) {
    let it = started(server, ", start_within = '2000d', overlap = 'allow'").await;
    tick(&it).await;
    tick(&it).await;
    it.sql("UPDATE @jobs SET start_by = 1").await;
    assert!(it.claim(1).await.is_empty() && it.store.chores().await.unwrap().has_late_jobs);
    assert_eq!(it.store.skip_late_jobs().await.unwrap(), 1);
    assert!(
        it.jobs("a")
            .await
            .iter()
            .all(|job| (job.state, job.reason) == (State::Skipped, Some(Reason::Missed)))
    );
}

async fn the_newest_live_definition_is_in_force_and_never_fires_for_the_past(server: Server) {
    let old = started(server, ", overlap = 'allow'").await;
    make_due(&old, PERIOD).await;
    let new = old.peer("a schedule = '@every 300d', catch_up = 'all', catch_up_window = '9000d'").await;
    fire(&new).await;
    // The old definition's tick was due before the edit; the new one's past ticks do not exist.
    assert_eq!(old.jobs("a").await.iter().map(|job| job.tick.unwrap().0 % PERIOD).collect::<Vec<_>>(), [0]);
    assert_eq!(fire(&old).await.handled[0], Handled::Yielded);
    old.store.recover_node(new.node.identity.id).await.unwrap();
    assert!(matches!(fire(&old).await.handled[0], Handled::Until(_)));
    assert_eq!(old.jobs("a").await.len(), 1);
}
