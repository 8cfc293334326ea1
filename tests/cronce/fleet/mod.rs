//! What an operator of many hosts needs: shared configs and secrets, alerts, tokens, and commands for the night.

mod alerts;
mod attempts;
mod config;
mod exec;
mod moving;
mod operating;
mod retention;
mod tokens;
mod unlock;
