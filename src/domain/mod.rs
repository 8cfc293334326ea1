//! The rules of cronce, free of I/O, so that each can be tested with no database.

pub mod access;
pub mod alert;
pub mod audit;
pub mod backoff;
pub mod clock;
pub mod cluster;
pub mod digest;
pub mod flow;
pub mod gate;
pub mod health;
pub mod ids;
pub mod job;
pub mod pause;
pub mod problem;
pub mod queue;
pub mod readable_json;
pub mod retention;
pub mod scan_cost;
pub mod schedule;
pub mod secret;
pub mod settings;
pub mod text;
pub mod time;
pub mod tls;
pub mod uptime;
pub mod words;
