//! The life of a node: start, run or tick, drain.

mod reload;
mod start;
mod stop;

use super::actors::Actors;
use super::{AppError, sentinel::Sentinel};
use crate::actors::messages::{Finish, Load, Sweep};
use crate::config::Config;
use crate::domain::cluster::Identity;
use crate::http::Server;
use crate::locks::Locks;
use crate::store::Store;
use crate::telemetry::Metrics;
use sd_notify::NotifyState;
use std::{net::SocketAddr, sync::Arc};
use stop::Stops;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Until told to stop.
    Run,
    /// Fires what is due, and runs jobs until none is ready.
    Tick,
    /// Only fires what is due, since another process runs the jobs.
    Fire,
}

/// Flags that win over the config, also after a reload.
#[derive(Default)]
pub struct Overrides {
    pub host: Option<String>,
    pub name: Option<String>,
    pub queues: Option<Vec<String>>,
    pub listen: Option<SocketAddr>,
}

struct Node {
    mode: Mode,
    identity: Arc<Identity>,
    config: watch::Sender<Arc<Config>>,
    store: Store,
    locks: Locks,
    sentinel: Sentinel,
    actors: Actors,
    server: Option<Server>,
    metrics: Arc<Metrics>,
}

pub async fn run(config: Config, overrides: Overrides, mode: Mode) -> Result<(), AppError> {
    super::exit_on_panic();
    let (mut stops, reloads) = (Stops::listen()?, signal(SignalKind::hangup())?);
    let node = tokio::select! {
        started = Node::start(config, overrides, mode) => started?,
        () = stops.next() => return Ok(()),
    };
    let lived = tokio::select! {
        lived = node.live(reloads) => lived,
        () = stops.next() => Ok(()),
    };
    lived.and(node.stop(&mut stops).await)
}

impl Node {
    async fn live(&self, mut reloads: Signal) -> Result<(), AppError> {
        let types = self.config.borrow().types.clone();
        let loaded = self.actors.scheduler.send(Load(types.clone())).await?.map_err(AppError::Failed);
        if self.mode == Mode::Fire {
            return loaded;
        }
        self.actors.dispatcher.send(Load(types)).await?.map_err(AppError::Failed)?;
        if self.mode == Mode::Tick {
            return tokio::select! {
                finished = self.finish() => finished.and(loaded),
                never = self.follow_edits() => match never {},
            };
        }
        // If loading failed, the Scheduler has said why and goes on trying.
        self.say_ready();
        while reloads.recv().await.is_some() {
            self.reload().await;
        }
        Ok(())
    }

    fn say_ready(&self) {
        let config = self.config.borrow();
        tracing::info!(
            node = self.identity.name,
            store = config.database.url.to_string(),
            redis = config.redis.as_ref().map(ToString::to_string),
            listen = self.server.as_ref().map(Server::address),
            types = config.types.len(),
            "node ready"
        );
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
    }

    async fn finish(&self) -> Result<(), AppError> {
        let Actors { scheduler, dispatcher, reaper, .. } = &self.actors;
        scheduler.send(Finish).await?.map_err(AppError::Failed)?;
        let swept = reaper.send(Sweep).await?;
        dispatcher.send(Finish).await?.and(swept).map_err(AppError::Failed)
    }
}
