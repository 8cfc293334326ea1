//! Pauses and resumes one type, or all.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::audit::{AuditAction, Deed};
use crate::domain::{pause::PauseTerms, time::Time};
use serde::Serialize;
use std::collections::BTreeSet;
use utoipa::ToSchema;

/// The answer to a pause or a resume of one type.
#[derive(Serialize, ToSchema)]
pub struct Paused {
    #[serde(rename = "type")]
    pub job_type: String,
    pub paused: bool,
    pub changed: bool,
    /// Set for a pause that ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub until: Option<Time>,
}

/// The answer to a pause or a resume of all types.
#[derive(Serialize, ToSchema)]
pub struct PausedAll {
    pub paused: bool,
    /// Those for which that was a change.
    pub types: Vec<String>,
}

impl Ops {
    pub async fn pause(&self, name: &str, terms: &PauseTerms) -> Result<Paused> {
        self.check_type_is_known(name).await?;
        let changed = !self.pause_types(&[name.to_owned()], terms).await?.is_empty();
        let until = self.store.pauses().await?.iter().find(|it| it.job_type == name).and_then(|it| it.until);
        Ok(Paused { job_type: name.to_owned(), paused: true, changed, until })
    }

    /// It also ends the type's holds.
    pub async fn resume(&self, name: &str) -> Result<Paused> {
        self.check_type_is_known(name).await?;
        let changed = !self.resume_types(&[name.to_owned()], &[name.to_owned()].into()).await?.is_empty();
        Ok(Paused { job_type: name.to_owned(), paused: false, changed, until: None })
    }

    /// A type that is paused already keeps its own terms, so that it does not wake with the others. Those that send
    /// alerts go on.
    pub async fn pause_all(&self, terms: &PauseTerms) -> Result<PausedAll> {
        let (cluster, paused) = (self.store.cluster().await?, self.store.paused().await?);
        let defined = self.config.types.keys().chain(cluster.nodes.iter().flat_map(|node| node.types.keys()));
        let sends_alerts = |name: &str| {
            self.config.types.get(name).is_some_and(|it| it.sends_alerts)
                || cluster.nodes.iter().any(|node| node.rules(name).is_some_and(|it| it.sends_alerts))
        };
        let names = defined
            .filter(|name| self.operator.scope.has(name) && !paused.contains(*name) && !sends_alerts(name));
        let names = Vec::from_iter(BTreeSet::from_iter(names.cloned()));
        Ok(PausedAll { paused: true, types: self.pause_types(&names, terms).await? })
    }

    pub async fn resume_all(&self) -> Result<PausedAll> {
        let is_own = |name: &String| self.operator.scope.has(name);
        let paused = Vec::from_iter(self.store.paused().await?.into_iter().filter(is_own));
        let held = self.store.holds().await?.into_iter().map(|hold| hold.job_type).filter(is_own).collect();
        Ok(PausedAll { paused: false, types: self.resume_types(&paused, &held).await? })
    }

    async fn pause_types(&self, names: &[String], terms: &PauseTerms) -> Result<Vec<String>> {
        if terms.length.is_some() {
            self.require_node_that_ends_pauses().await?;
        }
        let changed = self.store.pause(names, terms, &self.operator.name).await?;
        self.record(AuditAction::Pause, changed.iter().map(|name| Deed::to(name, terms.in_words()))).await;
        Ok(changed)
    }

    async fn resume_types(&self, paused: &[String], held: &BTreeSet<String>) -> Result<Vec<String>> {
        let mut changed = BTreeSet::from_iter(self.store.resume(paused).await?);
        for name in held {
            if self.store.end_holds(name).await? {
                changed.insert(name.clone());
            }
        }
        self.record(AuditAction::Resume, changed.iter().map(|name| Deed::to(name, ""))).await;
        Ok(changed.into_iter().collect())
    }

    async fn require_node_that_ends_pauses(&self) -> Result<()> {
        let (cluster, health) = (self.store.cluster().await?, self.store.node_health().await?);
        match cluster.nodes.first().filter(|_| !health.values().any(|it| it.knows_format_8)) {
            None => Ok(()),
            Some(node) => Err(OpsError::Refused(format!(
                "every node, such as {}, is of an older release that would never end the pause; upgrade one first",
                node.name
            ))),
        }
    }
}
