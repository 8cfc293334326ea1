//! Stops a node in order: the port and claiming, then running work and the workers, and renewals last.

use super::state::{Mode, RunningNode};
use super::systemd;
use crate::actors::messages::{Drain, Interrupt};
use crate::app::error::AppError;
use crate::domain::cluster::Departure;
use std::{io, sync::atomic::Ordering, time::Duration};
use tokio::signal::unix::{Signal, SignalKind, signal};

const GOODBYE_WITHIN: Duration = Duration::from_secs(2);

/// SIGTERM and SIGINT, which mean the same.
pub struct Stops([Signal; 2]);

impl Stops {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

impl RunningNode {
    pub(super) async fn stop(mut self, stops: &mut Stops) -> Result<(), AppError> {
        let server = self.server.take();
        let closing = async {
            if let Some(server) = server {
                server.stop().await;
            }
        };
        let ((), drained) = tokio::join!(closing, self.drain(stops));
        tokio::select! {
            _ = self.actors.worker.send(Drain) => {}
            () = stops.next() => {}
        }
        // If the drain or this clean-up fails, the sentinel is kept, and ends the node's leases after its exit.
        if drained.is_ok()
            && let Ok(Ok(_)) =
                tokio::time::timeout(GOODBYE_WITHIN, self.locks.recover(self.identity.id, Departure::Stopped))
                    .await
        {
            self.sentinel.dismiss();
        }
        // `cronce tick` stays silent, since cron would mail every line that it prints.
        if self.mode == Mode::Run {
            self.metrics.log();
        }
        self.store.close().await;
        drained
    }

    async fn drain(&self, stops: &mut Stops) -> Result<(), AppError> {
        let limit = self.config.borrow().node.drain_timeout;
        self.metrics.is_draining.store(true, Ordering::Relaxed);
        self.actors.scheduler.do_send(Drain);
        let mut drained = std::pin::pin!(self.actors.dispatcher.send(Drain));
        if self.mode == Mode::Run {
            tracing::info!("draining: running jobs may finish; a second signal stops them");
            systemd::tell(systemd::STOPPING);
        }
        tokio::select! {
            done = &mut drained => return done?.map_err(AppError::from),
            () = stops.next() => {}
            () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => {}
        }
        tracing::warn!("stopping the jobs that still run");
        self.actors.worker.do_send(Interrupt);
        self.actors.dispatcher.do_send(Interrupt);
        drained.await?.map_err(AppError::from)
    }
}
