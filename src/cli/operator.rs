//! Who runs the command.

use crate::app::host_name;
use crate::config::Config;
use crate::domain::{access::Scope, words::printable};
use crate::ops::Operator;
use nix::unistd::{User, getuid};

pub fn user_name() -> String {
    User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name)
}

/// The name is `alice@web-1`, or under sudo `alice@web-1 as cronce`.
pub fn operator(config: &Config) -> Operator {
    let (user, host) = (user_name(), config.node.host.clone().unwrap_or_else(host_name));
    let name = match std::env::var("SUDO_USER").ok().filter(|person| *person != user) {
        Some(person) => printable(&format!("{person}@{host} as {user}")),
        None => format!("{user}@{host}"),
    };
    Operator { name: name.into(), scope: Scope::All }
}
