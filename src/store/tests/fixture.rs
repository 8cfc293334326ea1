//! A store with job types, and a node whose steps a test takes by hand.

pub use crate::domain::cluster::{Claimer, Departure};
pub use crate::domain::ids::{ClaimId, Fence, JobId, NodeId, Token};
pub use crate::domain::job::attempt::{ClaimedJob, FinishedAttempt};
pub use crate::domain::job::filter::Chosen::{ByFilter, ById};
pub use crate::domain::job::new_job::{EnqueueRequest, NewJob, When};
pub use crate::domain::job::result::AttemptResult;
pub use crate::domain::job::state::{Outcome, Reason, Stage, State};
pub use crate::store::{NotRenewed, Store, Tables};
pub use crate::testing::TestDatabase;
pub use futures_util::future::join_all;
pub use std::time::Duration;

use crate::domain::cluster::{LoadedType, Registration, TypeRules};
use crate::domain::gate::{check::Candidate, grant::RedisGrant};
use crate::domain::job::{filter::Filter, record::Job};
use crate::domain::job::{job_type::JobTypes, output::Output, payload::Payload};
use crate::domain::queue::claim_plan::{ClaimPlan, PlainClaim, Vacancies};
use crate::domain::queue::head::{Head, TypedHead};
use crate::domain::schedule::{configured::Schedules, spec::ScheduleVersion};
use crate::domain::{settings::DatabaseSettings, time::Time, uptime::Uptime};
use crate::store::{
    AnsweredCandidate, DispatcherStore, Enqueued, LockStore, OpsStore, Payloads, ReaperStore, SchedulerStore,
    WorkerStore,
};
use crate::testing::{config, identity, private_tables};
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, TransactionTrait};
use std::{rc::Rc, sync::Arc};

/// Runs each named `async fn(TestDatabase)` on SQLite, PostgreSQL and MySQL.
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {
        on_every_database!(@on sqlite Sqlite [] $($test)+);
        on_every_database!(@servers $($test)+);
    };
    (@servers $($test:ident)+) => {
        on_every_database!(@on postgres Postgres [ignore = "needs PostgreSQL; use tests/run"] $($test)+);
        on_every_database!(@on mysql MySql [ignore = "needs MariaDB or MySQL; use tests/run"] $($test)+);
    };
    (@on $module:ident $database:ident $attributes:tt $($test:ident)+) => {
        mod $module {
            use super::*;
            $(on_every_database!(@test $database $attributes $test);)+
        }
    };
    (@test $database:ident [$($attribute:meta)?] $test:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            super::$test(TestDatabase::$database).await;
        }
    };
}
pub(super) use on_every_database;

/// For tests that need two writers at once, which SQLite does not have.
macro_rules! on_every_server {
    ($($test:ident),+ $(,)?) => {
        mod servers {
            use super::*;
            on_every_database!(@servers $($test)+);
        }
    };
}
pub(super) use on_every_server;

pub struct Fixture {
    pub store: Store,
    pub dispatcher: DispatcherStore,
    pub scheduler: SchedulerStore,
    pub worker: WorkerStore,
    pub locks: LockStore,
    pub reaper: ReaperStore,
    pub ops: OpsStore,
    pub settings: DatabaseSettings,
    pub types: Arc<JobTypes>,
    pub schedules: Arc<Schedules>,
    pub node: Registration,
    folder: Rc<tempfile::TempDir>,
}

pub fn request(payload: &str) -> EnqueueRequest {
    EnqueueRequest::now(Payload::parse(payload.as_bytes()).unwrap())
}

pub fn later(payload: &str) -> EnqueueRequest {
    EnqueueRequest { when: Some(When::After(Duration::from_secs(3600))), ..request(payload) }
}

pub fn ids(jobs: &[ClaimedJob]) -> Vec<JobId> {
    jobs.iter().map(|job| job.id).collect()
}

