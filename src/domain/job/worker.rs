//! A `[workers.NAME]` table, validated, and how many of its processes can take a job.

use super::action::CommandAction;
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, time::Duration};

#[derive(Debug)]
pub struct WorkerSettings {
    pub name: String,
    pub command: CommandAction,
    /// The most at once on a node.
    pub processes: usize,
    pub limits: ProcessLimits,
}

/// What ends one process of a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProcessLimits {
    pub max_jobs: Option<u64>,
    /// In bytes, for its whole tree.
    pub max_memory: Option<u64>,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
}

/// Where one worker's processes stand on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Those that are ready or have a job. So it stays the same while they go from one job to the next.
    pub usable: usize,
    /// Whether there are fewer than `processes`.
    pub can_grow: bool,
    /// Why the last one could not start.
    pub failure: Option<String>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { usable: 0, can_grow: true, failure: None }
    }
}

/// For each worker, by name, how many jobs a claim may take.
pub type FreeProcesses = HashMap<String, usize>;
