//! The command line. Results go to stdout; logs and errors go to stderr.

mod args;
mod audit;
mod detach;
mod enqueue;
mod exec;
mod flows;
mod init;
mod jobs;
mod locks;
mod log;
mod migrate;
mod offline;
mod operator;
mod output;
mod pause;
mod rewind;
mod schedules;
mod status;
mod stores;
mod ticks_by_hand;
mod types;

use crate::app::node::{Mode, Overrides};
use crate::app::{self, AppError, Result, Tables};
use crate::config::{self, Config, Needs};
use crate::telemetry::logging;
use args::{Cli, Command, JobsCommand, NodeArgs};
use clap::{CommandFactory, Parser};
use log::begin_log;
use output::{note, print};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use stores::{load_to_operate, with_ops};

const LOCAL_CONFIG: &str = "config.toml";
const SYSTEM_CONFIG: &str = "/etc/cronce/config.toml";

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
        Err(AppError::Failed(_) | AppError::NoTables(_)) => 1,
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
    let path = named.clone().unwrap_or_else(default_config);
    let (config, whole_config) = (|| Config::load(&path, Needs::Stores), || Config::load(&path, Needs::All));
    match command {
        Command::Run { node, listen } => {
            run_node(whole_config()?, Overrides { listen, ..overrides(node) }, Mode::Run).await
        }
        Command::Tick { detach: true, .. } if !detach::is_detached() => detach::spawn(&whole_config()?),
        Command::Tick { node, detach: true } => {
            let config = whole_config()?;
            let working = detach::become_worker(&config)?;
            run_node(config, overrides(node), if working.is_some() { Mode::Tick } else { Mode::Fire }).await
        }
        Command::Tick { node, .. } => run_node(whole_config()?, overrides(node), Mode::Tick).await,
        Command::Enqueue(args) => enqueue::run(config()?, args).await,
        Command::Exec(args) => exec::run(&Config::load(&path, Needs::Type(&args.job_type))?, args).await,
        Command::Jobs(JobsCommand::Retry { change: args, .. } | JobsCommand::Cancel(args))
            if args.chooses_nothing() =>
        {
            Err(AppError::Usage(
                "job ids are required, or a filter: --type, --state, --since, --key, --search, --flow or --limit"
                    .to_owned(),
            ))
        }
        Command::Jobs(command) => {
            let config = if matches!(command, JobsCommand::Retry { .. }) { config()? } else { load_to_operate(&path)? };
            with_ops(config, Tables::Require, async |ops, _| jobs::run(ops, command).await).await
        }
        Command::Flow(args) => with_ops(load_to_operate(&path)?, Tables::Require, async |ops, _| flows::run(ops, args).await).await,
        Command::Schedules(command) => schedules::run(config()?, command).await,
        Command::Trigger { job_type, wait, format } => {
            ticks_by_hand::trigger(config()?, &job_type, wait, format).await
        }
        Command::Backfill(args) => ticks_by_hand::backfill(config()?, args).await,
        Command::Pause(args) => pause::pause(load_to_operate(&path)?, args).await,
        Command::Resume(types) => pause::resume(load_to_operate(&path)?, types).await,
        Command::Types { job_type, format } => types::run(config()?, job_type, format).await,
        Command::Audit(args) => with_ops(load_to_operate(&path)?, Tables::Require, async |ops, _| audit::run(ops, args).await).await,
        Command::Status(format) => {
            let config = load_to_operate(&path)?;
            for warning in config.url_warnings.iter().filter(|_| !format.json) {
                output::note("warning", warning);
            }
            with_ops(config, Tables::Require, async |ops, _| status::show(ops, format).await).await
        }
        Command::Rewind { dry_run, format } => rewind::run(config()?, dry_run, format).await,
        Command::Check { no_env: false, format } => offline::check(&whole_config()?, false, format),
        Command::Check { format, .. } => offline::check(&Config::load(&path, Needs::NoEnvironment)?, true, format),
        Command::Next(args) => offline::next(args, named.and_then(|_| Config::load(&path, Needs::Nothing).ok())),
        Command::Import { file, system, timezone, include, prefix } => {
            offline::import(&file, timezone, system, include, &prefix)
        }
        Command::Lock(args) => return locks::lock(&path, named.is_some(), args).await,
        Command::Unlock(args) => locks::unlock(&path, named.is_some(), args).await,
        Command::Migrate { from, format } => migrate::run(config()?, from, format).await,
        Command::Init { systemd, pm2 } => init::run(&named.unwrap_or(LOCAL_CONFIG.into()), systemd, pm2),
        Command::Man { folder } => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), &folder))
            .map_err(|error| AppError::Failed(format!("cannot write in {}: {error}", folder.display()))),
        Command::Schema => print(config::SCHEMA),
        Command::Openapi => output::print_json(&crate::http::openapi_document()),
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

async fn run_node(config: Config, overrides: Overrides, mode: Mode) -> Result {
    begin_log(&config.log, &config.url_warnings);
    app::node::run(config, overrides, mode).await
}

/// A store in the environment may be all that the caller means to give, as to `cronce lock`.
fn default_config() -> PathBuf {
    // Under `sudo -u` the working directory is often closed to the user, which counts as having no config. If
    // /etc/cronce is closed, the error should say so.
    let is_system_wide = !Path::new(LOCAL_CONFIG).exists()
        && !config::environment_names_store()
        && Path::new(SYSTEM_CONFIG).try_exists().unwrap_or(true);
    PathBuf::from(if is_system_wide { SYSTEM_CONFIG } else { LOCAL_CONFIG })
}
