//! A SQLite file that is copied, deleted, shared with another user, or that fills its disk.

use super::{WAITS, as_stranger, assert_succeeds_at_once, has_root_rights, set_mode};
use crate::support::web::call;
use crate::support::*;
use std::os::unix::fs::PermissionsExt;

const JOBS: &str = "jobs.it.command = 'true'";

fn store_files(world: &World) -> Vec<String> {
    let names =
        std::fs::read_dir(world.path("")).unwrap().flatten().map(|it| it.file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("cronce.db")).collect()
}

#[test]
fn a_clean_stop_leaves_one_private_file_that_can_be_copied_and_restored() {
    let world = World::new("jobs.it = { command = 'sleep 1', lease = '2s' }");
    let run_one_job = || {
        let (mut node, at) = world.serve();
        let id = call(&at, "POST /v1/jobs", &[], r#"{"type": "it"}"#).json()["id"].to_string();
        world.ended(&id);
        node.drain();
        assert_eq!(store_files(&world), ["cronce.db"]);
    };
    run_one_job();
    assert_eq!(std::fs::metadata(world.path("cronce.db")).unwrap().permissions().mode() & 0o007, 0);
    std::fs::copy(world.path("cronce.db"), world.path("backup")).unwrap();
    run_one_job();
    std::fs::copy(world.path("backup"), world.path("cronce.db")).unwrap();
    assert_eq!(world.jobs("it").len(), 1);
}

#[test]
fn a_deleted_file_acknowledges_nothing() {
    let world = World::new(JOBS);
    let (_node, at) = world.serve();
    assert_eq!(call(&at, "POST /v1/jobs", &[], r#"{"type": "it"}"#).status(), 201);
    store_files(&world).iter().for_each(|name| std::fs::remove_file(world.path(name)).unwrap());
    let answer = call(&at, "POST /v1/jobs", &[], r#"{"type": "it"}"#);
    assert!(answer.status() == 503 && answer.body.contains("cronce.db"), "{answer:?}");
    wait_until("the node is not ready", || call(&at, "GET /readyz", &[], "").status() == 503);
    assert!(call(&at, "GET /v1/status", &[], "").body.contains("deleted or replaced"));
    assert!(store_files(&world).is_empty());
}

#[test]
#[ignore = "needs root; use tests/run"]
fn another_user_may_read_but_leaves_nothing_behind_and_is_told_who_owns_the_file() {
    let world = World::new(JOBS);
    if !has_root_rights(&world) {
        return;
    }
    world.enqueue("it", json!(1));
    let cronce = as_stranger(&world);
    let run = |args: &str| {
        let ran = world.program("sh", &["-c", &format!("exec {cronce} {args}")]).output().unwrap();
        (ran.status.success(), String::from_utf8_lossy(&ran.stderr).into_owned())
    };
    let assert_refused = |args: &str, words: &str| {
        let (has_succeeded, error) = run(args);
        assert!(!has_succeeded && error.contains(words), "{args}: {error}");
    };
    assert_refused("status", "cronce.db belongs to root with mode 6");
    set_mode(&world, "cronce.db", 0o644);
    assert_eq!((run("status"), store_files(&world)), ((true, String::new()), vec!["cronce.db".to_owned()]));
    for args in ["run", "enqueue it", "jobs cancel 1"] {
        assert_refused(args, "cronce.db belongs to root with mode 644");
    }
    set_mode(&world, "cronce.db", 0o666);
    world.write("cronce.db-shm", "");
    assert_refused("run", "cronce.db-shm belongs to root");
}

#[test]
fn an_enqueue_too_long_for_a_running_jobs_lease_is_refused_whole() {
    let world = World::new(&format!("{JOBS}\njobs.long = {{ command = '{WAITS}', lease = '4s' }}"));
    let _node = world.start(&[]);
    let long = world.enqueue("long", json!(1));
    world.wait_for_lines("starts", 1);
    let ran = world.run_with(&["enqueue", "it", "--lines", "-"], "1\n".repeat(1_000_000).as_bytes());
    assert!(ran.code == 1 && ran.stderr.contains("enqueue at most"), "{ran:?}");
    assert!(world.jobs("it").is_empty());
    world.write("go", "");
    assert_succeeds_at_once(&world, &long);
}

#[test]
#[ignore = "needs root; use tests/run"]
fn pruning_frees_a_full_disk() {
    let world = World::new("");
    if !has_root_rights(&world) {
        return;
    }
    let config = "retention.succeeded = '20s'\nnode.concurrency = 2\njobs.it.command = 'true'";
    world.configure_file(
        "config.toml",
        &Stores { database: Some("sqlite://disk/cronce.db".into()), redis: None },
        config,
    );
    let mounted = format!(
        "mkdir disk && mount -t tmpfs -o size=48m disk disk && exec {} run --listen 127.0.0.1:0",
        env!("CARGO_BIN_EXE_cronce")
    );
    let node = super::start_by(&world, &format!("exec unshare --mount sh -c '{mounted}'"));
    let at = node.wait_for_log("node ready")["listen"].as_str().unwrap().to_owned();
    let job = json!({"type": "it", "payload": "x".repeat(500_000)}).to_string();
    let post = || call(&at, "POST /v1/jobs", &[], &job);
    let refusal = (0..200).map(|_| post()).find(|answer| answer.status() != 201).unwrap();
    assert!(refusal.body.contains("nearly full"), "{refusal:?}");

    // Something else takes the last of the space.
    let filler = format!("/proc/{}/root{}", node.child.id(), world.path("disk/filler").display());
    assert!(std::fs::write(filler, vec![1; 48 << 20]).is_err());
    wait_until("there is room again", || post().status() == 201);
}
