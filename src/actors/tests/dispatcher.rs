use super::harness::{Inbox, inbox, start, with_actors};
use crate::actors::messages::*;
use crate::actors::{Dispatcher, DispatcherPeers, PollPace};
use crate::domain::gate::grant::RedisGrant;
use crate::domain::gate::name::GateName;
use crate::domain::queue::{head::Head, rank::Rank, wake::Wake};
use crate::runner::Descriptors;
use crate::store::Announcement;
use crate::store::tests::fixture::*;
use crate::testing::{eventually, identity, wait_until};
use actix::prelude::*;
use futures_util::FutureExt;
use std::sync::Arc;
use tokio::sync::mpsc;

/// Stands in for the LockKeeper. Redis does not answer for the key `away`, and grants every other.
struct Keys;

impl Actor for Keys {
    type Context = Context<Self>;
}

impl Handler<TakeRedisKeys> for Keys {
    type Result = MessageResult<TakeRedisKeys>;

    fn handle(&mut self, TakeRedisKeys(holdings): TakeRedisKeys, _: &mut Context<Self>) -> Self::Result {
        let away = GateName::Lock("away".into());
        MessageResult(
            holdings
                .iter()
                .map(|it| (!it.locks.contains(&away)).then_some(RedisGrant::Granted(None)))
                .collect(),
        )
    }
}

struct Scene {
    it: Fixture,
    dispatcher: Addr<Dispatcher>,
    started: Inbox<Start>,
    renewing: Inbox<StartRenewing>,
    renewed_no_more: Inbox<StopRenewing>,
    freed: Inbox<FreeRedisKeys>,
    /// The wakes of the Dispatcher's commits. Nothing passes them back to it.
    announced: mpsc::UnboundedReceiver<Announcement>,
}

impl Scene {
    /// The Dispatcher polls so seldom that only a `Load` or a wake makes it look.
    async fn new(jobs: &str, concurrency: usize) -> Self {
        Self::on(TestDatabase::Sqlite, jobs, concurrency).await
    }

    async fn on(database: TestDatabase, jobs: &str, concurrency: usize) -> Self {
        let it = Fixture::new(database, jobs).await;
        let (start_peer, started) = inbox();
        let (start_renewing, renewing) = inbox();
        let (stop_renewing, renewed_no_more) = inbox();
        let (free_keys, freed) = inbox();
        let take_keys = Keys.start().recipient();
        let peers = DispatcherPeers {
            start: start_peer,
            jobs_wait: inbox().0,
            take_keys,
            free_keys,
            start_renewing,
            stop_renewing,
        };
        let mut store = it.store.clone();
        let (_, announced) = store.announce_commits(false);
        let dispatcher = start(Dispatcher::new(
            store.for_dispatcher(),
            identity(concurrency),
            peers,
            Arc::default(),
            PollPace { interval: Duration::from_secs(3600), between_costly_scans: Duration::ZERO },
            Descriptors::share_out(false).unwrap(),
        ));
        Self { it, dispatcher, started, renewing, renewed_no_more, freed, announced }
    }

    async fn load(&self) {
        let load = Load {
            types: self.it.types.clone(),
            schedules: self.it.schedules.clone(),
            timezone: jiff::tz::TimeZone::UTC,
        };
        self.dispatcher.send(load).await.unwrap().unwrap();
    }

    async fn next_wake_with(&mut self, is_wanted: fn(&Wake) -> bool) -> Wake {
        loop {
            let wake = eventually("a wake is announced", self.announced.recv()).await.unwrap().wake;
            if is_wanted(&wake) {
                return wake;
            }
        }
    }

    fn succeed(&self, job: &ClaimedJob) {
        self.dispatcher.do_send(SaveResult(finished(job, success())));
    }
}

#[test]
fn it_claims_only_for_free_slots_and_has_leases_renewed_until_results_are_saved() {
    with_actors(async {
        let mut scene = Scene::new("a", 2).await;
        let enqueued = scene.it.enqueue_all("a", (0..3).map(|_| request("1"))).await;
        scene.load().await;
        let first = scene.started.next().await.jobs;
        assert_eq!(ids(&first), [enqueued[0].id, enqueued[1].id]);
        let renewing = scene.renewing.next().await.holdings;
        assert_eq!(
            renewing.iter().map(|holding| holding.token).collect::<Vec<_>>(),
            [first[0].token, first[1].token]
        );

        scene.succeed(&first[0]);
        assert_eq!(ids(&scene.started.next().await.jobs), [enqueued[2].id]);
        while scene.renewed_no_more.next().await.0 != [first[0].token] {}
        assert_eq!(scene.it.job(first[0].id).await.state, State::Succeeded);
    });
}

#[test]
fn a_wake_brings_an_inserted_row_and_then_a_delayed_job_to_their_start() {
    with_actors(async {
        let mut scene = Scene::new("a", 2).await;
        scene.load().await;
        scene.dispatcher.send(Finish).await.unwrap().unwrap();
        scene.it.sql("INSERT INTO @jobs (type, payload) VALUES ('a', '1')").await;
        let soon = EnqueueRequest { when: Some(When::After(Duration::from_millis(200))), ..request("2") };
        scene.it.enqueue_all("a", [soon]).await;
        // The test gives the wakes that admission and promotion would.
        let mut payloads = Vec::new();
        while payloads.len() < 2 {
            let woken = async || {
                scene.dispatcher.do_send(Woken(Wake::poll()));
                !scene.started.is_empty()
            };
            wait_until("a job starts", woken).await;
            payloads.extend(scene.started.next().await.jobs.into_iter().map(|job| job.payload));
        }
        payloads.sort();
        assert_eq!(payloads, ["1", "2"]);
    });
}

