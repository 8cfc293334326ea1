//! Puts the commit in `cronce --version`.

use std::{path::Path, process::Command};

const SHORT_HASH: usize = 12;

fn main() {
    println!("cargo::rerun-if-env-changed=CRONCE_COMMIT");
    let given = std::env::var("CRONCE_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(of_checkout).or_else(of_packaged_crate);
    let commit = commit.map_or("unknown commit".to_owned(), |hash| hash.chars().take(SHORT_HASH).collect());
    println!("cargo::rustc-env=CRONCE_VERSION={} ({commit})", env!("CARGO_PKG_VERSION"));
}

fn of_checkout() -> Option<String> {
    // Without this, git would answer for any repository that the sources were unpacked in.
    if !Path::new(".git").exists() {
        return None;
    }
    // Git adds a line to this log whenever HEAD moves.
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["rev-parse", "HEAD"])
}

/// `cargo package` writes `"sha1": "HASH"` there.
fn of_packaged_crate() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(info.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
