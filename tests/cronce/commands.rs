//! `command` jobs, and the life of a node around them.

use crate::support::*;

fn attempt(config: &str, payload: &str) -> Value {
    let world = World::new(&format!("[jobs.it]\nmax_attempts = 1\n{config}"));
    assert_eq!(world.run_with(&["enqueue", "it", "--payload", "-"], payload.as_bytes()).code, 0);
    assert_eq!(world.run(&["tick"]).code, 0);
    world.job("1")["history"][0].take()
}

#[test]
fn an_attempt_gets_its_payload_on_stdin_and_its_facts_in_the_environment() {
    let payload = r#"{"x": "$(touch owned) `id` 1e400", "n": 123456789012345678901234567890}"#;
    let script = "command = 'cat; echo \" $CRONCE_JOB_ID $CRONCE_JOB_TYPE $CRONCE_ATTEMPT $CRONCE_FENCE $A $PWD\" >&2'";
    let ran = attempt(&format!("{script}\ncwd = '/'\nenv.A = '${{UNSET:-b}}'"), payload);
    assert_eq!(ran["output"], format!("{payload} 1 it 1 1 b /\n"));
    assert_eq!(attempt("command = ['cat', '-']\nstdin = 'fixed'", "1")["output"], "fixed");
}

#[test]
fn a_flood_of_any_bytes_and_unread_stdin_are_harmless() {
    let ran = attempt(
        r#"command = "printf 'a\\0\\377'; head -c 100000000 /dev/zero; printf end""#,
        &format!("\"{}\"", "x".repeat(1_000_000)),
    );
    let output = ran["output"].as_str().unwrap();
    assert_eq!(ran["outcome"], "succeeded");
    assert!(
        output.starts_with("a\0\u{FFFD}")
            && output.ends_with("end")
            && output.contains("99934470 bytes omitted")
    );
}

#[test]
fn failures_say_what_happened() {
    for (config, error) in [
        ("command = 'exit 3'", "exit code 3"),
        ("command = 'kill -SEGV $$'", "killed by SIGSEGV"),
        ("command = 'sleep 600 & kill -40 $$'", "killed by signal 40"),
        ("command = 'true'\ncwd = '~/no-such-folder'", "is not a folder"),
        ("command = ['/no/such/program']", "cannot run /no/such/program"),
        ("command = 'true'\ncwd = '/no/such/folder'", "working directory /no/such/folder"),
        ("command = 'true'\nuser = 'no-such-user'", "no user \"no-such-user\""),
    ] {
        let ran = attempt(config, "1");
        assert!(ran["outcome"] == "failed" && ran["error"].as_str().unwrap().contains(error), "{ran}");
    }
}

#[test]
fn a_timeout_ends_the_whole_tree_even_if_it_ignores_sigterm() {
    let ran = attempt(
        "command = 'trap \"\" TERM; setsid sleep 600 & echo $!; wait'\ntimeout = '1s'\nkill_grace = '200ms'",
        "1",
    );
    assert_eq!(ran["outcome"], "timed_out");
    assert!(!is_alive(ran["output"].as_str().unwrap().trim()));
}

#[test]
fn children_stop_with_the_command_unless_they_are_kept() {
    for keep in [false, true] {
        let ran = attempt(&format!("command = 'setsid sleep 600 & echo $!'\nkeep_children = {keep}"), "1");
        let pid = ran["output"].as_str().unwrap().trim();
        assert_eq!((&ran["outcome"], is_alive(pid)), (&json!("succeeded"), keep));
        if keep {
            signal(pid, SIGKILL);
        }
    }
}

#[test]
fn another_user_gets_a_clean_environment_or_a_reason() {
    let ran = attempt(
        "command = 'echo $(id -un) $(id -G | wc -w) $USER [$TMPDIR] $SHELL $PWD'\nuser = 'nobody'\ncwd = '~'",
        "1",
    );
    if nix::unistd::Uid::effective().is_root() {
        // That account has no home folder, and its shell is `nologin`.
        assert_eq!(ran["output"], "nobody 1 nobody [] /bin/sh /\n");
    } else {
        assert!(ran["error"].as_str().unwrap().contains("runs as root"));
    }
}

