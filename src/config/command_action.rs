//! Builds the command of a job type or a worker from its keys.

use super::job_keys::{CommandLine, JobKeys};
use crate::domain::{job::arguments::Arguments, job::job_type::CommandAction, secret::Secret};
use std::{path::Path, time::Duration};

pub fn build(command: &CommandLine, keys: &JobKeys, folder: &Path) -> CommandAction {
    let shell = keys.shell.as_deref().unwrap_or("/bin/sh");
    // The shell of a service's account is `nologin`, which programs such as `flock -c` would run.
    let login_shell = keys.user.as_ref().map(|_| ("SHELL".to_owned(), Secret::new(shell)));
    CommandAction {
        argv: match command {
            // The first word after the script becomes `$0`.
            CommandLine::Shell(line) if keys.args.is_some() => {
                [shell, "-c", line, shell].map(str::to_owned).into()
            }
            CommandLine::Shell(line) => [shell, "-c", line].map(str::to_owned).into(),
            CommandLine::Direct(words) => words.clone(),
        },
        args: Arguments(keys.args.clone().unwrap_or_default()),
        cwd: keys.cwd.as_ref().map_or_else(
            || folder.to_owned(),
            |cwd| if Path::new(cwd).starts_with("~") { cwd.into() } else { folder.join(cwd) },
        ),
        env: login_shell.into_iter().chain(keys.env.iter().cloned()).collect(),
        user: keys.user.clone(),
        stdin: keys.stdin.clone(),
        keep_children: keys.keep_children.unwrap_or(false),
        kill_grace: keys.kill_grace.unwrap_or(Duration::from_secs(10)),
    }
}
