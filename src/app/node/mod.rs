//! The life of a node: start, run or tick, drain.

mod alerts;
mod reload;
mod start;
mod state;
mod stop;
mod systemd;
mod timers;

pub use state::{Mode, Overrides};

use super::{actors::Actors, error::AppError, process::exit_on_panic};
use crate::actors::messages::{Finish, Sweep};
use crate::config::Config;
use crate::http::Server;
use alerts::AlertWatch;
use state::RunningNode;
use stop::Stops;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub async fn run(config: Config, overrides: Overrides, mode: Mode) -> Result<(), AppError> {
    exit_on_panic();
    let (mut stops, reloads) = (Stops::listen()?, signal(SignalKind::hangup())?);
    let node = tokio::select! {
        started = RunningNode::start(config, overrides, mode) => started?,
        () = stops.next() => return Ok(()),
    };
    let lived = tokio::select! {
        lived = node.live(reloads) => lived,
        () = stops.next() => Ok(()),
    };
    lived.and(node.stop(&mut stops).await)
}

impl RunningNode {
    async fn live(&self, mut reloads: Signal) -> Result<(), AppError> {
        let loaded = self.actors.scheduler.send(self.load_message()).await?.map_err(AppError::from);
        if self.mode == Mode::Fire {
            return loaded.and(self.actors.scheduler.send(Finish).await?.map_err(AppError::from));
        }
        self.actors.worker.do_send(self.load_message());
        self.actors.dispatcher.send(self.load_message()).await??;
        let mut alerts = AlertWatch::new(self);
        if self.mode == Mode::Tick {
            return tokio::select! {
                finished = self.finish(alerts) => finished.and(loaded),
                never = self.follow_edits() => match never {},
            };
        }
        // If loading failed, the Scheduler has said why and goes on trying.
        self.say_ready();
        let reloading = async {
            while reloads.recv().await.is_some() {
                self.reload().await;
            }
        };
        tokio::select! {
            () = reloading => Ok(()),
            never = alerts.keep_looking() => match never {},
        }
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
        systemd::tell(systemd::READY);
    }

    async fn finish(&self, mut alerts: AlertWatch<'_>) -> Result<(), AppError> {
        let Actors { scheduler, dispatcher, reaper, .. } = &self.actors;
        let fired = scheduler.send(Finish).await?;
        let swept = reaper.send(Sweep).await?;
        // The first look is waited for, so that even a pass with no job to run has one, and sends its alerts.
        alerts.look().await;
        let finished = tokio::select! {
            finished = dispatcher.send(Finish) => finished?,
            never = alerts.keep_looking() => match never {},
        };
        Ok(finished.and(swept).and(fired)?)
    }
}