#[test]
fn retries_keep_the_idempotency_key_and_no_retry_on_ends_them() {
    let world = World::new(
        "[jobs.it]
         command = 'echo $CRONCE_IDEMPOTENCY_KEY; exit $CRONCE_ATTEMPT'
         max_attempts = 9
         backoff = '10ms'
         no_retry_on = [3]",
    );
    let _node = world.start(&[]);
    let ran = world.run(&["enqueue", "it", "--wait", "--idempotency-key", "k-1"]);
    assert_eq!((ran.code, &*ran.stdout), (1, "k-1\nk-1\nk-1\n"));
    assert!(ran.stderr.contains("failed: exit code 3, after 3 attempts"), "{ran:?}");
}

const GATED: &str =
    "jobs.it = { lease = '4s', command = 'echo $$ >> started; until [ -e go ]; do sleep 0.05; done' }";

#[test]
fn a_drain_renews_leases_frees_the_port_and_claims_nothing() {
    let world = World::new(&format!("log.metrics_interval = '200ms'\n{GATED}"));
    let mut node = world.start(&["--listen", "127.0.0.1:0"]);
    let first = world.enqueue("it", json!(1));
    world.wait_for_lines("started", 1);
    node.signal(SIGINT);
    node.wait_for_log("draining");
    let second = world.enqueue("it", json!(2));
    let address = node.wait_for_log("node ready")["listen"].as_str().unwrap().to_owned();
    let _successor = world.start(&["--listen", &address, "--queues", "other"]);
    wait_until("the lease was renewed past its length", || {
        node.logs("actor metrics").iter().any(|it| it["locks_renewed"].as_u64() >= Some(4))
    });
    world.write("go", "");
    assert_eq!(node.exit_code(), Some(0));
    let (first, second) = (world.job(&first), world.job(&second));
    assert_eq!(
        [&first["state"], &first["attempts"], &second["attempts"]],
        [&json!("succeeded"), &json!(1), &json!(0)]
    );
    let last: Vec<Value> = node.logs("actor metrics").into_iter().rev().take(5).collect();
    assert_eq!(
        last.iter().map(|it| &it["actor"]).collect::<Vec<_>>(),
        ["Reaper", "Worker", "Dispatcher", "LockKeeper", "Scheduler"]
    );
    assert!(
        last.iter()
            .all(|line| ["handled", "errors", "backlog", "p99_ms"].iter().all(|key| line[key].is_number()))
    );
}

#[test]
fn a_second_signal_or_the_drain_timeout_interrupts() {
    for has_timeout in [false, true] {
        let world = World::new(&format!(
            "{}\n{GATED}",
            if has_timeout { "node.drain_timeout = '100ms'" } else { "" }
        ));
        let mut node = world.start(&[]);
        let id = world.enqueue("it", json!(1));
        let pid = world.wait_for_lines("started", 1).remove(0);
        node.signal(SIGTERM);
        node.wait_for_log("draining");
        if !has_timeout {
            node.signal(SIGTERM);
        }
        assert_eq!((node.exit_code(), is_alive(&pid)), (Some(0), false));
        let job = world.job(&id);
        assert_eq!(
            (&job["state"], &job["history"][0]["outcome"]),
            (&json!("pending"), &json!("interrupted"))
        );
    }
}

