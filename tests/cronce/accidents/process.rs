//! What the node's own process runs short of, or could be stuck on.

use super::{WAITS, as_stranger, assert_all_succeed_at_once, has_root_rights, set_mode, start_by};
use crate::support::log_pipe::LogReader;
use crate::support::web::call;
use crate::support::*;
use nix::sys::{ptrace, wait::waitpid};
use nix::unistd::Pid;

const CRONCE: &str = env!("CARGO_BIN_EXE_cronce");
/// Its commands wait on a lock with no process besides their own, so that only the node runs short.
const WAITERS: &str = "node.concurrency = 100\njobs.it = { command = ['flock', '-s', '--no-fork', 'gate', 'true'], max_attempts = 1 }";

fn closed_gate(world: &World) -> std::fs::File {
    let gate = std::fs::File::create(world.path("gate")).unwrap();
    gate.lock().unwrap();
    gate
}

#[test]
fn an_unread_log_stops_nothing_and_its_dropped_lines_are_reported() {
    let world = World::new(
        "log.metrics_interval = '1ms'\njobs.it = { schedule = '* * * * * *', command = 'echo >> ticks' }",
    );
    let reader = LogReader::default();
    let mut node = reader.spawn(&world, world.command(&["run"]));
    node.wait_for_log("node ready");
    let stopped = reader.stop();
    world.wait_for_problem("node", &["cannot write its log", "dropped"]);
    world.wait_for_lines("ticks", world.lines("ticks").len() + 2);
    drop(stopped);
    wait_until("the loss is logged", || node.output().contains("log lines were dropped"));

    let _stopped = reader.stop();
    world.wait_for_lines("ticks", world.lines("ticks").len() + 2);
    node.drain();
}

#[test]
fn a_low_limit_on_open_files_is_named_and_spends_no_attempt() {
    let world = World::new(WAITERS);
    let gate = closed_gate(&world);
    world.enqueue_all("it", (0..99).map(|n| json!(n)));
    let node = start_by(&world, &format!("ulimit -n 96 && exec {CRONCE} run"));
    node.wait_for_log("the limit of 96 open files allows only 32 of the 100 slots");
    world.wait_for_problem("node", &["cannot start more jobs", "96 open files"]);
    assert!(world.job("99")["detail"].as_str().unwrap().contains("all 32 slots are held"));
    drop(gate);
    assert_all_succeed_at_once(&world, 99);
    world.wait_until_well();
}

#[test]
fn descriptors_that_run_out_unforeseen_spend_no_attempt() {
    let world = World::new(WAITERS);
    let (gate, node) = (closed_gate(&world), world.start(&[]));
    let pid = node.child.id().to_string();
    assert!(world.program("prlimit", &["--pid", &pid, "--nofile=64"]).status().unwrap().success());
    world.enqueue_all("it", (0..99).map(|n| json!(n)));
    node.wait_for_log("cannot start more jobs");
    drop(gate);
    assert_all_succeed_at_once(&world, 99);
    world.wait_until_well();
}

#[test]
#[ignore = "needs root; use tests/run"]
fn a_limit_on_processes_is_named_and_spends_no_attempt() {
    let world = World::new(WAITERS);
    if !has_root_rights(&world) {
        return;
    }
    let (gate, cronce) = (closed_gate(&world), as_stranger(&world));
    let _node = start_by(&world, &format!("exec prlimit --nproc=60 {cronce} run"));
    world.enqueue_all("it", (0..99).map(|n| json!(n)));
    world.wait_for_problem("node", &["cannot start more jobs", "temporarily unavailable"]);
    drop(gate);
    assert_all_succeed_at_once(&world, 99);
    world.wait_until_well();
}

