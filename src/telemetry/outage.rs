//! Reports a run of failures: in the log without flooding it, and as one of the node's troubles.

use super::troubles::Troubles;
use crate::domain::{backoff::reconnect_pause, time::brief, uptime::Uptime, words::printable};
use std::{fmt::Display, time::Duration};

/// It holds between outages too, since a store may fail every other call.
const LOG_EVERY: Duration = Duration::from_secs(30);

pub struct Outage {
    /// What is being tried, as in "cannot claim jobs".
    activity: &'static str,
    troubles: Troubles,
    failures: u32,
    began: Uptime,
    logged: Option<Uptime>,
    retry_at: Uptime,
}

impl Outage {
    pub fn new(activity: &'static str, troubles: &Troubles) -> Self {
        let never = Uptime::default();
        Self {
            activity,
            troubles: troubles.clone(),
            failures: 0,
            began: never,
            logged: None,
            retry_at: never,
        }
    }

    pub fn failed(&mut self, error: &dyn Display) {
        self.troubles.report(self.activity, None, error);
        if self.failures == 0 {
            self.began = Uptime::now();
        }
        if self.logged.is_none_or(|logged| logged.elapsed() >= LOG_EVERY) {
            self.logged = Some(Uptime::now());
            tracing::warn!(error = printable(&error.to_string()), "cannot {}", self.activity);
        }
        self.retry_at = Uptime::now() + reconnect_pause(self.failures);
        self.failures = self.failures.saturating_add(1);
    }

    pub fn succeeded(&mut self) {
        if self.is_on() && self.logged >= Some(self.began) {
            tracing::info!(outage = brief(self.began.elapsed()), "can {} again", self.activity);
        }
        self.forget();
    }

    /// For an activity that has nothing left to do. Nothing shows that it would work now, so nothing is logged.
    pub fn forget(&mut self) {
        if !self.is_on() {
            return;
        }
        self.troubles.clear(self.activity, None);
        self.failures = 0;
        self.retry_at = Uptime::default();
    }

    pub fn note<T>(&mut self, result: &Result<T, impl Display>) {
        match result {
            Ok(_) => self.succeeded(),
            Err(error) => self.failed(error),
        }
    }

    pub fn is_on(&self) -> bool {
        self.failures > 0
    }

    pub fn length(&self) -> Duration {
        if self.is_on() { self.began.elapsed() } else { Duration::ZERO }
    }

    /// When to try again. It has passed if all is well.
    pub fn retry_at(&self) -> Uptime {
        self.retry_at
    }
}
