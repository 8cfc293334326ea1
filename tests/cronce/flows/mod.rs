//! Flows through the real binary. The store's own suite has the rules in detail.

mod changes;
mod examples;
mod page;
mod refusals;

use crate::support::*;

#[track_caller]
fn ended_flow(world: &World, id: &str) -> Value {
    wait_for(&format!("flow {id} has ended"), || {
        Some(world.json(&["flow", id])).filter(|flow| flow["progress"] == 1.0)
    })
}

/// `TYPE STATE` for each step.
fn steps(flow: &Value) -> Vec<String> {
    let step =
        |step: &Value| format!("{} {}", step["type"].as_str().unwrap(), step["state"].as_str().unwrap());
    flow["steps"].as_array().unwrap().iter().map(step).collect()
}
