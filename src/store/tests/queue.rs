//! Claims, results, leases and recovery.

use super::fixture::*;
use crate::domain::job::output::Output;
use crate::domain::job::reply::Progress;
use crate::domain::queue::{head::Head, rank::Rank};
use crate::store::db::session::recorder::statements_of;
use std::collections::HashSet;

on_every_database!(
    racing_nodes_claim_each_job_once,
    higher_priority_goes_first_then_oldest_across_types,
    a_delayed_job_waits_for_its_time,
    a_stale_holder_changes_nothing,
    failures_back_off_and_end_at_max_attempts,
    a_claim_that_never_started_gives_its_attempts_back,
    any_node_recovers_a_dead_one_by_the_stored_policy,
    each_result_of_a_batch_keeps_its_own_bytes,
    a_success_is_saved_directly_only_if_its_row_allows,
    a_success_leaves_the_same_row_either_way,
    a_paused_type_waits,
    a_poll_finds_every_type_behind_a_backlog,
    a_poll_of_many_backlogs_needs_few_queries_and_a_repeat_may_need_no_scan,
);

async fn racing_nodes_claim_each_job_once(database: TestDatabase) {
    let first = Fixture::new(database, "a").await;
    let enqueued = first.enqueue_all("a", (0..600).map(|n| request(&n.to_string()))).await;
    let nodes = [first.peer("a").await, first.peer("a").await, first];
    let drain = async |node: &Fixture| {
        let mut all = Vec::new();
        while node.number("SELECT COUNT(*) FROM @jobs WHERE status = 0").await > 0 {
            all.extend(node.claim(20).await);
        }
        all
    };
    let claimed: Vec<ClaimedJob> = join_all(nodes.iter().map(drain)).await.into_iter().flatten().collect();
    assert_eq!((claimed.len(), ids(&claimed).into_iter().collect::<HashSet<_>>().len()), (600, 600));
    assert!(
        claimed
            .iter()
            .all(|job| enqueued[job.payload.parse::<usize>().unwrap()].id == job.id && job.attempt == 1)
    );
    assert_eq!(claimed.iter().map(|job| &job.idempotency_key).collect::<HashSet<_>>().len(), 600);
}

async fn higher_priority_goes_first_then_oldest_across_types(database: TestDatabase) {
    let it = Fixture::new(database, "a\nb lock_key = '{k}'").await;
    let mut expected = Vec::new();
    for (n, (name, priority)) in
        [("a", 0), ("b", 0), ("a", -1), ("a", 0), ("b", 5), ("a", 5)].into_iter().enumerate()
    {
        let request = EnqueueRequest { priority: Some(priority), ..request(&format!("{{\"k\":{n}}}")) };
        expected.push((-priority, it.enqueue_all(name, [request]).await[0].id));
    }
    expected.sort();
    for (_, id) in expected {
        assert_eq!(it.claim_one().await.id, id);
    }
}

async fn a_delayed_job_waits_for_its_time(database: TestDatabase) {
    let it = Fixture::new(database, "a").await;
    it.enqueue_all(
        "a",
        [EnqueueRequest { when: Some(When::After(Duration::from_secs(3600))), ..request("1") }],
    )
    .await;
    it.keep_up().await;
    assert!(it.claim(1).await.is_empty());
    it.sql("UPDATE @jobs SET place = place - 3600000, ready_at = ready_at - 3600000").await;
    it.keep_up().await;
    assert_eq!(it.claim(1).await.len(), 1);
}

async fn a_stale_holder_changes_nothing(database: TestDatabase) {
    for keys in ["a", "a lock_key = 'k'"] {
        let it = Fixture::new(database, keys).await;
        let id = it.enqueue("a", "null").await;
        let stale = it.claim_one().await;
        let lease_left = it.number("SELECT locked_until * 1000 - started_at FROM @jobs").await;
        assert!((60_000..61_500).contains(&lease_left), "{lease_left}");
        assert_eq!(it.locks.renew(&[stale.holding()]).await.unwrap(), NotRenewed::default());
        assert_eq!(it.reaper.recover_expired().await.unwrap(), 0);
        it.expire_leases().await;
        assert_eq!(it.reaper.recover_expired().await.unwrap(), 1);
        let fresh = it.claim_one().await;
        assert!(fresh.fence > stale.fence && fresh.idempotency_key == stale.idempotency_key);

        assert_eq!(
            it.locks.renew(&[stale.holding(), fresh.holding()]).await.unwrap().lost,
            [stale.token].into()
        );
        it.worker
            .save_live(id, stale.token, &Output::from_parts(b"stale".into(), 5), &Progress::default())
            .await
            .unwrap();
        it.finish(&stale, success()).await;
        it.finish(&stale, AttemptResult::failed("stale")).await;
        assert_eq!(
            (it.job(id).await.state, it.number("SELECT output_bytes FROM @jobs").await),
            (State::Running, 0)
        );
        assert_eq!(it.ops.held_locks().await.unwrap().len(), fresh.gates.len());
        it.finish(&fresh, success()).await;
        it.finish(&fresh, success()).await;
        assert_eq!(it.outcomes(id).await, [Outcome::Lost, Outcome::Succeeded]);
    }
}

