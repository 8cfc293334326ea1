//! The real binary, as users run it. Tests that need a server are ignored unless `tests/run` starts them.

mod accidents;
mod cluster;
mod command_line;
mod commands;
mod crashes;
mod faults;
mod holds;
mod http;
mod labels;
mod lock;
mod problems;
mod redis_servers;
mod replies;
mod schedules;
mod store_urls;
mod support;
mod upgrade;
mod urls;
mod workers;