pub fn success() -> AttemptResult {
    AttemptResult { output: Some(Output::default()), ..AttemptResult::new(Outcome::Succeeded, None) }
}

pub fn finished(job: &ClaimedJob, result: AttemptResult) -> FinishedAttempt {
    FinishedAttempt {
        job: job.clone(),
        result,
        children: Vec::new(),
        finished: Uptime::now(),
        took: Duration::ZERO,
    }
}

impl Fixture {
    /// Returns whether that was a change.
    pub async fn set_paused(&self, name: &str, paused: bool) -> bool {
        let names = [name.to_owned()];
        let changed = match paused {
            true => self.ops.pause(&names, &Default::default(), "a test").await,
            false => self.ops.resume(&names).await,
        };
        !changed.unwrap().is_empty()
    }

    /// `jobs` is as for [`config`].
    pub async fn new(database: TestDatabase, jobs: &str) -> Self {
        let folder = Rc::new(tempfile::tempdir().unwrap());
        Self::join(private_tables(database, folder.path()), folder, jobs).await
    }

    /// Another node on the same tables.
    pub async fn peer(&self, jobs: &str) -> Self {
        Self::join(self.settings.clone(), self.folder.clone(), jobs).await
    }

    async fn join(settings: DatabaseSettings, folder: Rc<tempfile::TempDir>, jobs: &str) -> Self {
        let config = config(jobs);
        let store = Store::open(&settings, Tables::Upgrade).await.unwrap();
        let (scheduler, now) = (store.for_scheduler(), store.now().await.unwrap());
        let loaded = |name: &String| {
            let spec = config.schedules.get(name).map(|schedule| schedule.spec()).unwrap_or_default();
            let rules = Some(TypeRules::new(&config.types[name], None));
            (
                name.clone(),
                LoadedType {
                    schedule: ScheduleVersion { spec, loaded_at: now },
                    runs: true,
                    fires: true,
                    rules,
                },
            )
        };
        let identity = identity(16);
        let node = Registration {
            revision: identity.id.0,
            types: Arc::new(config.types.keys().map(loaded).collect()),
            ..Registration::new(identity, None, now)
        };
        scheduler.save_policies(&config.types, &node.identity).await.unwrap();
        scheduler.heartbeat(&node, &Default::default()).await.unwrap();
        Self {
            dispatcher: store.for_dispatcher(),
            scheduler,
            worker: store.for_worker(),
            locks: store.for_locks(),
            reaper: store.for_reaper(),
            ops: store.for_ops(),
            store,
            settings,
            types: config.types,
            schedules: config.schedules,
            node,
            folder,
        }
    }

    /// Tests write `@jobs` for that table with its prefix.
    pub fn with_prefix(&self, sql: &str) -> String {
        sql.replace('@', &self.settings.table_prefix)
    }

    pub async fn sql(&self, sql: impl AsRef<str>) {
        self.store.db.write(async |tx| tx.execute_raw(&self.with_prefix(sql.as_ref())).await).await.unwrap();
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let rows = self.store.db.read(async |db| db.execute_raw(&self.with_prefix(sql)).await).await;
        rows.unwrap()[0].try_get_by_index(0).unwrap()
    }

    /// A connection such as an application has, with none of the store's time limits.
    pub async fn application(&self) -> DatabaseConnection {
        use crate::domain::settings::DatabaseUrl::{MySql, Postgres, Sqlite};
        let url = match &self.settings.url {
            Postgres(url) | MySql(url) => url.expose().to_owned(),
            file @ Sqlite(_) => file.to_string(),
        };
        sea_orm::Database::connect(url).await.unwrap()
    }

    /// An application's transaction that has inserted a job of type `a` with the payload `1`.
    pub async fn uncommitted_insert(&self) -> DatabaseTransaction {
        let transaction = self.application().await.begin().await.unwrap();
        let insert = self.with_prefix("INSERT INTO @jobs (type, payload) VALUES ('a', '1')");
        transaction.execute_unprepared(&insert).await.unwrap();
        transaction
    }

