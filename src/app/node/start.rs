//! Opens the port and the stores, and then starts the parts of a node.

use super::state::{Mode, Overrides, RunningNode};
use super::timers::{log_every, watch_process};
use crate::app::{actors::Actors, backend::Backend, error::AppError, process::host_name, sentinel::Sentinel};
use crate::config::{Config, HttpSettings};
use crate::domain::cluster::{Identity, Registration};
use crate::domain::{ids::NodeId, settings::RedisSettings, words::printable};
use crate::http::Server;
use crate::locks::Locks;
use crate::redis::Redis;
use crate::runner::{Descriptors, Guardians, children::Children};
use crate::store::Tables;
use crate::telemetry::Metrics;
use std::sync::Arc;
use tokio::sync::watch;

impl RunningNode {
    /// It starts no process and no actor until after its last `await`, so a signal may cancel it safely.
    pub(super) async fn start(config: Config, overrides: Overrides, mode: Mode) -> Result<Self, AppError> {
        let http = HttpSettings { listen: overrides.listen.or(config.http.listen), ..config.http.clone() };
        http.check_exposure().map_err(AppError::Usage)?;
        let listener = match http.listen.filter(|_| mode == Mode::Run) {
            Some(address) => Some(Server::bind(address).await?),
            None => None,
        };
        if let Some(settings) = &config.redis {
            check_redis(settings).await?;
        }
        let backend = Backend::open(&config, Tables::Upgrade).await?;
        let store = backend.store.clone();
        for warning in store.warnings().await? {
            tracing::warn!("{warning}");
        }
        let started_at = store.now().await?;

        let identity = Arc::new(identity(&config, overrides));
        warn_of(&config, &identity);
        let children = Children::adopt()?;
        let descriptors = Descriptors::share_out(listener.is_some())?;
        if descriptors.attempts < identity.concurrency {
            let (Descriptors { limit, attempts, .. }, all) = (descriptors, identity.concurrency);
            tracing::warn!(
                "the limit of {limit} open files allows only {attempts} of the {all} slots; raise it"
            );
        }
        let sentinel = Sentinel::post(&children, config.stores(), identity.id);
        let registration = Registration::new(identity.clone(), sentinel.proof(), started_at);
        let locks = Locks { store: Some(store.for_locks()), redis: backend.redis.clone(), node: identity.id };
        let guardians = Guardians::new(children, sentinel.presence());
        let metrics = Arc::<Metrics>::default();
        actix::spawn(log_every(config.log.metrics_interval, metrics.clone()));
        metrics.actors_thread.note();
        metrics.by_type.load(&config.types);
        actix::spawn(watch_process(metrics.clone()));
        let config = watch::Sender::new(Arc::new(config));
        let actors = Actors::start(
            backend,
            &locks,
            registration,
            guardians,
            descriptors,
            config.subscribe(),
            &metrics,
        );
        let node = Self { mode, identity, config, store, locks, sentinel, actors, server: None, metrics };
        let serve = |listener| {
            Server::start(
                listener,
                descriptors.http_clients,
                node.ops_source(),
                node.config.subscribe(),
                &node.metrics,
            )
        };
        Ok(Self { server: listener.map(serve).transpose()?, ..node })
    }
}

fn identity(config: &Config, overrides: Overrides) -> Identity {
    let host = overrides.host.or(config.node.host.clone()).unwrap_or_else(host_name);
    let name = overrides.name.or(config.node.name.clone());
    Identity {
        id: NodeId::random(),
        name: name.unwrap_or_else(|| format!("{host}-{}", std::process::id())),
        host,
        concurrency: config.node.concurrency,
        queues: overrides.queues.unwrap_or_else(|| config.node.queues.clone()),
        queue_concurrency: config.node.queue_concurrency.clone(),
    }
}

/// A Redis that is down only makes jobs with locks wait. One that refuses the password never recovers.
async fn check_redis(settings: &RedisSettings) -> Result<(), AppError> {
    let redis = Redis::new(settings).map_err(|error| AppError::Usage(error.to_string()))?;
    match redis.check(NodeId::random()).await {
        Ok(()) => {
            if let Some(warning) = redis.eviction_warning().await {
                tracing::warn!("{warning}");
            }
        }
        Err(error) if error.is_misconfiguration => return Err(error.into()),
        Err(error) => {
            tracing::warn!(error = error.to_string(), "cannot use Redis; jobs that need a lock will wait")
        }
    }
    Ok(())
}

pub(super) fn warn_of(config: &Config, identity: &Identity) {
    for warning in &config.warnings {
        tracing::warn!("{}", printable(warning));
    }
    for queue in identity.queues.iter().filter(|queue| !config.types.values().any(|it| it.queue == **queue)) {
        tracing::warn!(queue, "no job type is in this queue");
    }
}
