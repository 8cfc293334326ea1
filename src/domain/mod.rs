//! The rules of cronce, free of I/O.

pub mod admission;
pub mod attempt;
pub mod catch_up;
pub mod clock;
pub mod cluster;
pub mod frontier;
pub mod gate;
pub mod ids;
pub mod job;
pub mod job_type;
pub mod lease;
pub mod output;
pub mod payload;
pub mod retry;
pub mod schedule;
pub mod secret;
pub mod settings;
pub mod state;
pub mod template;
pub mod text;
pub mod ticking;
pub mod time;
pub mod words;