    /// An application's transaction that has changed the rows which `update` names.
    pub async fn hold(&self, update: &str) -> DatabaseTransaction {
        let transaction = self.application().await.begin().await.unwrap();
        transaction.execute_unprepared(&self.with_prefix(update)).await.unwrap();
        transaction
    }

    /// A trigger that refuses each `INSERT`, `UPDATE` or `DELETE` of a job for which `condition` holds.
    pub async fn refuse(&self, change: &str, condition: &str) {
        let head = format!("CREATE TRIGGER @refuse BEFORE {change} ON @jobs FOR EACH ROW");
        let statements = match self.store.db.dialect().backend() {
            DbBackend::Postgres => format!(
                "CREATE FUNCTION @refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not this one''; END';
                 {head} WHEN ({condition}) EXECUTE FUNCTION @refuse()"
            ),
            DbBackend::MySql => format!(
                "{head} IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not this one'; END IF"
            ),
            _ => format!("{head} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'not this one'); END"),
        };
        self.application().await.execute_unprepared(&self.with_prefix(&statements)).await.unwrap();
    }

    pub async fn now(&self) -> Time {
        self.store.now().await.unwrap()
    }

    pub async fn enqueue_all(
        &self,
        name: &str,
        requests: impl IntoIterator<Item = EnqueueRequest>,
    ) -> Vec<Enqueued> {
        let jobs: Vec<NewJob> =
            requests.into_iter().map(|it| NewJob::new(&self.types[name], it).unwrap()).collect();
        self.ops.enqueue(|| jobs.iter().cloned(), |_| ()).await.unwrap()
    }

    pub async fn enqueue(&self, name: &str, payload: &str) -> JobId {
        self.enqueue_all(name, [request(payload)]).await[0].id
    }

    pub async fn heads(&self) -> Vec<Head> {
        self.dispatcher.poll(&self.types, None).await.unwrap().scan.unwrap().heads
    }

    /// Admits, promotes and unparks whatever is due.
    pub async fn keep_up(&self) {
        for typed in self.typed(self.heads().await) {
            match typed.head.stage {
                Stage::New => drop(self.dispatcher.admit(&[typed.job_type]).await.unwrap()),
                Stage::Delayed => drop(self.dispatcher.promote(&typed).await.unwrap()),
                _ => {}
            }
        }
        self.dispatcher.unpark_due(&Default::default()).await.unwrap();
    }

    pub async fn claim(&self, slots: usize) -> Vec<ClaimedJob> {
        self.claim_as(ClaimId::random(), slots).await
    }

    pub async fn claim_as(&self, claim: ClaimId, slots: usize) -> Vec<ClaimedJob> {
        self.finish_and_claim(&[], self.heads().await, claim, slots).await
    }

    /// One round, as the Dispatcher makes it with no Redis.
    pub async fn finish_and_claim(
        &self,
        results: &[FinishedAttempt],
        heads: Vec<Head>,
        claim: ClaimId,
        slots: usize,
    ) -> Vec<ClaimedJob> {
        let mut heads = self.typed(heads);
        heads.retain(|typed| typed.head.stage >= Stage::Ready);
        heads.sort_by_key(|typed| (typed.head.job_type.clone(), typed.head.stage));
        heads.dedup_by_key(|typed| (typed.head.job_type.clone(), typed.head.stage));
        self.finish_and_claim_at(results, &heads, claim, slots).await
    }

    pub async fn finish_and_claim_at(
        &self,
        results: &[FinishedAttempt],
        heads: &[TypedHead],
        claim: ClaimId,
        slots: usize,
    ) -> Vec<ClaimedJob> {
        let plan = self
            .dispatcher
            .plan(heads, &Vacancies { slots, ..Vacancies::default() }, 256, "host")
            .await
            .unwrap();
        let claimer = Claimer { node: &self.node.identity, claim };
        let mut claimed = self.complete_and_claim(results, &plan.plain, claimer).await;
        claimed.extend(self.claim_gated(plan, claim).await);
        claimed
    }