async fn failures_back_off_and_end_at_max_attempts(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 2, on_failure = ['alert']\nalert").await;
    let id = it.enqueue("a", "null").await;
    it.finish(&it.claim_one().await, AttemptResult::failed("first")).await;
    let job = it.job(id).await;
    let wait = job.run_at.since(job.history.unwrap()[0].finished_at.unwrap()).as_secs();
    assert!((108..=132).contains(&wait) && job.state == State::Pending, "{wait}");
    it.sql("UPDATE @jobs SET place = 1, ready_at = 1").await;
    it.keep_up().await;
    let last = it.claim_one().await;
    it.finish(&last, AttemptResult::failed("second")).await;
    it.finish(&last, AttemptResult::failed("second")).await;
    assert_eq!(it.job(id).await.detail.unwrap(), "second, after 2 attempts");
    let alerts = it.jobs("alert").await;
    assert_eq!((alerts.len(), alerts[0].payload.field("job.history.1.error")), (1, Some("\"second\"")));
}

async fn a_claim_that_never_started_gives_its_attempts_back(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1\nb lock_key = 'k'").await;
    let started = it.enqueue("a", "null").await;
    it.claim_one().await;
    let (plain, keyed, claim) =
        (it.enqueue("a", "null").await, it.enqueue("b", "null").await, ClaimId::random());
    assert_eq!(it.claim_as(claim, 9).await.len(), 2);
    assert_eq!(it.dispatcher.release_unstarted(&[claim]).await.unwrap(), 2);
    assert_eq!(it.job(started).await.state, State::Running);
    let again: Vec<_> = it.claim(9).await.iter().map(|job| (job.id, job.attempt)).collect();
    assert_eq!(again, [(plain, 1), (keyed, 1)]);
}

async fn any_node_recovers_a_dead_one_by_the_stored_policy(database: TestDatabase) {
    let dead =
        Fixture::new(database, "once max_attempts = 1, on_failure = ['alert']\nagain lock_key = 'k'\nalert")
            .await;
    let (once, again) = (dead.enqueue("once", "null").await, dead.enqueue("again", "null").await);
    let token = dead.claim(9).await[0].token;
    dead.worker
        .save_live(once, token, &Output::from_parts(b"last words".into(), 10), &Progress::default())
        .await
        .unwrap();
    let other = dead.peer("unrelated").await;
    assert_eq!(other.locks.recover_node(dead.node.identity.id, Departure::Stopped).await.unwrap(), 2);
    assert_eq!(
        (other.job(once).await.state, other.job(again).await.reason),
        (State::Failed, Some(Reason::NoNode))
    );
    assert_eq!(other.job(once).await.history.unwrap()[0].output.text(), "last words");
    assert_eq!((other.jobs("alert").await.len(), other.ops.held_locks().await.unwrap().len()), (1, 0));
}

async fn each_result_of_a_batch_keeps_its_own_bytes(database: TestDatabase) {
    let it = Fixture::new(database, "a max_attempts = 1").await;
    let large = format!("\"{}\"", "é".repeat(500_000));
    it.enqueue_all("a", (0..300).map(|n| request(if n < 6 { &large } else { "\"😀\\u0000\"" }))).await;
    let mut jobs = Vec::new();
    while jobs.len() < 300 {
        jobs.extend(it.claim(300).await);
    }
    assert_eq!((&jobs[0].payload, &*jobs[299].payload), (&large, "\"😀\\u0000\""));
    let bytes = |n: usize| [0, 0xD6, 0xFF, n as u8].repeat(n % 5 * 4096);
    let result = |n: usize| AttemptResult {
        exit_code: n.is_multiple_of(3).then_some(n as i64),
        output: Some(Output::from_parts(bytes(n), 0)),
        ..if n.is_multiple_of(2) { success() } else { AttemptResult::failed("a\0b") }
    };
    it.finish_all(jobs.iter().enumerate().map(|(n, job)| (job, result(n)))).await;
    for (n, job) in jobs.iter().enumerate().step_by(7) {
        let attempt = it.job(job.id).await.history.unwrap().remove(0);
        assert!(
            (attempt.outcome, attempt.exit_code) == (Some(result(n).outcome), result(n).exit_code),
            "{n}"
        );
        assert!(attempt.output.kept() == bytes(n), "{n}");
    }
}

