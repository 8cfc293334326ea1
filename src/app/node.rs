//! The life of a node: start, reload, drain.

use super::actors::Actors;
use super::sentinel::Sentinel;
use super::{AppError, Backend};
use crate::actors::messages::{Drain, Finish, Interrupt, Load, Sweep};
use crate::config::Config;
use crate::domain::cluster::{Identity, Phase};
use crate::domain::ids::NodeId;
use crate::domain::words::printable;
use crate::http::Server;
use crate::locks::{Locks, Redis};
use crate::runner::{Guardians, children::Children};
use crate::store::{Registration, Tables};
use crate::telemetry::Metrics;
use sd_notify::NotifyState;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, atomic::Ordering};
use std::time::Duration;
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
    actors: Actors,
    config: watch::Sender<Arc<Config>>,
    metrics: Arc<Metrics>,
}

struct Stops([Signal; 2]);

impl Stops {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub async fn run(config: Config, overrides: Overrides, mode: Mode) -> Result<(), AppError> {
    super::exit_on_panic();
    let mut stops = Stops([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
    let mut reloads = signal(SignalKind::hangup())?;
    let identity = Arc::new(identity(&config, &overrides));
    let http = crate::config::HttpSettings {
        listen: overrides.listen.or(config.http.listen),
        ..config.http.clone()
    };
    http.check_exposure().map_err(AppError::Usage)?;
    let opening = async {
        let listener = match http.listen.filter(|_| mode == Mode::Run) {
            Some(address) => Some(Server::bind(address).await?),
            None => None,
        };
        if let Some(settings) = &config.redis {
            check_redis(&Redis::new(settings).map_err(|error| AppError::Usage(error.to_string()))?).await?;
        }
        let backend =
            Backend::open(&config, if mode == Mode::Run { Tables::Upgrade } else { Tables::CreateIfNone })
                .await?;
        Ok::<_, AppError>((listener, backend.store.now().await?, backend))
    };
    let (listener, started_at, backend) =
        tokio::select! { opened = opening => opened?, () = stops.next() => return Ok(()) };
    warn_of(&config, &identity);

    let (store, children, metrics) = (backend.store.clone(), Children::adopt()?, Arc::<Metrics>::default());
    let locks = Locks { store: Some(store.clone()), redis: backend.redis.clone(), node: identity.id };
    let sentinel = Sentinel::post(&children, config.stores(), identity.id);
    let registration = Registration {
        identity: identity.clone(),
        presence: sentinel.proof(),
        started_at,
        phase: Phase::Active,
        revision: 0,
        manifest: Arc::default(),
    };
    let guardians = Guardians::new(children, sentinel.presence());
    let actors = Actors::start(backend, &locks, registration, guardians, config.retention, &metrics);
    let node = Node { actors, config: watch::Sender::new(Arc::new(config)), metrics };
    let config = node.config.borrow().clone();
    let server = listener
        .map(|listener| Server::start(listener, http, &store, node.config.subscribe(), &node.metrics));
    let server = server.transpose()?;

    let living = async {
        let loaded = node.actors.scheduler.send(Load(config.types.clone())).await?;
        if mode == Mode::Fire {
            return loaded.map_err(AppError::Failed);
        }
        node.actors.dispatcher.send(Load(config.types.clone())).await?.map_err(AppError::Failed)?;
        if mode == Mode::Tick {
            let finished = tokio::select! { finished = node.finish() => finished, never = node.follow_edits(&identity) => match never {} };
            return finished.and(loaded.map_err(AppError::Failed));
        }
        // If loading failed, the Scheduler has said why and goes on trying.
        let (listen, redis) =
            (server.as_ref().map(Server::address), config.redis.as_ref().map(ToString::to_string));
        let (name, store) = (identity.name.as_str(), config.database.url.to_string());
        tracing::info!(node = name, store, redis, listen, types = config.types.len(), "node ready");
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
        while reloads.recv().await.is_some() {
            node.reload(&identity).await;
        }
        Ok(())
    };
    let (metrics, interval) = (node.metrics.clone(), config.log.metrics_interval);
    actix::spawn(async move {
        loop {
            tokio::time::sleep(interval).await;
            metrics.log();
        }
    });
    let lived = tokio::select! { lived = living => lived, () = stops.next() => Ok(()) };

    let closing = async {
        if let Some(server) = server {
            server.stop().await;
        }
    };
    let ((), drained) = tokio::join!(closing, node.drain(config.node.drain_timeout, &mut stops, mode));
    // If anything is left unsaid to the stores, the sentinel says it once this process is gone.
    if drained.is_ok()
        && matches!(tokio::time::timeout(Duration::from_secs(2), locks.recover(identity.id)).await, Ok(Ok(_)))
    {
        sentinel.dismiss();
    }
    // From a crontab, every line on stderr is a mail.
    if mode == Mode::Run {
        node.metrics.log();
    }
    store.close().await;
    lived.and(drained)
}

impl Node {
    async fn finish(&self) -> Result<(), AppError> {
        let Actors { scheduler, dispatcher, reaper, .. } = &self.actors;
        scheduler.send(Finish).await?.map_err(AppError::Failed)?;
        let swept = reaper.send(Sweep).await?;
        dispatcher.send(Finish).await?.and(swept).map_err(AppError::Failed)
    }

    /// A tick has no supervisor to signal it, and a long job or a steady queue may keep it alive across a deploy.
    async fn follow_edits(&self, identity: &Identity) -> std::convert::Infallible {
        let path = self.config.borrow().path.clone();
        let version = || std::fs::metadata(&path).ok().map(|file| (file.ino(), file.modified().ok()));
        let mut seen = version();
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if std::mem::replace(&mut seen, version()) != seen {
                self.reload(identity).await;
            }
        }
    }

    async fn reload(&self, identity: &Identity) {
        let current = self.config.borrow().clone();
        let loaded = match Config::load(&current.path) {
            Ok(loaded) => loaded,
            Err(error) => {
                return tracing::error!(
                    error = printable(&error.to_string()),
                    "reload refused; nothing changed"
                );
            }
        };
        let settings = |it: &Config| (it.stores(), it.node.clone(), it.http.clone(), it.log, it.retention);
        if settings(&loaded) != settings(&current) {
            tracing::warn!("only job types are reloaded; the other changes need a restart");
        }
        warn_of(&loaded, identity);
        let types = loaded.types;
        self.config.send_replace(Arc::new(Config {
            types: types.clone(),
            timezone: loaded.timezone,
            ..(*current).clone()
        }));
        self.actors.dispatcher.do_send(Load(types.clone()));
        // If the store is away, the Scheduler says so and goes on trying.
        let _ = self.actors.scheduler.send(Load(types.clone())).await;
        tracing::info!(types = types.len(), "config reloaded");
    }

    /// Stops claiming, then waits for running work. Renewals go on to the end.
    async fn drain(&self, limit: Option<Duration>, stops: &mut Stops, mode: Mode) -> Result<(), AppError> {
        self.metrics.is_draining.store(true, Ordering::Relaxed);
        self.actors.scheduler.do_send(Drain);
        let mut drained = std::pin::pin!(self.actors.dispatcher.send(Drain));
        if mode == Mode::Run {
            tracing::info!("draining: running jobs may finish; a second signal stops them");
            let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
        }
        tokio::select! {
            done = &mut drained => return done?.map_err(AppError::Failed),
            () = stops.next() => {}
            () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => {}
        }
        tracing::warn!("stopping the jobs that still run");
        self.actors.worker.do_send(Interrupt);
        self.actors.dispatcher.do_send(Interrupt);
        drained.await?.map_err(AppError::Failed)
    }
}

fn identity(config: &Config, overrides: &Overrides) -> Identity {
    let host = overrides.host.clone().or(config.node.host.clone()).unwrap_or_else(super::host_name);
    let name = overrides.name.clone().or(config.node.name.clone());
    Identity {
        id: NodeId::random(),
        name: name.unwrap_or_else(|| format!("{host}-{}", std::process::id())),
        host,
        concurrency: config.node.concurrency,
        queues: overrides.queues.clone().unwrap_or_else(|| config.node.queues.clone()),
    }
}

/// A Redis that is down only makes jobs with locks wait. One that refuses the password never recovers.
async fn check_redis(redis: &Redis) -> Result<(), AppError> {
    match redis.ping().await {
        Ok(()) => redis.eviction_warning().await.into_iter().for_each(|warning| tracing::warn!("{warning}")),
        Err(error) if error.is_misconfiguration => return Err(error.into()),
        Err(error) => {
            tracing::warn!(error = error.to_string(), "cannot reach Redis; jobs that need a lock will wait")
        }
    }
    Ok(())
}

fn warn_of(config: &Config, identity: &Identity) {
    config.warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
    for queue in identity.queues.iter().filter(|queue| !config.types.values().any(|it| it.queue == **queue)) {
        tracing::warn!(queue, "no job type is in this queue");
    }
}