#[test]
fn keys_are_freed_for_a_job_that_is_parked_and_for_one_that_ends() {
    with_actors(async {
        let mut scene = Scene::new("a lock_key = 'k'", 2).await;
        let (first, second) = (scene.it.enqueue("a", "1").await, scene.it.enqueue("a", "2").await);
        scene.load().await;
        let holder = scene.started.next().await.jobs;
        assert_eq!((ids(&holder), scene.freed.next().await.0[0].job), (vec![first], Some(second)));
        scene.succeed(&holder[0]);
        assert_eq!(scene.freed.next().await.0[0].token, holder[0].token);
    });
}

#[test]
fn a_job_whose_keys_get_no_answer_spends_no_attempt_and_holds_up_no_other() {
    with_actors(async {
        let mut scene = Scene::new("keyed lock_key = 'away'\nplain", 1).await;
        let (keyed, plain) = (scene.it.enqueue("keyed", "1").await, scene.it.enqueue("plain", "1").await);
        scene.load().await;
        assert_eq!(ids(&scene.started.next().await.jobs), [plain]);
        let job = scene.it.job(keyed).await;
        assert_eq!((job.state, job.attempts), (State::Pending, 0));
    });
}

#[test]
fn a_drain_claims_nothing_and_is_answered_once_every_result_is_saved() {
    with_actors(async {
        let mut scene = Scene::new("a", 1).await;
        let enqueued = scene.it.enqueue_all("a", (0..2).map(|_| request("1"))).await;
        scene.load().await;
        let running = scene.started.next().await.jobs.remove(0);
        let mut drained = std::pin::pin!(scene.dispatcher.send(Drain));
        // Messages are handled in order, so the answer to this one shows that the drain has begun.
        scene.load().await;
        assert!(drained.as_mut().now_or_never().is_none());
        scene.succeed(&running);
        eventually("the drain ends", drained).await.unwrap().unwrap();
        assert_eq!(
            (scene.it.job(running.id).await.state, scene.it.job(enqueued[1].id).await.attempts),
            (State::Succeeded, 0)
        );
    });
}

#[test]
fn a_result_that_cannot_be_saved_is_kept_and_named_when_the_node_gives_up() {
    with_actors(async {
        let mut scene = Scene::new("a", 1).await;
        scene.it.enqueue("a", "1").await;
        scene.load().await;
        let running = scene.started.next().await.jobs.remove(0);
        scene.it.sql("ALTER TABLE @jobs RENAME TO @away").await;
        scene.succeed(&running);
        scene.dispatcher.do_send(Interrupt);
        let gave_up = eventually("the drain gives up", scene.dispatcher.send(Drain)).await.unwrap();
        assert!(
            matches!(gave_up, Err(WorkError::ResultNotSaved { job, .. }) if job == running.id),
            "{gave_up:?}"
        );
        scene.it.sql("ALTER TABLE @away RENAME TO @jobs").await;
        wait_until("the result is saved", async || scene.it.job(running.id).await.state == State::Succeeded)
            .await;
    });
}

#[test]
#[ignore = "needs PostgreSQL; use tests/run"]
fn on_postgres_a_lock_key_is_handed_over_with_no_wake_and_a_job_of_another_type_is_unparked() {
    with_actors(async {
        let mut scene = Scene::on(TestDatabase::Postgres, "a lock_key = 'k'\nb lock_key = 'k'", 9).await;
        let jobs = scene.it.enqueue_all("a", (0..3).map(|_| request("1"))).await;
        let last = scene.it.enqueue("b", "1").await;
        scene.load().await;
        for job in jobs {
            let started = scene.started.next().await.jobs;
            assert_eq!(ids(&started), [job.id]);
            scene.succeed(&started[0]);
        }
        assert_eq!(scene.next_wake_with(|wake| !wake.unparked.is_empty()).await.unparked[0].rank.id, last);
    });
}

#[test]
fn other_nodes_hear_only_of_the_unparked_jobs_that_it_cannot_start() {
    with_actors(async {
        let mut scene = Scene::new("a\nfar hosts = ['other']", 1).await;
        scene.load().await;
        scene.dispatcher.send(Finish).await.unwrap().unwrap();
        let head = |name: &str, id| Head {
            rank: Rank { place: 0, id: JobId(id) },
            job_type: name.into(),
            stage: Stage::Gated,
        };
        let unparked = vec![head("far", 1), head("a", 2), head("a", 3)];
        scene.dispatcher.do_send(Woken(Wake { unparked, ..Wake::default() }));
        assert_eq!(scene.next_wake_with(|_| true).await.heads, [head("far", 1), head("a", 3)]);
    });
}

#[test]
fn a_lock_key_that_went_to_sleep_as_the_node_registered_is_woken() {
    with_actors(async {
        let mut scene = Scene::new("a lock_key = 'k'", 1).await;
        scene.it.enqueue_all("a", (0..20).map(|_| request("1"))).await;
        scene.it.sql("UPDATE @cron_locks SET wake_at = wake_at + 3600000").await;
        scene.load().await;
        let wake = scene.next_wake_with(|wake| wake.gate_due.is_some()).await;
        assert!(wake.gate_due <= Some(scene.it.now().await));
    });
}
