//! These use `url` jobs, since a command needs the real binary for its guardian.

use super::harness::{Inbox, inbox, start, with_actors};
use crate::actors::messages::{Interrupt, LeaseNews, SaveResult, Start};
use crate::actors::{Worker, WorkerPeers};
use crate::domain::uptime::Uptime;
use crate::runner::Guardians;
use crate::store::tests::fixture::*;
use crate::testing::eventually;
use actix::Addr;
use std::{rc::Rc, sync::Arc};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

struct Scene {
    it: Fixture,
    server: TcpListener,
    worker: Addr<Worker>,
    results: Inbox<SaveResult>,
}

impl Scene {
    async fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let it =
            Fixture::new(TestDatabase::Sqlite, &format!("a url = 'http://{}'", server.local_addr().unwrap()))
                .await;
        let (dispatcher, results) = inbox();
        let (guardians, peers) =
            (Guardians::new(Rc::default(), None), WorkerPeers { results: dispatcher, capacity: inbox().0 });
        let worker = start(Worker::new("node".into(), guardians, it.worker.clone(), peers, Arc::default()));
        Self { it, server, worker, results }
    }

    async fn hand_over_a_job(&self) -> ClaimedJob {
        self.it.enqueue("a", "\"end\"").await;
        let job = self.it.claim_one().await;
        self.worker.do_send(Start { jobs: vec![job.clone()], since: Uptime::now() });
        job
    }

    /// Returns once the job's whole request has arrived, with the connection on which it awaits its reply.
    async fn start_a_job(&self) -> (ClaimedJob, TcpStream) {
        let job = self.hand_over_a_job().await;
        let (mut connection, _) = eventually("the job connects", self.server.accept()).await.unwrap();
        let mut request = Vec::new();
        while !request.ends_with(job.payload.as_bytes()) {
            request.push(connection.read_u8().await.unwrap());
        }
        (job, connection)
    }

    async fn next_outcome(&mut self) -> (JobId, Outcome) {
        let SaveResult(attempt) = self.results.next().await;
        (attempt.job.id, attempt.result.outcome)
    }
}

#[test]
fn it_runs_a_job_and_sends_back_its_result_with_its_token() {
    with_actors(async {
        let mut scene = Scene::new().await;
        let (job, mut connection) = scene.start_a_job().await;
        connection.write_all(b"HTTP/1.1 503 Busy\r\ncontent-length: 5\r\n\r\nlater").await.unwrap();
        let SaveResult(FinishedAttempt { job: sent_back, result, .. }) = scene.results.next().await;
        assert_eq!(
            (sent_back.token, result.outcome, result.http_status),
            (job.token, Outcome::Failed, Some(503))
        );
        assert_eq!(result.output.unwrap().text(), "later");
    });
}

#[test]
fn it_stops_only_the_attempt_that_was_cancelled() {
    with_actors(async {
        let mut scene = Scene::new().await;
        let ((cancelled, _held), (other, mut connection)) =
            (scene.start_a_job().await, scene.start_a_job().await);
        scene.it.ops.cancel(&[cancelled.id], &ById, false).await.unwrap();
        assert_eq!(scene.next_outcome().await, (cancelled.id, Outcome::Cancelled));
        connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        assert_eq!(scene.next_outcome().await, (other.id, Outcome::Succeeded));
    });
}

#[test]
fn an_attempt_is_lost_with_its_lease_or_at_its_deadline() {
    with_actors(async {
        let mut scene = Scene::new().await;
        for deadline in [None, Some(Uptime::now())] {
            let (job, _held) = scene.start_a_job().await;
            scene.worker.do_send(LeaseNews { token: job.token, deadline });
            let outcome = tokio::time::timeout(job.job_type.lease.length() / 2, scene.next_outcome()).await;
            assert_eq!(outcome, Ok((job.id, Outcome::Lost)), "the first deadline would have come later");
        }
    });
}

#[test]
fn an_interrupt_stops_what_runs_and_what_arrives_later() {
    with_actors(async {
        let mut scene = Scene::new().await;
        let (running, _held) = scene.start_a_job().await;
        scene.worker.do_send(Interrupt);
        assert_eq!(scene.next_outcome().await, (running.id, Outcome::Interrupted));
        let later = scene.hand_over_a_job().await;
        assert_eq!(scene.next_outcome().await, (later.id, Outcome::Interrupted));
    });
}
