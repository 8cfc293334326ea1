//! The problems that `cronce status` lists.

use super::{Value, World, wait_for, wait_until};

impl World {
    pub fn problems(&self) -> Vec<Value> {
        self.json(&["status"])["problems"].as_array().unwrap().clone()
    }

    /// Waits for a problem of this kind whose detail has all of `words`.
    #[track_caller]
    pub fn wait_for_problem(&self, kind: &str, words: &[&str]) -> Value {
        let matches = |problem: &Value| {
            problem["kind"] == kind
                && words.iter().all(|word| problem["detail"].as_str().unwrap().contains(word))
        };
        let mut last_seen = Vec::new();
        wait_for(&format!("there is a `{kind}` problem with {words:?}"), || {
            let problems = self.problems();
            if problems.len() != std::mem::replace(&mut last_seen, problems.clone()).len() {
                println!("problems: {}", Value::from(problems.clone()));
            }
            problems.into_iter().find(matches)
        })
    }

    #[track_caller]
    pub fn wait_until_well(&self) {
        wait_until("there is no problem", || self.problems().is_empty());
    }
}