async fn a_paused_type_waits(database: TestDatabase) {
    let it = Fixture::new(database, "a\nb max_running = 5").await;
    for name in ["a", "b"] {
        let id = it.enqueue(name, "null").await;
        assert!(it.set_paused(name, true).await && !it.set_paused(name, true).await);
        assert!(
            it.claim(9).await.is_empty()
                && it.dispatcher.poll(&it.types, None).await.unwrap().paused.contains(name)
        );
        assert_eq!(it.job(id).await.reason, Some(Reason::Paused));
        it.set_paused(name, false).await;
        assert_eq!(it.claim_one().await.id, id);
    }
}

async fn a_poll_finds_every_type_behind_a_backlog(database: TestDatabase) {
    let it = Fixture::new(database, "a\nA\na1\nb").await;
    for (name, count) in [("a", 300), ("A", 128), ("a1", 1), ("b", 200)] {
        it.enqueue_all(name, (0..count).map(|_| request("1"))).await;
    }
    let heads = it.heads().await;
    assert_eq!(heads.iter().map(|head| &*head.job_type).collect::<Vec<_>>(), ["A", "a", "a1", "b"]);
}

async fn a_poll_of_many_backlogs_needs_few_queries_and_a_repeat_may_need_no_scan(database: TestDatabase) {
    let names: Vec<String> = (100..180).map(|number| format!("t{number}")).collect();
    let it = Fixture::new(database, &names.join("\n")).await;
    let with_jobs = || names.iter().step_by(8);
    for name in with_jobs() {
        it.enqueue_all(name, (0..130).map(|_| later("1"))).await;
    }
    it.enqueue("t101", "1").await;
    let queries = statements_of(async {
        let found: Vec<String> = it.heads().await.into_iter().map(|head| head.job_type).collect();
        assert_eq!(found, Vec::from_iter(with_jobs().chain([&names[1]]).cloned()));
    });
    assert_eq!(queries.await.len(), 6, "the overview, two pages, two probes and the last page");

    let scan = async |known| it.dispatcher.poll(&it.types, known).await.unwrap().scan;
    let known = scan(None).await.map(|scan| scan.checksum);
    assert!(scan(known).await.is_none());
    it.sql("INSERT INTO @jobs (type, payload) VALUES ('t179', '1')").await;
    assert_eq!(scan(known).await.unwrap().heads[0].job_type, "t179");
}

/// A lock under the job's token stands in for something that another transaction attached while the job ran.
async fn a_success_is_saved_directly_only_if_its_row_allows(database: TestDatabase) {
    let ready = Head { rank: Rank::FIRST, job_type: "a".into(), stage: Stage::Ready };
    // With a head to claim from, PostgreSQL saves and claims in a single statement.
    for heads in [vec![], vec![ready]] {
        let it = Fixture::new(database, "a").await;
        it.enqueue_all("a", (0..3).map(|_| request("1"))).await;
        let jobs = it.claim(2).await;
        for job in &jobs {
            let name = if database == TestDatabase::Sqlite { "CAST('lock:{}' AS BLOB)" } else { "'lock:{}'" };
            let (name, token) = (name.replace("{}", &job.id.to_string()), job.token.0);
            it.sql(format!("INSERT INTO @cron_locks (name, token) VALUES ({name}, {token})")).await;
        }
        it.sql(format!("UPDATE @jobs SET has_follow_up = 1 WHERE id = {}", jobs[0].id)).await;

        let results: Vec<_> = jobs.iter().map(|job| finished(job, success())).collect();
        let next = it.finish_and_claim(&results, heads.clone(), ClaimId::random(), 9).await;
        assert_eq!(
            (next.len(), it.number("SELECT COUNT(*) FROM @jobs WHERE status = 2").await),
            (heads.len(), 2)
        );
        let unreleased = "SELECT MIN(token) FROM @cron_locks HAVING COUNT(token) = 1";
        assert_eq!(it.number(unreleased).await, jobs[1].token.0, "only the marked job went the long way");
    }
}

async fn a_success_leaves_the_same_row_either_way(database: TestDatabase) {
    use entity::jobs::{Entity as Jobs, Model};
    let it = Fixture::new(database, "a unique_key = 'k'").await;
    let mut rows = Vec::new();
    for has_follow_up in [false, true] {
        it.enqueue("a", "1").await;
        let job = ClaimedJob { has_follow_up, ..it.claim_one().await };
        let output = Some(Output::from_parts(b"done".into(), 9));
        it.finish(&job, AttemptResult { exit_code: Some(0), output, ..success() }).await;
        let row: Model = it.store.db.read(async |db| db.rows(db.select(Jobs)).await).await.unwrap().remove(0);
        assert!(row.finished_at.is_some() && row.place >= row.started_at.unwrap());
        let (id, place, idempotency_key) = (0, 0, None);
        let [run_at, created_at, ready_at, started_at, finished_at] = [None; 5];
        rows.push(Model {
            id,
            place,
            idempotency_key,
            run_at,
            created_at,
            ready_at,
            started_at,
            finished_at,
            ..row
        });
        it.sql("DELETE FROM @jobs").await;
    }
    assert_eq!(rows[0], rows[1]);
}
