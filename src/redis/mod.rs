//! All that cronce keeps in Redis: locks, and what hosts with no shared database must agree on.

mod alerts;
mod client;
mod cursors;
mod leftovers;
mod locks;
mod primary;
mod script;
#[cfg(test)]
mod tests;

pub use client::{Redis, RedisError};
pub use cursors::CursorRequest;
pub use locks::KeyHolder;
