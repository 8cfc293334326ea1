//! cronce: a distributed cron and durable job queue in one binary.
//!
//! Its interfaces are the command line, the config file, HTTP and SQL. This library only hosts the program.

mod actors;
mod app;
mod cli;
mod config;
mod domain;
mod http;
mod locks;
mod ops;
mod redis;
mod runner;
mod store;
mod telemetry;
#[cfg(test)]
mod testing;

use std::process::ExitCode;

/// Runs the `cronce` program with the arguments of this process.
pub fn main() -> ExitCode {
    // A node starts its helpers as this same binary under another name.
    let helper = match std::env::args_os().next() {
        Some(name) if name == runner::guardian::NAME => runner::guardian::main,
        Some(name) if name == app::sentinel::NAME => app::sentinel::main,
        _ => return cli::main(),
    };
    helper().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
