//! What a node and its guardians say to each other.

use crate::domain::uptime::Uptime;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, time::Duration};

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsString>,
    /// `~` is the user's home.
    pub cwd: Option<OsString>,
    pub env: Vec<(String, String)>,
    pub user: Option<String>,
    pub stdio: Stdio,
    pub keep_children: bool,
    pub kill_grace: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Stdio {
    Captured { stdin: String },
    Inherited,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Spec, Uptime),
    Deadline(Uptime),
    /// SIGTERM to the tree, and SIGKILL after the grace. It may carry a new deadline.
    Stop(Option<Uptime>),
    Signal(i32),
}

/// A guardian's news of its command. The output kept so far follows it in the same frame.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub printed: u64,
    pub end: Option<ExitNotice>,
}

#[derive(Serialize, Deserialize)]
pub struct ExitNotice {
    pub exit: Exit,
    pub was_stopped: bool,
    /// False if the guardian is to exit, or must stay with children that `keep_children` left running.
    pub is_reusable: bool,
}

/// How a command ended.
#[derive(Debug, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// With the exit code that a shell would give.
    NotStarted(i32, String),
    /// It did not start through no fault of its own, and may well start later or on another node.
    PutOff(String),
}
