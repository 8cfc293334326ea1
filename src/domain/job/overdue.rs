//! Types under `expect_success_within`.

use super::policy::Policy;
use crate::domain::time::{Time, brief};
use crate::domain::{cluster::Cluster, words::on_host};
use std::collections::HashSet;

/// A type, or under `per_host` one host's share of it.
#[derive(Clone, Debug)]
pub struct WatchedType {
    pub name: String,
    pub host: Option<String>,
    pub policy: Policy,
    /// When watching began, if the type has not succeeded since.
    pub last_success: Time,
    /// Whether an alert has gone out since `last_success`.
    pub is_alerted: bool,
    pub is_paused: bool,
    pub resumed_at: Option<Time>,
}

impl WatchedType {
    /// A pause stops the count, and a resume starts it anew.
    pub fn is_overdue(&self, now: Time) -> bool {
        let counted_from = self.last_success.max(self.resumed_at.unwrap_or_default());
        !self.is_paused && self.policy.expect_success_within.is_some_and(|within| counted_from + within < now)
    }

    /// Whether some live node wants these successes. For one host, that node must be of a release that notes them.
    pub fn is_expected_by(&self, cluster: &Cluster) -> bool {
        let Some(host) = &self.host else { return cluster.defines(&self.name, None) };
        let mut loaded = cluster.nodes.iter().filter_map(|node| Some((node, node.types.get(&self.name)?)));
        loaded.any(|(node, loaded)| {
            let Some(rules) = loaded.rules.as_ref().filter(|_| loaded.schedule.spec.is_per_host()) else {
                return false;
            };
            let is_listed_but_down = rules.hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host))
                && !cluster.runs(&self.name, Some(host));
            (node.host == *host && loaded.runs) || is_listed_but_down
        })
    }

    pub fn overdue_summary(&self, now: Time) -> String {
        let (place, quiet) = (on_host(self.host.as_deref()), brief(now.since(self.last_success)));
        format!("{} is overdue{place}: no success for {quiet}", self.name)
    }
}

/// Keeps what `is_expected`, but not a type as a whole if its hosts are judged apart.
pub fn to_judge(
    mut watched: Vec<WatchedType>,
    is_expected: impl Fn(&WatchedType) -> bool,
) -> Vec<WatchedType> {
    watched.retain(is_expected);
    let by_host: HashSet<String> =
        watched.iter().filter(|it| it.host.is_some()).map(|it| it.name.clone()).collect();
    watched.retain(|it| it.host.is_some() || !by_host.contains(&it.name));
    watched
}
