//! Opens the stores, and carries wakes between nodes: through Redis if there is one, else by NOTIFY.

use super::AppError;
use crate::config::Config;
use crate::domain::{frontier::Wake, retry::reconnect_pause};
use crate::locks::Redis;
use crate::store::{Announcement, Store, Tables};
use std::time::Duration;
use tokio::sync::mpsc;

pub struct Backend {
    pub store: Store,
    pub redis: Option<Redis>,
    committed: mpsc::UnboundedReceiver<Announcement>,
}

impl Backend {
    pub async fn open(config: &Config, tables: Tables) -> Result<Self, AppError> {
        let redis = config
            .redis
            .as_ref()
            .map(Redis::new)
            .transpose()
            .map_err(|error| AppError::Usage(error.to_string()))?;
        let mut store = Store::open(&config.database, tables).await?;
        let committed = store.announcements(redis.is_none());
        Ok(Self { store, redis, committed })
    }

    /// The longest pause between two surveys. It is all that finds a row that an application inserted.
    pub fn poll_interval(&self) -> Duration {
        let is_woken = self.redis.is_some() || self.store.notifies();
        Duration::from_millis(if is_woken {
            500
        } else if self.store.is_sqlite() {
            100
        } else {
            250
        })
    }

    /// Tells the nodes what a command has committed so far.
    pub async fn announce(&mut self) {
        if let Ok(first) = self.committed.try_recv() {
            let announcement = self.merged(first);
            // The nodes poll anyway, so a slow Redis must not hold up a command.
            let _ = tokio::time::timeout(Duration::from_millis(500), self.publish(&announcement)).await;
        }
    }

    pub async fn close(mut self) {
        self.announce().await;
        self.store.close().await;
    }

    /// For as long as a node runs, passes its own wakes and those of others to `woken`.
    pub fn relay(mut self, woken: impl Fn(Wake) + Clone + 'static) {
        let (store, redis, channel, heard) =
            (self.store.clone(), self.redis.clone(), self.channel(), woken.clone());
        actix::spawn(async move {
            while redis.is_some() || store.notifies() {
                // The actors report an outage. Until it ends, polling does the work.
                match &redis {
                    Some(redis) => drop(
                        redis
                            .subscribe(&channel, |text| store.decode_wake(text).into_iter().for_each(&heard))
                            .await,
                    ),
                    None => drop(store.listen(&heard).await),
                }
                tokio::time::sleep(reconnect_pause(u32::MAX)).await;
            }
        });
        let (outgoing, mut committed) = mpsc::unbounded_channel();
        std::mem::swap(&mut self.committed, &mut committed);
        actix::spawn(async move {
            while let Some(announcement) = committed.recv().await {
                woken(announcement.wake.clone());
                let _ = outgoing.send(announcement);
            }
        });
        actix::spawn(async move {
            while let Some(first) = self.committed.recv().await {
                let announcement = self.merged(first);
                self.publish(&announcement).await;
            }
        });
    }

    /// One message for all that wait.
    fn merged(&mut self, mut first: Announcement) -> Announcement {
        while let Ok(Announcement { wake, .. }) = self.committed.try_recv() {
            first.wake.survey |= wake.survey;
            wake.heads.into_iter().for_each(|head| first.wake.add(head));
        }
        first
    }

    async fn publish(&self, announcement: &Announcement) {
        if let Some(redis) = &self.redis {
            let _ = redis.publish(&self.channel(), &announcement.encode()).await;
        }
    }

    fn channel(&self) -> String {
        format!("wake:{}", self.store.id())
    }
}
