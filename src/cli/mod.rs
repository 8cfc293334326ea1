//! The command line. Results go to stdout; logs and errors go to stderr.

mod args;
mod detach;
mod enqueue;
mod flows;
mod init;
mod jobs;
mod offline;
mod output;
mod rewind;
mod schedules;
mod status;
mod stores;
mod ticks_by_hand;
mod types;

use crate::app::node::{Mode, Overrides};
use crate::app::{self, AppError, Backend, Result, Tables};
use crate::config::{self, Config};
use crate::domain::job::template::MAX_KEY_BYTES;
use crate::domain::settings::{LogLevel, LogSettings};
use crate::ops::OpsError;
use crate::telemetry::logging;
use args::{Cli, Command, JobsCommand, LockArgs, NodeArgs, TypeArgs};
use clap::{CommandFactory, Parser};
use output::{note, print, print_json};
use serde_json::json;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use stores::with_ops;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let prepared =
        if matches!(cli.command, Command::Tick { detach: true, .. }) { detach::prepare() } else { Ok(()) };
    let result = prepared.and_then(|()| app::runtime()).map_err(AppError::from).and_then(|runtime| {
        // Dropping the system would wait for name lookups that nobody needs any more.
        ManuallyDrop::new(actix::System::with_tokio_rt(|| runtime)).block_on(execute(cli))
    });
    let code = match &result {
        Ok(code) | Err(AppError::NotStarted(code, _)) => *code,
        Err(AppError::Failed(_)) => 1,
        Err(AppError::Usage(_)) => 2,
        Err(AppError::Busy(_)) => 75,
    };
    logging::flush_before_exit(code);
    if let Err(error) = result {
        note("error", &error.to_string());
    }
    ExitCode::from(code)
}

/// Returns the exit code.
async fn execute(Cli { config: named, command }: Cli) -> Result<u8> {
    let path = named.clone().unwrap_or_else(|| PathBuf::from("config.toml"));
    let config = || Config::load(&path);
    match command {
        Command::Run { node, listen } => {
            run_node(config()?, Overrides { listen, ..overrides(node) }, Mode::Run).await
        }
        Command::Tick { detach: true, .. } if !detach::is_detached() => detach::spawn(&config()?),
        Command::Tick { node, detach: true } => {
            let config = config()?;
            let working = detach::become_worker(&config)?;
            run_node(config, overrides(node), if working.is_some() { Mode::Tick } else { Mode::Fire }).await
        }
        Command::Tick { node, .. } => run_node(config()?, overrides(node), Mode::Tick).await,
        Command::Enqueue(args) => enqueue::run(config()?, args).await,
        Command::Jobs(JobsCommand::Retry { change: args, .. } | JobsCommand::Cancel(args))
            if args.chooses_nothing() =>
        {
            Err(AppError::Usage(
                "job ids are required, or a filter: --type, --state, --since, --key, --search, --flow or --limit"
                    .to_owned(),
            ))
        }
        Command::Jobs(command) => {
            with_ops(config()?, Tables::Require, async |ops, _| jobs::run(ops, command).await).await
        }
        Command::Flow(args) => with_ops(config()?, Tables::Require, async |ops, _| flows::run(ops, args).await).await,
        Command::Schedules(command) => schedules::run(config()?, command).await,
        Command::Trigger { job_type, wait, format } => {
            ticks_by_hand::trigger(config()?, &job_type, wait, format).await
        }
        Command::Backfill(args) => ticks_by_hand::backfill(config()?, args).await,
        Command::Pause(args) => pause(config()?, args, true).await,
        Command::Resume(args) => pause(config()?, args, false).await,
        Command::Types { job_type, format } => {
            with_ops(config()?, Tables::Require, async |ops, _| types::run(ops, job_type, format).await).await
        }
        Command::Status(format) => {
            let config = config()?;
            for warning in config.url_warnings.iter().filter(|_| !format.json) {
                output::note("warning", warning);
            }
            with_ops(config, Tables::Require, async |ops, _| status::show(ops, format).await).await
        }
        Command::Rewind { dry_run, format } => rewind::run(config()?, dry_run, format).await,
        Command::Check(format) => offline::check(&config()?, format),
        Command::Next(args) => offline::next(args, named.and_then(|_| config().ok())),
        Command::Import { file, system, timezone } => offline::import(&file, system, timezone),
        Command::Lock(args) => return lock(&path, named.is_some(), args).await,
        Command::Migrate(format) => {
            let config = config()?;
            begin_log(&config.log, &config.url_warnings);
            Backend::open(&config, Tables::Upgrade).await?.close().await;
            match (format.json, config.database.url.to_string()) {
                (true, store) => print_json(&json!({ "store": store, "up_to_date": true })),
                (false, store) => print(format!("The tables in {store} are up to date.\n")),
            }
        }
        Command::Init { systemd, pm2 } => init::run(&path, systemd, pm2),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cronce", &mut script);
            print(script)
        }
    }
    .map(|()| 0)
}

fn overrides(NodeArgs { host, name, queues }: NodeArgs) -> Overrides {
    Overrides { host, name, queues, listen: None }
}

fn begin_log(settings: &LogSettings, url_warnings: &[String]) {
    logging::init(settings);
    for warning in url_warnings {
        tracing::warn!("{warning}");
    }
}

async fn run_node(config: Config, overrides: Overrides, mode: Mode) -> Result {
    begin_log(&config.log, &config.url_warnings);
    app::node::run(config, overrides, mode).await
}

async fn pause(config: Config, TypeArgs { job_type, format }: TypeArgs, paused: bool) -> Result {
    with_ops(config, Tables::Require, async |ops, _| {
        let changed = ops.set_paused(&job_type, paused).await.map_err(OpsError::not_found_as_invalid)?;
        if format.json {
            return print_json(&json!({ "type": job_type, "paused": paused, "changed": changed }));
        }
        print(match (paused, changed) {
            (true, true) => {
                format!("Paused {job_type}. Its jobs wait, and its ticks are recorded as skipped.\n")
            }
            (false, true) => format!("Resumed {job_type}.\n"),
            (true, false) => format!("{job_type} was already paused.\n"),
            (false, false) => format!("{job_type} was not paused.\n"),
        })
    })
    .await
}

async fn lock(
    path: &Path,
    is_named: bool,
    LockArgs { key, wait, hold, lease, command }: LockArgs,
) -> Result<u8> {
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(AppError::Usage("a lock key is not empty, and within the limit of 1 KiB".to_owned()));
    }
    let mut warnings = Vec::new();
    let from_environment = config::stores_from_environment(&mut warnings)?;
    let (stores, host, log, warnings) = match from_environment.filter(|_| !is_named && !path.exists()) {
        Some(stores) => (stores, None, LogSettings::default(), warnings),
        None => Config::load(path).map(|it| (it.stores(), it.node.host, it.log, it.url_warnings))?,
    };
    // stderr belongs to the command, so only warnings and errors are added to it.
    begin_log(&LogSettings { level: log.level.max(LogLevel::Warn), ..log }, &warnings);
    let locked = app::lock::LockedCommand {
        key,
        argv: command,
        wait: wait.unwrap_or_default(),
        hold: hold.unwrap_or_default(),
        lease,
    };
    app::lock::run(stores, host, locked).await
}
