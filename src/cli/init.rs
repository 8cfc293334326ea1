//! `cronce init`: a config for a server, and service files that let a node drain. It starts from the package's files.

use super::operator::user_name;
use super::output::{note, print};
use crate::app::{AppError, Result};
use crate::config::{Config, Needs, absolute};
use crate::domain::{settings::DatabaseUrl, time::parse_zone, words::printable};
use jiff::tz::TimeZone;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde_json::json;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const CONFIG: &str = include_str!("../../packaging/config.toml");
const SECRETS: &str = include_str!("../../packaging/cronce.env");
const UNIT: &str = include_str!("../../packaging/cronce.service");
const SERVICE_STORE: &str = "sqlite:///var/lib/cronce/cronce.db";

pub fn run(path: &Path, systemd: bool, pm2: bool) -> Result {
    if !systemd && !pm2 {
        return write_config(path);
    }
    let (program, path) = (std::env::current_exe()?, absolute(path));
    let config = Config::load(&path, Needs::Nothing).ok();
    config.iter().for_each(warn_of_unwritable_store);
    let has_env_file = config.is_some_and(|config| config.origin.env_file.is_some());
    let (program, path) = (program.to_string_lossy(), path.to_string_lossy());
    print(if systemd { systemd_unit(&program, &path, has_env_file) } else { pm2_file(&program, &path) })
}

fn write_config(path: &Path) -> Result {
    let (whole_path, shown) = (absolute(path), path.display());
    if path.symlink_metadata().is_ok() {
        return Err(AppError::Usage(format!("{shown} already exists, and was left as it is")));
    }
    let host_zone = TimeZone::try_system().ok().and_then(|zone| zone.iana_name().map(str::to_owned));
    let zone = host_zone.filter(|name| parse_zone(name).is_ok()).unwrap_or_else(|| "UTC".to_owned());
    // No data belongs in /etc. Elsewhere the user may well have no right to /var/lib.
    let store = if whole_path.starts_with("/etc") { SERVICE_STORE } else { "sqlite://cronce.db" };
    let config = CONFIG.replace("\"UTC\"", &json!(zone).to_string()).replace(SERVICE_STORE, store);
    let written = fs::create_dir_all(whole_path.with_file_name("jobs.d"))
        .and_then(|()| write_unless_there(&whole_path.with_file_name("cronce.env"), SECRETS, 0o600))
        .and_then(|()| write_unless_there(&whole_path, &config, 0o644));
    written.map_err(|error| {
        AppError::Failed(format!("cannot write {shown} and the files beside it: {error}"))
    })?;
    print(format!(
        "Wrote {shown}, with cronce.env for secrets. Put your jobs in jobs.d, and start a node with `cronce run`.\n"
    ))
}

fn write_unless_there(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    match File::options().write(true).create_new(true).mode(mode).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        opened => opened?.write_all(text.as_bytes()),
    }
}

/// The default store is beside the config, and a service's user can seldom write in /etc.
fn warn_of_unwritable_store(config: &Config) {
    let DatabaseUrl::Sqlite(file) = &config.database.url else { return };
    if file.parent().is_some_and(|folder| access(folder, AccessFlags::W_OK) == Err(Errno::EACCES)) {
        let fix = format!("under systemd, set `url = \"{SERVICE_STORE}\"` in [database]");
        note("warning", &format!("this user cannot write the store {}; {fix}", file.display()));
    }
}

fn systemd_unit(program: &str, config: &str, has_env_file: bool) -> String {
    // A JSON string is a valid quoted word, once specifiers and variables are escaped.
    let word = |text: &str| json!(text).to_string().replace('%', "%%");
    let mut start = format!("ExecStart={} run --config {}\n", word(program), word(config).replace('$', "$$"));
    if !has_env_file {
        let variables = printable(&Path::new(config).with_file_name("cronce.env").to_string_lossy());
        start += "# Optional: NAME=value lines for the config's ${NAME}. Every job sees these too. To keep them from\n\
                  # jobs, remove this line and set `env_file = \"cronce.env\"` at the top of the config.\n";
        start += &format!("EnvironmentFile=-{}\n", variables.replace('%', "%%"));
    }
    let own_line = |line: &str| match line.split_once('=') {
        Some(("User", _)) => format!("User={}\n", user_name()),
        Some(("ExecStart", _)) => start.clone(),
        _ => format!("{line}\n"),
    };
    let head = "# Save as /etc/systemd/system/cronce.service, then: systemctl enable --now cronce\n";
    head.to_owned() + &String::from_iter(UNIT.lines().map(own_line))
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
