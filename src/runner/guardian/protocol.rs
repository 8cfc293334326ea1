//! What a node and its guardians say to each other.

use crate::domain::job::reply::{Progress, Reply};
use crate::domain::{ids::JobId, job::usage::Usage, job::worker::ProcessLimits, uptime::Uptime};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, path::PathBuf, time::Duration};

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsString>,
    /// `~` is the user's home.
    pub cwd: Option<OsString>,
    /// Over those of `env_file`, which are over those that it inherits.
    pub env: Vec<(String, String)>,
    pub env_file: Option<OsString>,
    pub inherits_env: bool,
    pub max_memory: Option<u64>,
    pub user: Option<String>,
    pub stdio: Stdio,
    pub keep_children: bool,
    pub kill_grace: Duration,
    pub pipes: Pipes,
}

#[derive(Serialize, Deserialize)]
pub enum Stdio {
    Captured { stdin: String },
    Inherited,
}

/// The named pipes that the guardian is to make. The node names them, so that it can delete them if the guardian dies.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pipes {
    pub reply: Option<PathBuf>,
    pub jobs: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run {
        spec: Spec,
        job: Option<JobId>,
        deadline: Uptime,
        relays_output: bool,
    },
    /// Start a worker's process. The guardian then has no other command for the rest of its life.
    Serve(Spec, ProcessLimits),
    /// Give the worker a job, whose line follows in the same frame.
    Job {
        job: JobId,
        deadline: Uptime,
        relays_output: bool,
    },
    /// End the worker's process, which has no job.
    Retire,
    Deadline(Uptime),
    /// SIGTERM to the tree, and SIGKILL after the grace. It may carry a new deadline.
    Stop(Option<Uptime>),
    Signal(i32),
}

/// A guardian's news of its attempt. The output kept so far follows it in the same frame.
#[derive(Default, Serialize, Deserialize)]
pub struct Notice {
    /// If set, the frame has the next piece of the whole output instead, and there is no other news.
    pub is_relayed_output: bool,
    pub printed: u64,
    pub progress: Progress,
    pub end: Option<ExitNotice>,
    /// Set if a worker's process has entered another phase.
    pub phase: Option<ProcessPhase>,
}

#[derive(Serialize, Deserialize)]
pub struct ExitNotice {
    pub exit: Exit,
    pub was_stopped: bool,
    /// False if the guardian is to exit, or must stay with children that `keep_children` left running.
    pub is_reusable: bool,
    pub reply: Reply,
    pub usage: Option<Usage>,
}

/// How a command, or a worker's job, ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It was killed for its size, in bytes.
    PastMaxMemory {
        used: u64,
        limit: u64,
    },
    /// With the exit code that a shell would give.
    NotStarted(i32, String),
    /// It did not start through no fault of its own, and may well start later or on another node.
    PutOff(String),
    /// The worker said `done`.
    Done,
}

/// Where a worker's process stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessPhase {
    /// It has not said `ready` since its start or its last job.
    #[default]
    Starting,
    Ready,
    Busy,
    /// It gets no more jobs.
    Leaving,
    /// Its whole tree is dead.
    Gone {
        /// Set if it could not get to work, with what it printed.
        failure: Option<String>,
    },
}

impl Spec {
    /// A program that runs as the node does, with no pipes.
    pub fn plain(argv: Vec<OsString>, stdio: Stdio) -> Self {
        Self {
            argv,
            cwd: None,
            env: Vec::new(),
            env_file: None,
            inherits_env: true,
            max_memory: None,
            user: None,
            stdio,
            keep_children: false,
            kill_grace: Duration::from_secs(10),
            pipes: Pipes::default(),
        }
    }
}

impl Exit {
    /// `exit code 3` or `killed by SIGKILL`.
    pub fn describe(&self) -> String {
        match self {
            Self::Code(code) => format!("exit code {code}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(*number) {
                Ok(signal) => format!("killed by {signal}"),
                Err(_) => format!("killed by signal {number}"),
            },
            Self::PastMaxMemory { used, limit } => {
                format!(
                    "killed for using {} of memory, past max_memory = {}",
                    ByteSize(*used),
                    ByteSize(*limit)
                )
            }
            Self::NotStarted(_, cause) | Self::PutOff(cause) => cause.clone(),
            Self::Done => "done".to_owned(),
        }
    }
}

impl ExitNotice {
    /// For an attempt that did not start.
    pub fn unstarted(exit: Exit, is_reusable: bool) -> Self {
        Self { exit, was_stopped: false, is_reusable, reply: Reply::default(), usage: None }
    }
}
