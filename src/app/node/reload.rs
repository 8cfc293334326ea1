//! Takes new job types, workers, alerts and tokens from the config, and leaves running jobs alone.

use super::{start::warn_of, state::RunningNode};
use crate::config::{Config, HttpSettings, Needs};
use crate::domain::words::printable;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::task::spawn_blocking;

const ACTIVITY: &str = "reload its config, and still runs the old one";

impl RunningNode {
    pub(super) async fn reload(&self) {
        let current = self.config.borrow().clone();
        let (path, has_tokens) = (current.origin.main.clone(), !current.http.tokens.is_empty());
        let is_guarded = has_tokens && self.server.is_some();
        // On another thread, since it reads files, may look up a name, and takes a while for a large config.
        let loading = spawn_blocking(move || match Config::load(&path, Needs::All) {
            Ok(loaded) if is_guarded && loaded.http.tokens.is_empty() => {
                Err("it has no token left, which would open the API; if that is meant, restart the node"
                    .to_owned())
            }
            loaded => loaded.map_err(|error| error.to_string()),
        });
        let loaded = match loading.await.unwrap_or_else(|panic| Err(panic.to_string())) {
            Ok(loaded) => loaded,
            Err(error) => {
                self.metrics.troubles.report(ACTIVITY, None, &error);
                return tracing::error!(error = printable(&error), "reload refused; nothing changed");
            }
        };
        self.metrics.troubles.clear(ACTIVITY, None);
        let settings = |it: &Config| {
            let served_at = (it.http.listen, it.http.base_path.clone());
            (it.stores(), it.node.clone(), served_at, it.log, it.retention, it.audit_retention)
        };
        if settings(&loaded) != settings(&current) {
            tracing::warn!(
                "only job types, workers, alerts and tokens are reloaded; the other changes need a restart"
            );
        }
        warn_of(&loaded, &self.identity);
        let Config { types, schedules, timezone, alerts, origin, http, .. } = loaded;
        self.config.send_replace(Arc::new(Config {
            types: types.clone(),
            schedules,
            timezone,
            alerts,
            origin,
            http: HttpSettings { tokens: http.tokens, ..current.http.clone() },
            ..(*current).clone()
        }));
        self.actors.worker.do_send(self.load_message());
        self.actors.dispatcher.do_send(self.load_message());
        // If the store is away, the Scheduler says so and goes on trying.
        let _ = self.actors.scheduler.send(self.load_message()).await;
        tracing::info!(types = types.len(), "config reloaded");
    }

    /// Reloads whenever a file of the config changes. `cronce tick` has no supervisor to signal it, yet a long job or a
    /// steady queue may keep it alive across a deploy.
    pub(super) async fn follow_edits(&self) -> Infallible {
        let version = async || {
            let origin = self.config.borrow().origin.clone();
            spawn_blocking(move || origin.version()).await.ok()
        };
        let mut seen = version().await;
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if std::mem::replace(&mut seen, version().await) != seen {
                self.reload().await;
            }
        }
    }
}