#[test]
#[ignore = "needs root; use tests/run"]
fn a_type_whose_user_may_start_no_process_holds_up_no_other() {
    let world = World::new(
        "jobs.short = { command = 'true', user = 'daemon', cwd = '/' }\njobs.other.command = 'true'",
    );
    if !has_root_rights(&world) {
        return;
    }
    let user = ["--reuid=daemon", "sleep", "600"];
    let _others_of_that_user = [0, 1].map(|_| world.spawn(&mut world.program("setpriv", &user)));
    // The limit does not bind root, but it binds the commands that become another user.
    let _node = start_by(&world, &format!("exec prlimit --nproc=1 {CRONCE} run"));
    world.enqueue_all("short", (0..50).map(|n| json!(n)));
    world.wait_for_problem("node", &["cannot start more jobs", "(short)"]);
    world.enqueue_all("other", (0..50).map(|n| json!(n)));
    assert_all_succeed_at_once(&world, 50);
}

#[test]
fn a_command_is_never_started_on_the_actors_thread() {
    let world = World::new(&format!("jobs.it.command = 'echo $PPID >> guardians; {WAITS}'"));
    let node = world.start(&[]);
    world.enqueue("it", json!(1));
    let (guardian, pid) = (world.wait_for_lines("guardians", 1).remove(0), node.child.id());
    let children_of =
        |thread: std::path::PathBuf| std::fs::read_to_string(thread.join("children")).unwrap_or_default();
    let threads =
        std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(|thread| thread.path());
    let parents: Vec<_> =
        threads.filter(|it| children_of(it.clone()).split(' ').any(|child| child == guardian)).collect();
    assert!(parents.len() == 1 && !parents[0].ends_with(pid.to_string()), "{parents:?}");
}

#[test]
fn healthz_fails_while_the_actors_thread_is_stuck() {
    let world = World::new("");
    let (node, at) = world.serve();
    let health = || call(&at, "GET /healthz", &[], "");
    assert_eq!(health().status(), 200);
    // A debugger stops one thread, where a signal would stop them all.
    let main_thread = Pid::from_raw(node.child.id() as i32);
    ptrace::seize(main_thread, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(main_thread).unwrap();
    waitpid(main_thread, None).unwrap();
    wait_until("/healthz fails", || health().status() == 503);
    assert!(health().body.contains("stuck"));
    ptrace::detach(main_thread, None).unwrap();
    wait_until("/healthz passes", || health().status() == 200);
}

#[test]
#[ignore = "needs root; use tests/run"]
fn a_descendant_that_proc_hides_is_killed_too() {
    let job = "{ command = 'setsid ./hidden 600 & echo $! >> pids; wait', timeout = '1s', kill_grace = '1s', max_attempts = 1 }";
    let world = World::new(&format!("jobs.it = {job}"));
    if !has_root_rights(&world) {
        return;
    }
    // A program that its user may run but not read is not dumpable.
    std::fs::copy("/bin/sleep", world.path("hidden")).unwrap();
    set_mode(&world, "hidden", 0o711);
    let hiding = format!("mount -t proc -o hidepid=2 proc /proc && exec {} run", as_stranger(&world));
    let _node = start_by(&world, &format!("exec unshare --mount sh -c '{hiding}'"));
    assert_eq!(world.ended(&world.enqueue("it", json!(1)))["history"][0]["outcome"], "timed_out");
    assert!(!is_alive(&world.lines("pids")[0]));
}

#[test]
fn the_limit_on_payload_bytes_is_named_and_holds_back_only_the_heavy_type() {
    let config = "node.concurrency = 200\njobs.heavy.command = 'exec sleep 600'\njobs.light.command = 'true'";
    let world = World::new(config);
    world.enqueue_all("heavy", (0..150).map(|_| json!("x".repeat(1_000_000))));
    let (light, _node) = (world.enqueue("light", json!(1)), world.start(&[]));
    world.wait_for_problem("node", &["128 MiB of payloads", "jobs of heavy wait"]);
    super::assert_succeeds_at_once(&world, &light);
    assert!((134..140).contains(&world.number("SELECT COUNT(*) FROM @jobs WHERE status = 1")));
}
