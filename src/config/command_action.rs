//! Builds the command of a job type or a worker from its keys.

use super::job_keys::{CommandLine, JobKeys};
use crate::domain::{job::action::CommandAction, job::arguments::Arguments, secret::Secret};
use std::{path::Path, time::Duration};

/// `folder` is that of the file which defines it.
pub fn build(command: &CommandLine, keys: &JobKeys, folder: &Path) -> CommandAction {
    let shell = keys.shell.as_deref().unwrap_or("/bin/sh");
    let inherits_env = keys.inherit_env.unwrap_or(keys.user.is_none());
    // The shell of a service's account is `nologin`, which programs such as `flock -c` would run.
    let login_shell =
        (keys.user.is_some() || !inherits_env).then(|| ("SHELL".to_owned(), Secret::new(shell)));
    let env = keys.env.iter().map(|(name, value)| (name.clone(), value.clone().unwrap_or(Secret::new(""))));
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
        cwd: keys.cwd.clone().unwrap_or_else(|| folder.to_owned()),
        env: login_shell.into_iter().chain(env).collect(),
        env_file: keys.env_file.clone(),
        inherits_env,
        max_memory: keys.max_memory,
        user: keys.user.clone(),
        stdin: keys.stdin.clone(),
        keep_children: keys.keep_children.unwrap_or(false),
        kill_grace: keys.kill_grace.unwrap_or(Duration::from_secs(10)),
    }
}
