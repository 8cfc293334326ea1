//! Opens the stores, and carries wakes between nodes: through Redis if there is one, else by NOTIFY.

use super::error::AppError;
use crate::actors::PollPace;
use crate::config::Config;
use crate::domain::{backoff::reconnect_pause, queue::wake::Wake};
use crate::redis::Redis;
use crate::store::{Announcement, Store, Tables, WakeChannel};
use std::time::Duration;
use tokio::sync::mpsc;

pub struct Backend {
    pub store: Store,
    pub redis: Option<Redis>,
    wakes: WakeChannel,
    /// The wakes of this process's commits that other nodes have not been told of yet.
    unpublished: mpsc::UnboundedReceiver<Announcement>,
}

impl Backend {
    pub async fn open(config: &Config, tables: Tables) -> Result<Self, AppError> {
        let redis = config
            .redis
            .as_ref()
            .map(Redis::new)
            .transpose()
            .map_err(|error| AppError::Usage(error.to_string()))?;
        let redis = if config.is_redis_alone() { redis } else { redis.map(Redis::beside_shared_database) };
        let mut store = Store::open(&config.database, tables).await?;
        let (wakes, unpublished) = store.announce_commits(redis.is_none());
        Ok(Self { store, redis, wakes, unpublished })
    }

    /// Nothing but a poll finds a row that an application inserted. With no wakes, polls find all other work too.
    pub fn poll_pace(&self) -> PollPace {
        let gets_wakes = self.redis.is_some() || self.wakes.uses_notify();
        let (interval, between_costly_scans) = match (gets_wakes, self.store.is_sqlite()) {
            (true, _) => (500, 30_000),
            (false, false) => (250, 3000),
            (false, true) => (100, 3000),
        };
        PollPace {
            interval: Duration::from_millis(interval),
            between_costly_scans: Duration::from_millis(between_costly_scans),
        }
    }

    /// Tells the nodes what a command has committed so far.
    pub async fn announce(&mut self) {
        if let Ok(first) = self.unpublished.try_recv() {
            // The nodes poll anyway, so a slow store must not hold up a command.
            let _ = tokio::time::timeout(Duration::from_millis(500), self.publish_waiting(first)).await;
        }
    }

    pub async fn close(mut self) {
        self.announce().await;
        self.store.close().await;
    }

    /// For as long as a node runs, passes its own wakes and those of others to `woken`.
    pub fn relay(mut self, woken: impl Fn(Wake) + Clone + 'static) {
        actix::spawn(listen(self.wakes.clone(), self.redis.clone(), self.redis_channel(), woken.clone()));
        // The node hears its own wakes at once, and publishes them from a second task, which a slow store may hold up.
        let (to_publish, unpublished) = mpsc::unbounded_channel();
        let mut committed = std::mem::replace(&mut self.unpublished, unpublished);
        actix::spawn(async move {
            while let Some(mut announcement) = committed.recv().await {
                woken(announcement.wake.clone());
                // The Dispatcher announces those of these that it cannot start itself.
                announcement.wake.unparked.clear();
                if !announcement.wake.is_empty() {
                    let _ = to_publish.send(announcement);
                }
            }
        });
        actix::spawn(async move {
            while let Some(first) = self.unpublished.recv().await {
                // This node's own claim goes out first.
                tokio::task::yield_now().await;
                self.publish_waiting(first).await;
            }
        });
    }

    /// Publishes `first` and all that wait behind it, as one message.
    async fn publish_waiting(&mut self, mut first: Announcement) {
        while let Ok(next) = self.unpublished.try_recv() {
            first.wake.merge(next.wake);
        }
        match &self.redis {
            Some(redis) => drop(redis.publish(&self.redis_channel(), &first.encode()).await),
            None => drop(self.store.notify(&self.wakes, &first).await),
        }
    }

    fn redis_channel(&self) -> String {
        format!("wake:{}", self.store.id())
    }
}

/// Errors are ignored: the actors report an outage, and until it ends polling finds the work.
async fn listen(wakes: WakeChannel, redis: Option<Redis>, redis_channel: String, woken: impl Fn(Wake)) {
    let heard = |message: &str| {
        if let Some(wake) = wakes.decode(message) {
            woken(wake);
        }
    };
    while redis.is_some() || wakes.uses_notify() {
        match &redis {
            Some(redis) => drop(redis.subscribe(&redis_channel, heard).await),
            None => drop(wakes.listen(&woken).await),
        }
        tokio::time::sleep(reconnect_pause(u32::MAX)).await;
    }
}
