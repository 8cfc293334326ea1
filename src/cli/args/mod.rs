//! The command line, and its help.

mod format;
mod jobs;
mod operating;
mod schedules;

pub use format::Format;
pub use jobs::{ChangeArgs, JobsCommand};
pub use operating::{AuditArgs, ExecArgs, PauseArgs, TypesToChange, UnlockArgs};
pub use schedules::{ScheduleArgs, SchedulesCommand, SetScheduleArgs};

use crate::config::{NodeSettings, parse_listen};
use crate::domain::{flow::links::RunsWhen, gate::lease::Lease, time::parse_duration};
use crate::ops::{DEFAULT_STEPS_SHOWN, MOST_STEPS_SHOWN};
use clap::{Args, Parser, Subcommand};
use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

/// A distributed cron and durable job queue: start it on every host, and each job runs once.
#[derive(Parser)]
#[command(
    name = "cronce",
    version = env!("CRONCE_VERSION"),
    after_help = "Exit codes: 0 done, 1 failed, 2 bad usage, config or input, 75 lock busy."
)]
pub struct Cli {
    /// The config file [default: ./config.toml, or else /etc/cronce/config.toml]
    #[arg(long, short, global = true, env = "CRONCE_CONFIG", value_name = "PATH")]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a node
    ///
    /// SIGTERM or Ctrl-C drains: running jobs may finish. A second one stops them. SIGHUP reloads the job types,
    /// alerts and tokens, and replaces the workers' processes.
    Run {
        #[command(flatten)]
        node: NodeArgs,
        /// Serve the API and the dashboard here, e.g. 127.0.0.1:7070
        #[arg(long, value_name = "ADDRESS", value_parser = parse_listen)]
        listen: Option<SocketAddr>,
    },
    /// Fire what is due, run jobs until none is ready, and exit
    ///
    /// For hosts with no daemon: put `* * * * * cronce tick --config /path/config.toml` in each crontab.
    Tick {
        #[command(flatten)]
        node: NodeArgs,
        /// Return at once and work in the background; cheap enough to call from every web request
        #[arg(long)]
        detach: bool,
    },
    /// Add a job to the queue
    Enqueue(EnqueueArgs),
    /// Run one attempt of a type here, in the foreground, as a node would
    ///
    /// It uses no store, takes no lock and fires no hook, so it can overlap a job that a node runs. It exits 0 only
    /// if the attempt succeeds.
    Exec(ExecArgs),
    /// List, inspect, retry and cancel jobs
    #[command(subcommand)]
    Jobs(JobsCommand),
    /// Show a flow: its counts, its progress and its steps
    Flow(FlowArgs),
    /// Make, list, pause and delete schedules at run time
    #[command(subcommand)]
    Schedules(SchedulesCommand),
    /// Run a scheduled type now, with its configured payload; on every host if it is `per_host`
    Trigger {
        /// A type with a `schedule`
        #[arg(value_name = "TYPE")]
        job_type: String,
        /// Wait for the jobs, show their output, and exit 0 only if all succeed
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Make a job for each past tick of a scheduled type, unless one has succeeded or is still open
    Backfill(BackfillArgs),
    /// Stop starting jobs of a type, on every node, for a time or until it is resumed
    Pause(PauseArgs),
    /// Start jobs of a paused type again, and end its holds
    Resume(TypesToChange),
    /// List the job types with their counts, or show one as it is in force
    Types {
        /// The type to show [default: list all]
        #[arg(value_name = "TYPE")]
        job_type: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show problems, schedules, counts, nodes and held locks
    Status(Format),
    /// List who paused, retried, cancelled, triggered, unlocked or changed a schedule, newest first
    Audit(AuditArgs),
    /// Let schedules tick again after the database's clock was set back
    ///
    /// They otherwise wait until the clock is back where it was, so that no tick is repeated. After this command
    /// they go on from now, and a tick that has run under the old clock runs again when its time comes.
    Rewind {
        /// Say what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Validate the config without connecting, and show each schedule with its next ticks, and each flow
    Check {
        /// Take every variable for unset, and list them all; for a machine that lacks the secrets
        #[arg(long)]
        no_env: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Say a schedule in words and list its next ticks
    Next(NextArgs),
    /// Print a config that does what a crontab does
    Import {
        /// The crontab, or - for stdin, as in `crontab -l | cronce import -`
        file: PathBuf,
        /// Each line names a user, as in /etc/crontab
        #[arg(long)]
        system: bool,
        /// The zone that the crontab ran in [default: this host's]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
        /// Print a file for the main config's `include`, such as one in /etc/cronce/jobs.d
        #[arg(long)]
        include: bool,
        /// Put this before the name of each type, to keep several crontabs apart, e.g. alice-
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Run a command under a lock that holds across machines
    ///
    /// The keys are those of `lock_key`. Exits as the command did, or with 75 if the lock is busy.
    /// Without a config, CRONCE_DATABASE_URL or CRONCE_REDIS_URL names the store.
    Lock(LockArgs),
    /// End the hold that `cronce lock --hold` has left on a key
    Unlock(UnlockArgs),
    /// Create or upgrade the tables
    Migrate {
        /// Also move everything from this SQLite file to the config's database, which must be unused
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Write a config for a server, or print a service file
    Init {
        /// Print a systemd unit that drains on stop
        #[arg(long, conflicts_with = "pm2")]
        systemd: bool,
        /// Print a PM2 ecosystem file that drains on stop
        #[arg(long)]
        pm2: bool,
    },
    /// Print completions for a shell
    Completions {
        /// The shell that is to load them
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to put them, e.g. /usr/local/share/man/man1
        folder: PathBuf,
    },
    /// Print the JSON Schema of the config, for editors
    Schema,
    /// Print the OpenAPI description of the HTTP API
    Openapi,
}

#[derive(Args)]
pub struct NodeArgs {
    /// This host's name, for `hosts` and `per_host` [default: the host name]
    #[arg(long, value_parser = NodeSettings::parse_name)]
    pub host: Option<String>,
    /// This node's name in logs and history [default: the host and the process id]
    #[arg(long, value_parser = NodeSettings::parse_name)]
    pub name: Option<String>,
    /// Run only the types in these queues, e.g. default,mail [default: all]
    #[arg(long, value_delimiter = ',', value_parser = NodeSettings::parse_name)]
    pub queues: Option<Vec<String>>,
}

#[derive(Args)]
pub struct EnqueueArgs {
    /// A [jobs.NAME] of the config
    #[arg(value_name = "TYPE")]
    pub job_type: String,
    /// The payload, or - to read it from stdin
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub payload: Option<String>,
    /// One job for each line of JSON in this file, or in stdin for -; all or nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["payload", "idempotency_key", "wait"])]
    pub lines: Option<PathBuf>,
    /// Start no sooner than this from now, e.g. 90s or 2h [default: the type's `delay`]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "at")]
    pub delay: Option<Duration>,
    /// Start no sooner than this, e.g. "2026-01-31 03:00" in the config's zone, or RFC 3339
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Higher starts first [default: the type's]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i64>,
    /// Make one job for this type and key, however often this is run
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// The job's name in lists, logs and alerts [default: the type's `label`]
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// Start only after these jobs, e.g. 12,13; it joins the flow of the first
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| text.trim().parse::<i64>().map_err(|_| "it takes the ids of jobs, such as 12,13"))]
    pub after: Vec<i64>,
    /// succeeded, or ended to run even if one of those does not succeed [default: the type's `when`]
    #[arg(long, requires = "after")]
    pub when: Option<RunsWhen>,
    /// Wait for the job, show its output, and exit 0 only if it succeeds
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct FlowArgs {
    /// The id of its first job, which `jobs show` gives for any of its jobs
    pub id: i64,
    /// How many steps to list; the counts cover all of them
    #[arg(long, value_name = "N", default_value_t = DEFAULT_STEPS_SHOWN as u16)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=MOST_STEPS_SHOWN as i64))]
    pub limit: u16,
    /// First wait for all its jobs to end, and exit 0 only if all succeed
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct BackfillArgs {
    /// A type with a `schedule`
    #[arg(value_name = "TYPE")]
    pub job_type: String,
    /// The first time that a tick may have, e.g. 2026-01-31 in the schedule's zone, or RFC 3339
    #[arg(long, value_name = "TIME")]
    pub from: String,
    /// The last one; a date alone means its midnight, at the start of that day
    #[arg(long, value_name = "TIME")]
    pub to: String,
    /// Say what would be made, and make nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct NextArgs {
    /// In quotes, e.g. "30 2 * * mon-fri"
    #[arg(value_name = "EXPRESSION", allow_hyphen_values = true)]
    pub expression: String,
    /// Only there to explain what went wrong when the quotes were left out.
    #[arg(hide = true)]
    pub unquoted: Vec<String>,
    /// An IANA name [default: UTC, or that of a config named by --config]
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// List ticks after this time [default: now]
    #[arg(long, value_name = "TIME")]
    pub after: Option<String>,
    /// How many ticks
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub count: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct LockArgs {
    /// The same on every machine, e.g. nightly-backup
    pub key: String,
    /// Wait this long for a busy lock [default: not at all]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
    /// Keep the lock at least this long, so that a slower host does not repeat a quick job
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub hold: Option<Duration>,
    /// How long the lock outlives a host that is lost; it is renewed while the command runs
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = |text: &str| Lease::new(parse_duration(text)?))]
    pub lease: Lease,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[cfg(test)]
mod tests {
    use super::Cli;
    use clap::{Command, CommandFactory};

    fn without_help(command: &Command) -> Vec<String> {
        let own = command.get_arguments().filter(|it| it.get_help().is_none());
        let own = own.map(|argument| format!("{} {}", command.get_name(), argument.get_id()));
        let about = command.get_about().is_none().then(|| command.get_name().to_owned());
        own.chain(about).chain(command.get_subcommands().flat_map(without_help)).collect()
    }

    #[test]
    fn every_command_and_argument_has_help() {
        assert_eq!(without_help(&Cli::command()), [""; 0]);
    }
}
