//! A store with job types, and a hand-cranked node.

pub(super) use super::on_every_database;
pub use crate::domain::admission::{NewJob, Request, When};
pub use crate::domain::attempt::{Claimed, Ending, Report};
pub use crate::domain::ids::{ClaimId, Fence, JobId, NodeId, Token};
pub use crate::domain::state::{Outcome, Reason, Stage, State};
pub use crate::store::{Claimer, Store, Tables};
pub use futures_util::future::join_all;
pub use std::time::Duration;

use crate::config::Config;
use crate::domain::cluster::{Definition, Edition, Identity, Phase};
use crate::domain::job::{Filter, Job};
use crate::domain::job_type::JobTypes;
use crate::domain::settings::{DatabaseSettings, DatabaseUrl};
use crate::domain::{frontier::Head, gate::Grant};
use crate::domain::{ids::random_id, lease::Uptime, payload::Payload, time::Time};
use crate::store::sql::sql;
use crate::store::{Bid, Enqueued, Registration};
use std::{path::Path, rc::Rc, sync::Arc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Sqlite,
    Postgres,
    MySql,
}

pub struct Fixture {
    pub store: Store,
    pub settings: DatabaseSettings,
    pub types: Arc<JobTypes>,
    pub node: Registration,
    folder: Rc<tempfile::TempDir>,
}

pub fn settings(server: Server, folder: &Path) -> DatabaseSettings {
    let url = match server {
        Server::Sqlite => "sqlite://test.db".to_owned(),
        Server::Postgres => std::env::var("CRONCE_TEST_POSTGRES").unwrap(),
        Server::MySql => std::env::var("CRONCE_TEST_MYSQL").unwrap(),
    };
    DatabaseSettings {
        url: DatabaseUrl::parse(&url, folder).unwrap(),
        table_prefix: format!("t{:x}_", random_id()),
    }
}

pub fn request(payload: &str) -> Request {
    Request::now(Payload::parse(payload.as_bytes()).unwrap())
}

pub fn ids(jobs: &[Claimed]) -> Vec<JobId> {
    jobs.iter().map(|job| job.id).collect()
}

pub fn success() -> Ending {
    Ending::new(Outcome::Succeeded, None)
}

impl Fixture {
    /// `jobs` is a line for each type: its name, then its keys as in an inline table.
    pub async fn new(server: Server, jobs: &str) -> Self {
        let folder = Rc::new(tempfile::tempdir().unwrap());
        Self::join(settings(server, folder.path()), folder, jobs).await
    }

    /// Another node on the same tables.
    pub async fn peer(&self, jobs: &str) -> Self {
        Self::join(self.settings.clone(), self.folder.clone(), jobs).await
    }

    async fn join(settings: DatabaseSettings, folder: Rc<tempfile::TempDir>, jobs: &str) -> Self {
        let table = |line: &str| match line.trim().split_once(' ') {
            Some((name, keys)) => format!("jobs.{name} = {{ command = 'true', {keys} }}\n"),
            None => format!("jobs.{} = {{ command = 'true' }}\n", line.trim()),
        };
        let types = Config::parse(&jobs.lines().map(table).collect::<String>(), Path::new("test.toml"))
            .unwrap()
            .types;
        let store = Store::open(&settings, Tables::Upgrade).await.unwrap();
        store.save_policies(&types).await.unwrap();
        let (id, now) = (NodeId::random(), store.now().await.unwrap());
        let edition = |job_type| Edition {
            definition: Definition::of(job_type),
            loaded_at: now,
            runs: true,
            fires: true,
        };
        let node = Registration {
            identity: Arc::new(Identity {
                id,
                name: "node".into(),
                host: "host".into(),
                concurrency: 16,
                queues: vec![],
            }),
            presence: None,
            started_at: now,
            phase: Phase::Active,
            revision: id.0,
            manifest: Arc::new(
                types.iter().map(|(name, job_type)| (name.clone(), edition(job_type))).collect(),
            ),
        };
        store.heartbeat(&node).await.unwrap();
        Self { store, settings, types, node, folder }
    }

    pub async fn sql(&self, text: impl Into<String>) {
        let text = text.into();
        self.store.write(async |tx| tx.run(sql!(text.clone())).await).await.unwrap();
    }

