//! `cronce init`: a starter config, and service files that let a node drain.

use super::output::print;
use crate::app::{AppError, Result};
use crate::config::absolute;
use serde_json::json;
use std::io::{ErrorKind, Write};
use std::path::Path;

const STARTER: &str = include_str!("../../config.toml");

pub fn run(config: &Path, systemd: bool, pm2: bool) -> Result {
    if systemd || pm2 {
        let (program, config) = (std::env::current_exe()?, absolute(config));
        let (program, config) = (program.to_string_lossy(), config.to_string_lossy());
        return print(if systemd { systemd_unit(&program, &config) } else { pm2_file(&program, &config) });
    }
    let shown = config.display();
    std::fs::File::create_new(config).and_then(|mut file| file.write_all(STARTER.as_bytes())).map_err(
        |error| match error.kind() {
            ErrorKind::AlreadyExists => {
                AppError::Usage(format!("{shown} already exists, and was left as it is"))
            }
            _ => AppError::Failed(format!("cannot write {shown}: {error}")),
        },
    )?;
    print(format!("Wrote {shown}. Start a node with `cronce run`.\n"))
}

fn systemd_unit(program: &str, config: &str) -> String {
    // A JSON string is a valid quoted word, once specifiers and variables are escaped.
    let word = |text: &str| json!(text).to_string().replace('%', "%%");
    let (program, config) = (word(program), word(config).replace('$', "$$"));
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let user = user.map_or_else(|| nix::unistd::getuid().to_string(), |user| user.name);
    format!(
        "# Save as /etc/systemd/system/cronce.service, then: systemctl enable --now cronce
[Unit]
Description=cronce
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
User={user}
ExecStart={program} run --config {config}
ExecReload=/bin/kill -HUP $MAINPID
# Signal only the node, and wait while it drains. `drain_timeout` in the config sets a limit.
KillMode=mixed
TimeoutStopSec=infinity
# A job that runs out of memory must not take the node with it.
OOMPolicy=continue
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"
    )
}

fn pm2_file(program: &str, config: &str) -> String {
    let (program, args) = (json!(program), json!(["run", "--config", config]));
    format!(
        "// Save as ecosystem.config.cjs, then: pm2 start ecosystem.config.cjs
module.exports = {{
  apps: [
    {{
      name: \"cronce\",
      script: {program},
      args: {args},
      interpreter: \"none\",
      // Signal only the node, and wait while it drains. `drain_timeout` in the config sets a limit.
      treekill: false,
      kill_timeout: 2147483647,
      restart_delay: 2000,
    }},
  ],
}};
"
    )
}