#[test]
fn systemd_hears_of_readiness_and_jobs_cannot_speak_for_the_node() {
    let world = World::new("jobs.it.command = 'echo [$NOTIFY_SOCKET]'");
    let socket = std::os::unix::net::UnixDatagram::bind(world.path("notify")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let _node = world.spawn(world.command(&["run"]).env("NOTIFY_SOCKET", world.path("notify")));
    let mut message = [0; 64];
    let length = socket.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1\n");
    assert_eq!(world.run(&["enqueue", "it", "--wait"]).stdout, "[]\n");
}

#[test]
#[ignore = "needs PID namespaces; use tests/run"]
fn as_pid_1_it_reaps_orphans_and_reports_true_exit_codes() {
    let world = World::new(
        "defaults.max_attempts = 1
         jobs.code.command = '(sleep 0.01 &); exit $(cat)'
         jobs.orphan.command = 'sleep 600 & kill -KILL $PPID; wait'
         jobs.zombies.command = 'cat /proc/[0-9]*/stat | grep -c \") Z \"; cat /proc/1/comm'",
    );
    let namespace = [
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        env!("CARGO_BIN_EXE_cronce"),
        "run",
    ];
    let node = world.spawn(&mut world.program("unshare", &namespace));
    node.wait_for_log("node ready");
    let ids: Vec<String> = (0..20).map(|code| world.enqueue("code", json!(code))).collect();
    assert_eq!(world.ended(&world.enqueue("orphan", json!(0)))["history"][0]["outcome"], "lost");
    assert!(ids.iter().enumerate().all(|(code, id)| world.ended(id)["history"][0]["exit_code"] == code));
    wait_until("no zombie is left", || world.run(&["enqueue", "zombies", "--wait"]).stdout == "0\ncronce\n");
}

#[test]
fn old_history_is_pruned_down_to_the_newest_ten() {
    let world = World::new("retention.succeeded = '1s'\njobs.it.command = 'true'");
    world.run_with(&["enqueue", "it", "--lines", "-"], "1\n".repeat(30).as_bytes());
    let _node = world.start(&[]);
    wait_until("ten jobs are left", || world.jobs("it").len() == 10);
}

#[test]
fn an_imported_line_that_piles_up_stops_no_other() {
    let world = World::new("");
    let crontab = b"@yearly ./hang\n@yearly echo ran\n";
    let imported = world.run_with(&["import", "-"], crontab).stdout.replace("./hang", "sleep 600");
    world.write("config.toml", format!("{imported}\n[log]\nformat = 'json'"));
    let _node = world.start(&[]);
    world.enqueue_all("hang", vec![Value::Null; 40]);
    let id = world.enqueue("echo-ran", Value::Null);
    assert_eq!(world.ended(&id)["history"][0]["output"], "ran\n");
}

#[test]
fn systemd_hears_of_the_start_and_the_stop_on_either_kind_of_socket() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    let world = World::new("");
    let path = world.path("notify").display().to_string();
    for (name, address) in [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();
        let hear = || {
            let mut message = [0; 64];
            let length = wait_for("the node says something", || socket.recv(&mut message).ok());
            String::from_utf8_lossy(&message[..length]).into_owned()
        };
        let mut node = world.spawn(world.command(&["run"]).env("NOTIFY_SOCKET", name));
        assert_eq!(hear(), "READY=1\n");
        node.drain();
        assert_eq!(hear(), "STOPPING=1\n");
    }
}

#[test]
fn an_argument_never_passes_through_the_shell() {
    let world =
        World::new(r#"jobs.it = { command = 'printf "[%s]" "$@"', args = ['{a}', '{absent?}', 'n={n}'] }"#);
    let text = "$(touch hit); `touch hit` 'a' \"b\" *\n-c";
    let id = world.enqueue("it", json!({"a": text, "n": 7}));
    world.run(&["tick"]);
    assert_eq!(world.job(&id)["history"][0]["output"], format!("[{text}][n=7]"));
    assert!(!world.path("hit").exists());
    let refused = world.run(&["enqueue", "it", "--payload", r#"{"a": "\u0000", "n": 1}"#]);
    assert!(refused.code == 2 && refused.stderr.contains("NUL"), "{refused:?}");
}