    pub async fn number(&self, query: &'static str) -> i64 {
        self.store.read(async |db| db.one(sql!(query)).await).await.unwrap()
    }

    pub async fn now(&self) -> Time {
        self.store.now().await.unwrap()
    }

    pub async fn enqueue_all(
        &self,
        name: &str,
        requests: impl IntoIterator<Item = Request>,
    ) -> Vec<Enqueued> {
        let jobs: Vec<NewJob> =
            requests.into_iter().map(|it| NewJob::admit(&self.types[name], it).unwrap()).collect();
        self.store.enqueue(&jobs, |_| ()).await.unwrap()
    }

    pub async fn enqueue(&self, name: &str, payload: &str) -> JobId {
        self.enqueue_all(name, [request(payload)]).await[0].id
    }

    /// Admits, promotes and wakes whatever is due.
    pub async fn keep_up(&self) {
        for head in self.store.survey().await.unwrap().heads {
            match (head.stage, self.types.get(&head.job_type)) {
                (Stage::New, _) => drop(self.store.admit(&[head], &self.types).await.unwrap()),
                (Stage::Delayed, Some(job_type)) => drop(self.store.promote(&head, job_type).await.unwrap()),
                _ => {}
            }
        }
        self.store.wake_gates().await.unwrap();
    }

    pub async fn claim(&self, slots: usize) -> Vec<Claimed> {
        self.claim_as(ClaimId::random(), slots).await
    }

    pub async fn claim_as(&self, claim: ClaimId, slots: usize) -> Vec<Claimed> {
        self.claim_from(self.store.survey().await.unwrap().heads, claim, slots).await
    }

    /// One round, as the Dispatcher makes it with no Redis.
    pub async fn claim_from(&self, heads: Vec<Head>, claim: ClaimId, slots: usize) -> Vec<Claimed> {
        let due = heads.into_iter().filter(|head| head.stage >= Stage::Ready);
        let heads: Vec<_> =
            due.filter_map(|head| Some((head.clone(), self.types.get(&head.job_type)?.clone()))).collect();
        let plan = self.store.plan(&heads, slots, 256, "host").await.unwrap();
        let claimer = Claimer { node: &self.node.identity, claim };
        let mut claimed = self.store.exchange(&[], &plan.wants, claimer).await.unwrap().claimed;
        let bid = |candidate| Bid { candidate, grant: Grant::Granted(Fence::default()) };
        let bids: Vec<Bid> = plan.candidates.into_iter().map(bid).collect();
        claimed.extend(self.store.claim_gated(&bids, &plan.followers, claimer).await.unwrap().claimed);
        claimed
    }

    pub async fn claim_one(&self) -> Claimed {
        self.claim(1).await.pop().expect("a job is ready")
    }

    pub async fn finish_all(&self, jobs: impl IntoIterator<Item = (&Claimed, Ending)>) {
        let report = |(job, ending): (&Claimed, Ending)| Report {
            id: job.id,
            token: job.token,
            job_type: job.job_type.clone(),
            gates: job.gates.clone(),
            ending,
            ended: Uptime::now(),
        };
        let reports: Vec<Report> = jobs.into_iter().map(report).collect();
        let wants = [];
        self.store
            .exchange(&reports, &wants, Claimer { node: &self.node.identity, claim: ClaimId::random() })
            .await
            .unwrap();
    }

    pub async fn finish(&self, job: &Claimed, ending: Ending) {
        self.finish_all([(job, ending)]).await;
    }

    pub async fn expire_leases(&self) {
        self.sql("UPDATE @jobs SET locked_until = 1 WHERE status = 1").await;
        self.sql("UPDATE @cron_locks SET expires_at = 1").await;
    }

    pub async fn job(&self, id: JobId) -> Job {
        self.store.job(id).await.unwrap().unwrap()
    }

    /// Oldest first.
    pub async fn jobs(&self, name: &str) -> Vec<Job> {
        let filter = Filter { job_type: Some(name.to_owned()), ..Filter::default() };
        self.store
            .list(&filter, 10_000, crate::store::Payloads::Whole)
            .await
            .unwrap()
            .into_iter()
            .rev()
            .collect()
    }

    pub async fn outcomes(&self, id: JobId) -> Vec<Outcome> {
        self.job(id).await.history.unwrap().iter().filter_map(|attempt| attempt.outcome).collect()
    }
}
