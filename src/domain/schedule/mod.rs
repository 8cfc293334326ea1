//! Schedules: when their ticks are due, and what becomes of each tick.

pub mod catch_up;
pub mod configured;
pub mod cursor;
#[cfg(test)]
mod cursor_tests;
pub mod runtime;
pub mod skip;
pub mod spec;
pub mod timetable;
