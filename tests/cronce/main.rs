//! The real binary, as users run it. Tests that need a server are ignored unless `tests/run` starts them.

mod accidents;
mod by_hand;
mod cluster;
mod command_line;
mod commands;
mod crashes;
mod faults;
mod filters;
mod fleet;
mod flows;
mod holds;
mod http;
mod labels;
mod lines;
mod lock;
mod problems;
mod recipes;
mod redis_servers;
mod replies;
mod runtime_schedules;
mod schedules;
mod store_urls;
mod support;
mod upgrade;
mod urls;
mod workers;
