//! `cronce init`: a starter config, and service files that let a node drain.

use super::output::{note, print};
use crate::app::{AppError, Result};
use crate::config::{Config, absolute};
use crate::domain::{settings::DatabaseUrl, words::printable};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde_json::json;
use std::io::{ErrorKind, Write};
use std::path::Path;

const STARTER: &str = include_str!("../../config.toml");

pub fn run(config: &Path, systemd: bool, pm2: bool) -> Result {
    if systemd || pm2 {
        let (program, config) = (std::env::current_exe()?, absolute(config));
        warn_of_unwritable_store(&config);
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

/// The default store is beside the config, and a service's user can seldom write in /etc.
fn warn_of_unwritable_store(config: &Path) {
    let Ok(DatabaseUrl::Sqlite(file)) = Config::load(config).map(|config| config.database.url) else {
        return;
    };
    if file.parent().is_some_and(|folder| access(folder, AccessFlags::W_OK) == Err(Errno::EACCES)) {
        let fix = "under systemd, set `url = \"sqlite:///var/lib/cronce/cronce.db\"` in [database]";
        note("warning", &format!("this user cannot write the store {}; {fix}", file.display()));
    }
}

fn systemd_unit(program: &str, config: &str) -> String {
    let variables =
        printable(&Path::new(config).with_file_name("cronce.env").to_string_lossy()).replace('%', "%%");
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
# The node starts after a store on this host, and drains before that stops.
After=network-online.target postgresql.service mysql.service mysqld.service mariadb.service redis.service redis-server.service valkey.service

[Service]
Type=notify
User={user}
ExecStart={program} run --config {config}
ExecReload=/bin/kill -HUP $MAINPID
# Optional: NAME=value lines for the config's ${{NAME}}.
EnvironmentFile=-{variables}
# Makes /var/lib/cronce for this user, as a place for a SQLite store.
StateDirectory=cronce
# An upgrade of the tables may wait ten minutes for a backup.
TimeoutStartSec=15min
# Signal only the node, and wait while it drains. `drain_timeout` in the config sets a limit.
# The node ends its jobs' processes itself, except those left under `keep_children`.
KillMode=process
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