    pub async fn claim_gated(&self, plan: ClaimPlan, claim: ClaimId) -> Vec<ClaimedJob> {
        let claimer = Claimer { node: &self.node.identity, claim };
        let granted = |candidate: &Candidate| AnsweredCandidate {
            candidate: candidate.clone(),
            grant: RedisGrant::Granted(None),
        };
        let (mut left, mut started) = (plan.candidates, Vec::new());
        for group in self.dispatcher.direct_groups(&left) {
            let group = Vec::from_iter(left.iter().filter(|it| group.contains(&it.id)).map(granted));
            started.extend(self.dispatcher.start_directly(&group, claimer).await.unwrap().jobs);
        }
        left.retain(|candidate| !ids(&started).contains(&candidate.id));
        if !left.is_empty() {
            let left = Vec::from_iter(left.iter().map(granted));
            started.extend(self.dispatcher.claim_gated(&left, &plan.runners_up, claimer).await.unwrap().jobs);
        }
        started
    }

    pub async fn claim_one(&self) -> ClaimedJob {
        self.claim(1).await.pop().expect("a job is ready")
    }

    pub async fn finish_all(&self, jobs: impl IntoIterator<Item = (&ClaimedJob, AttemptResult)>) {
        let results: Vec<FinishedAttempt> =
            jobs.into_iter().map(|(job, result)| finished(job, result)).collect();
        let claimer = Claimer { node: &self.node.identity, claim: ClaimId::random() };
        self.complete_and_claim(&results, &[], claimer).await;
    }

    /// Like a node that hands over no lock key itself.
    async fn complete_and_claim(
        &self,
        results: &[FinishedAttempt],
        wanted: &[PlainClaim],
        claimer: Claimer<'_>,
    ) -> Vec<ClaimedJob> {
        let claimed = self.dispatcher.complete_and_claim(results, wanted, claimer).await.unwrap();
        if !claimed.freed.is_empty() {
            self.dispatcher
                .unpark_due(&claimed.freed.into_iter().map(|(lock, _)| lock).collect())
                .await
                .unwrap();
        }
        claimed.jobs
    }

    pub async fn finish(&self, job: &ClaimedJob, result: AttemptResult) {
        self.finish_all([(job, result)]).await;
    }

    pub async fn expire_leases(&self) {
        self.sql("UPDATE @jobs SET locked_until = 1 WHERE status = 1").await;
        self.sql("UPDATE @cron_locks SET expires_at = 1").await;
    }

    /// Makes every delayed job due, and queues it.
    pub async fn end_delays(&self) {
        self.sql("UPDATE @jobs SET place = 1, ready_at = 1 WHERE stage = 1").await;
        self.keep_up().await;
    }

    pub async fn job(&self, id: JobId) -> Job {
        self.ops.job(id).await.unwrap().unwrap()
    }

    /// Oldest first.
    pub async fn jobs(&self, name: &str) -> Vec<Job> {
        let filter = Filter { job_type: Some(name.to_owned()), ..Filter::default() };
        self.ops.list(&filter, 10_000, Payloads::Whole).await.unwrap().items.into_iter().rev().collect()
    }

    pub async fn outcomes(&self, id: JobId) -> Vec<Outcome> {
        self.job(id).await.history.unwrap().iter().filter_map(|attempt| attempt.outcome).collect()
    }

    pub fn typed(&self, heads: Vec<Head>) -> Vec<TypedHead> {
        heads
            .into_iter()
            .filter_map(|head| Some((self.types.get(&head.job_type)?.clone(), head)))
            .map(|(job_type, head)| TypedHead::new(head, job_type))
            .collect()
    }
}
