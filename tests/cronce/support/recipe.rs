//! Runs the config and the commands of one section of a page in docs/.

use super::{Stores, World};
use std::os::unix::fs::PermissionsExt;

pub struct Recipe {
    pub world: World,
    pub text: String,
}

impl Recipe {
    /// `edits` are made in the recipe's text. Each program that its config names is `script`.
    pub fn new(page: &str, stores: Stores, heading: &str, edits: &[(&str, &str)], script: &str) -> Self {
        let recipe = Self { world: World::on(stores, ""), text: section(page, heading, edits) };
        let config = recipe.block("toml", 0);
        recipe.world.configure(config);
        for program in config.split("\"./").skip(1).map(|rest| rest.split('"').next().unwrap()) {
            recipe.world.write(program, format!("#!/bin/sh\n{script}\n"));
            std::fs::set_permissions(recipe.world.path(program), PermissionsExt::from_mode(0o755)).unwrap();
        }
        recipe
    }

    /// Another section's commands, in this one's folder.
    pub fn with_section(&self, page: &str, heading: &str, edits: &[(&str, &str)]) -> Self {
        Self { world: self.world.clone(), text: section(page, heading, edits) }
    }

    pub fn block(&self, language: &str, number: usize) -> &str {
        self.text.split(&format!("```{language}\n")).nth(number + 1).unwrap().split("```").next().unwrap()
    }

    /// Returns what the block of commands printed.
    #[track_caller]
    pub fn run(&self, number: usize) -> String {
        let script = format!(
            "cronce() {{ '{}' \"$@\"; }}\n{}",
            env!("CARGO_BIN_EXE_cronce"),
            self.block("sh", number)
        );
        let output = self.world.program("sh", &["-ec", &script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn section(page: &str, heading: &str, edits: &[(&str, &str)]) -> String {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    edits.iter().fold(section.to_owned(), |text, (from, to)| text.replace(from, to))
}
