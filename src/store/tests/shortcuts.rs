//! The ways in which usual work takes fewer statements.

use super::fixture::*;
use crate::domain::queue::{claim_plan::Vacancies, head::TypedHead};
use crate::domain::{gate::name::GateName, schedule::cursor::Cursor};
use crate::store::db::session::recorder::statements_of;

on_every_database!(
    many_schedules_are_planned_together_unless_they_have_backlogs,
    a_tick_looks_for_pauses_and_earlier_jobs_only_if_there_may_be_some,
    a_fair_claim_is_filled_from_the_long_lanes_if_others_are_short,
);

async fn many_schedules_are_planned_together_unless_they_have_backlogs(database: TestDatabase) {
    let names: Vec<String> = (10..50).map(|number| format!("t{number}")).collect();
    let it = Fixture::new(
        database,
        &names.iter().map(|name| format!("{name} overlap = 'queue'\n")).collect::<String>(),
    )
    .await;
    let mut oldest_first = Vec::new();
    for name in &names {
        oldest_first.push(it.enqueue(name, "1").await);
    }
    let heads = it.typed(it.heads().await);
    let plan = async || {
        it.dispatcher.plan(&heads, &Vacancies { slots: 38, ..Vacancies::default() }, 0, "host").await.unwrap()
    };
    let together = async {
        let plan = plan().await;
        assert_eq!(Vec::from_iter(plan.candidates.iter().map(|it| it.id)), oldest_first[..38]);
        assert_eq!(Vec::from_iter(plan.next_heads.iter().map(|it| it.job_type.clone())), names[38..]);
    };
    assert_eq!(statements_of(together).await.len(), 1);

    for name in &names[..4] {
        it.enqueue_all(name, (0..10).map(|_| request("1"))).await;
    }
    let plan = plan().await;
    assert_eq!(Vec::from_iter(plan.candidates[..32].iter().map(|it| it.id)), oldest_first[..32]);
    assert!(names[32..].iter().all(|name| plan.next_heads.iter().any(|head| head.job_type == *name)));
}

async fn a_tick_looks_for_pauses_and_earlier_jobs_only_if_there_may_be_some(database: TestDatabase) {
    let it = Fixture::new(database, "a schedule = '0 0 1 1 *', catch_up_window = '800d'").await;
    let cursor = [Cursor::shared("a", it.schedules.get("a").cloned(), it.node.types["a"].schedule.clone())];
    it.scheduler.fire(&cursor, "host").await.unwrap();
    let reads_of_a_tick = async || {
        it.sql("UPDATE @job_schedules SET handled_until = handled_until - 31622400000, loaded_at = 1").await;
        let statements =
            statements_of(async { drop(it.scheduler.fire(&cursor, "host").await.unwrap()) }).await;
        statements.iter().filter(|statement| statement.sql.starts_with("SELECT")).count()
    };
    assert_eq!((reads_of_a_tick().await, reads_of_a_tick().await), (1, 3));
    let states: Vec<State> = it.jobs("a").await.iter().map(|job| job.state).collect();
    assert_eq!(states, [State::Pending, State::Skipped]);
}

async fn a_fair_claim_is_filled_from_the_long_lanes_if_others_are_short(database: TestDatabase) {
    let it = Fixture::new(database, "a fair_key = '{k}'").await;
    let keys = std::iter::repeat_n(0, 40).chain(1..4);
    it.enqueue_all("a", keys.map(|key| request(&format!("{{\"k\":{key}}}")))).await;
    let started = it.claim(20).await;
    assert_eq!((started.len(), started[..4].iter().filter(|job| job.payload.contains('0')).count()), (20, 1));
}

mod direct_on_postgres {
    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL; use tests/run"]
    async fn a_lock_key_passes_to_its_next_job_in_three_statements() {
        let it = Fixture::new(TestDatabase::Postgres, "a lock_key = 'k'").await;
        let jobs = it.enqueue_all("a", (0..3).map(|_| request("1"))).await;
        let first = it.claim(9).await.remove(0);
        let (claimer, mut started) =
            (Claimer { node: &it.node.identity, claim: ClaimId::random() }, Vec::new());
        let handover = async {
            let saved =
                it.dispatcher.complete_and_claim(&[finished(&first, success())], &[], claimer).await.unwrap();
            assert_eq!(saved.freed, [(GateName::Lock("k".into()), "a".to_owned())]);
            let head = TypedHead::for_handover(it.types["a"].clone(), GateName::Lock("k".into()));
            started = it.finish_and_claim_at(&[], &[head], claimer.claim, 1).await;
        };
        assert_eq!(statements_of(handover).await.len(), 3);
        assert_eq!(ids(&started), [jobs[1].id]);
        assert!(started[0].fence > first.fence);

        // The node dies after it has freed the lock, so the lock must come due by itself.
        it.dispatcher.complete_and_claim(&[finished(&started[0], success())], &[], claimer).await.unwrap();
        let has_started = async || {
            it.keep_up().await;
            ids(&it.claim(9).await) == [jobs[2].id]
        };
        crate::testing::wait_until("the last job starts", has_started).await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL; use tests/run"]
    async fn a_lock_is_taken_alike_either_way() {
        // A limit sends a job the long way.
        let it =
            Fixture::new(TestDatabase::Postgres, "a lock_key = 'a'\nb lock_key = 'b', max_running = 9").await;
        let ahead = 1i64 << 52;
        it.sql(format!("UPDATE @cronce_meta SET number = {ahead} WHERE name = 'fence_floor'")).await;
        for name in ["a", "b"] {
            let id = it.enqueue(name, "1").await;
            let job = it.claim_one().await;
            assert_eq!((job.has_follow_up, job.fence), (name == "b", Fence(ahead + 1)));
            let alike = format!(
                "SELECT COUNT(*) FROM @cron_locks gate JOIN @jobs job USING (token, node_id, fence)
                 WHERE holder = 'job {id} ({name}) on node' AND wake_at IS NULL
                 AND expires_at - started_at BETWEEN 50000 AND 60300"
            );
            assert_eq!(it.number(&alike).await, 1, "{name}");
        }
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL; use tests/run"]
    async fn a_job_that_has_changed_since_the_plan_is_not_started() {
        let changes = [
            "UPDATE @job_types SET paused = 1",
            "INSERT INTO @cron_locks (name, expires_at) VALUES ('hold:a', 9e15)",
            "UPDATE @jobs SET start_by = 1",
            "UPDATE @jobs SET lock_key = 'lock:other', line = 'lock:other'",
            "INSERT INTO @cron_locks (name, token, expires_at) VALUES ('lock:k', 1, 9e15)",
        ];
        for change in changes {
            let it = Fixture::new(TestDatabase::Postgres, "a lock_key = 'k'").await;
            let id = it.enqueue("a", "1").await;
            let vacancies = Vacancies { slots: 1, ..Vacancies::default() };
            let plan = it.dispatcher.plan(&it.typed(it.heads().await), &vacancies, 0, "host").await.unwrap();
            assert_eq!(plan.candidates.len(), 1);
            it.sql(change).await;
            let started = it.claim_gated(plan, ClaimId::random()).await;
            assert_eq!((started.len(), it.job(id).await.attempts), (0, 0), "{change}");
        }
    }
}
