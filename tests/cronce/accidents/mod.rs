//! The dull accidents of production, one at a time: what goes on, what `status` says, and that it stops saying so.

mod clock;
mod http;
mod process;
mod redis;
mod rows;
mod servers;
mod sqlite;

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

/// A command that notes its start, and ends once the file `go` exists.
const WAITS: &str = "echo $CRONCE_JOB_ID >> starts; until [ -e go ]; do sleep 0.05; done";

#[track_caller]
fn assert_succeeds_at_once(world: &World, id: &str) {
    let job = world.ended(id);
    assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "{job}");
}

/// Waits until `count` jobs have ended, and asserts that each succeeded in its first attempt.
#[track_caller]
fn assert_all_succeed_at_once(world: &World, count: i64) {
    wait_until("the jobs have ended", || {
        world.number("SELECT COUNT(*) FROM @jobs WHERE status > 1") >= count
    });
    assert_eq!(world.number("SELECT COUNT(*) FROM @jobs WHERE status = 2 AND attempts = 1"), count);
}

fn set_mode(world: &World, name: &str, mode: u32) {
    std::fs::set_permissions(world.path(name), PermissionsExt::from_mode(mode)).unwrap();
}

/// Whether this user may mount file systems and become other users. If not, it says which test was left out.
fn has_root_rights(world: &World) -> bool {
    let mount = ["--mount", "mount", "-t", "proc", "proc", "/proc"];
    let has_them = world.program("unshare", &mount).output().is_ok_and(|ran| ran.status.success());
    if !has_them {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // The harness hides what a passing test prints, but not what it writes.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("{test} needs root, and was left out\n").as_bytes(),
        );
    }
    has_them
}

/// The words that run cronce as a user who has no other process and owns no file. That user may write the folder.
fn as_stranger(world: &World) -> String {
    std::fs::copy(env!("CARGO_BIN_EXE_cronce"), world.path("cronce")).unwrap();
    set_mode(world, "", 0o777);
    let id = rand::random_range(40_000..60_000);
    format!("setpriv --reuid={id} --regid={id} --clear-groups ./cronce")
}

/// Starts a node with a line of shell that ends in `exec`.
#[track_caller]
fn start_by(world: &World, shell: &str) -> Process {
    let node = world.spawn(&mut world.program("sh", &["-c", shell]));
    node.wait_for_log("node ready");
    node
}
