//! What commands and servers say in their replies, and waiting for it.

use crate::support::web::{Sink, call};
use crate::support::*;

on_each_database!(progress_is_seen_while_a_job_runs_and_its_result_reaches_waiters_and_hooks);

const SAY: &str = r#"say() { printf '%s\n' "$1" >> "$CRONCE_REPLY"; }"#;

/// The job after one `tick`, whose script may call `say`.
fn after_tick(keys: &str, script: &str) -> Value {
    let world = World::new(&format!("[jobs.it]\ncommand = 'sh script'\n{keys}"));
    world.write("script", format!("{SAY}\n{script}"));
    let id = world.enqueue("it", json!(1));
    assert_eq!(world.run(&["tick"]).code, 0);
    world.job(&id)
}

fn seconds_until_due(job: &Value) -> i64 {
    seconds(&job["run_at"]) - seconds(&job["history"][0]["finished_at"])
}

fn progress_is_seen_while_a_job_runs_and_its_result_reaches_waiters_and_hooks(stores: Stores) {
    let world = World::on(
        stores,
        "jobs.it = { command = 'sh script', on_success = ['hook'] }\njobs.hook.command = 'cat > hook'",
    );
    let result = r#"{"z": 1.10, "big": 123456789012345678901234567890, "text": "größe 😀 \u0000"}"#;
    world.write(
        "script",
        format!(
            r#"{SAY}; say '{{"progress": 0.25, "message": "reading \u0000 größe"}}'
            until [ -e go ]; do sleep 0.05; done
            say '{{"result": 1}}'; printf %s '{{"progress": 1, "result": {result}}}' > "$CRONCE_REPLY""#
        ),
    );
    let ((_node, address), id) = (world.serve(), world.enqueue("it", json!(1)));
    let running =
        wait_for("there is progress", || Some(world.job(&id)).filter(|job| job["progress"] == 0.25));
    assert_eq!((&running["message"], &running["result"]), (&json!("reading \0 größe"), &Value::Null));
    assert!(world.run(&["jobs", "list"]).stdout.contains(r"25%: reading \0 größe"));

    let ask = |wait: &str| call(&address, &format!("GET /v1/jobs/{id}?wait={wait}"), &[], "");
    assert_eq!(ask("100ms").json()["state"], "running");
    assert_eq!(world.json(&["jobs", "show", &id, "--wait", "100ms"])["state"], "running");
    assert_eq!([ask("61s").status(), ask("soon").status()], [400, 400]);
    std::thread::scope(|scope| {
        // There are more of them than the node has connections to its database.
        let waiters: Vec<_> = (0..40).map(|_| scope.spawn(|| ask("60s"))).collect();
        assert_eq!(call(&address, "GET /v1/status", &[], "").status(), 200);
        world.write("go", "");
        for waiter in waiters {
            let body = waiter.join().unwrap().body;
            assert!(
                body.contains(&format!(
                    r#""progress":1.0,"message":"reading \u0000 größe","result":{result}"#
                )),
                "{body}"
            );
        }
    });
    wait_until("the hook has the result", || {
        std::fs::read_to_string(world.path("hook")).is_ok_and(|it| it.contains(result))
    });
    assert!(world.run(&["jobs", "list", "--json"]).stdout.contains(result));
}

#[test]
fn a_waiting_request_is_answered_when_its_node_stops() {
    let world = World::new("jobs.it.command = 'true'");
    let id = world.json(&["enqueue", "it", "--delay", "1h"])["id"].to_string();
    let (mut node, address) = world.serve();
    let mut waiter = std::net::TcpStream::connect(&address).unwrap();
    let request =
        format!("GET /v1/jobs/{id}?wait=60 HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n");
    std::io::Write::write_all(&mut waiter, request.as_bytes()).unwrap();
    // One thread serves HTTP, so the first request has been read once a later one is answered.
    assert_eq!(call(&address, "GET /v1/jobs/99?wait=60", &[], "").status(), 404);
    node.drain();
    assert!(web::rest(waiter).contains(r#""state":"pending""#));
}

#[test]
fn an_error_fails_the_attempt_and_retry_decides_what_follows() {
    let job = after_tick("", r#"say '{"error": "no such user", "retry": "5h", "result": 1, "snooze": 1}'"#);
    assert_eq!(
        (&job["history"][0]["outcome"], &job["history"][0]["error"]),
        (&json!("failed"), &json!("no such user"))
    );
    assert_eq!((seconds_until_due(&job), &job["result"]), (5 * 3600, &Value::Null));
    assert!(job["detail"].as_str().unwrap().contains("no such user"));

    let job = after_tick("", r#"say '{"retry": false, "result": 1, "snooze": 1}'; exit 3"#);
    assert_eq!((&job["state"], &job["detail"]), (&json!("failed"), &json!("exit code 3, after 1 attempt")));
    let job = after_tick("max_attempts = 2", r#"say '{"error": "again", "retry": 0}'"#);
    assert_eq!(job["detail"], "again, after 2 attempts");
    let job = after_tick("no_retry_on = [3]", r#"say '{"error": "fatal", "retry": 0}'; exit 3"#);
    assert_eq!(job["detail"], "fatal, after 1 attempt");
    assert_eq!(after_tick("", r#"say '{"retry": false}'"#)["state"], "succeeded");
}

#[test]
fn an_exceptions_text_reaches_the_list_the_log_the_problems_and_the_alert() {
    let world = World::new(
        "jobs.it = { command = 'sh script', max_attempts = 2, on_failure = ['alert'] }\njobs.alert.command = 'cat >> alerts; echo >> alerts'",
    );
    world.write("script", format!(r#"{SAY}; say '{{"error": "Boom\n\u001b[31m", "retry": "1h"}}'"#));
    let node = world.start(&[]);
    let id = world.json(&["enqueue", "it", "--label", "App\\SendMail"])["id"].to_string();
    let logged = node.wait_for_log("attempt did not succeed");
    assert_eq!((&logged["error"], &logged["label"]), (&json!("Boom\n\u{1b}[31m"), &json!("App\\SendMail")));
    world.wait_for_problem("retrying", &["Boom"]);
    let list = world.run(&["jobs", "list"]).stdout;
    assert!(list.contains(r"App\SendMail") && list.contains(r"Boom\n\u{1b}[31m"), "{list}");
    world.sql("UPDATE @jobs SET place = 1, ready_at = 1");
    let alert: Value = serde_json::from_str(&world.wait_for_lines("alerts", 1)[0]).unwrap();
    assert_eq!(
        alert["summary"],
        format!(r"it (job {id}, App\SendMail) failed: Boom\n\u{{1b}}[31m, after 2 attempts")
    );
}

#[test]
fn a_bad_reply_fails_the_attempt_and_names_the_cause() {
    for (script, cause) in [
        ("say 'all good'", "`all good` is not one JSON object"),
        (r#"say '{"id": 99}'"#, "`id` is 99, but the job is 1"),
        (r#"say '{"hold": true}'"#, "`hold` needs a `snooze`"),
        (r#"say '{"decline": true}'"#, "only a worker can"),
        (r#"printf '{"result": "\377"}' > "$CRONCE_REPLY""#, "is not one JSON object"),
        (r#"say "{\"result\": \"$(head -c 70000 /dev/zero | tr '\0' x)\"}""#, "limit of 64 KiB"),
        (r#"head -c 50000000 /dev/zero > "$CRONCE_REPLY""#, "limit of 1 MiB"),
    ] {
        let job = after_tick("max_attempts = 1", script);
        assert!(
            job["state"] == "failed" && job["detail"].as_str().unwrap().contains(cause),
            "{script}: {}",
            job["detail"]
        );
    }
    let flood =
        after_tick("max_attempts = 1\ntimeout = '1s'", r#"yes '{"progress": 0.5}' > "$CRONCE_REPLY""#);
    assert_eq!(flood["history"][0]["outcome"], "timed_out");
}

#[test]
fn a_leftover_process_cannot_answer_for_a_later_attempt() {
    let world = World::new(
        "node.concurrency = 1\njobs.first = { command = 'sh first', keep_children = true }\njobs.second.command = 'sh second'",
    );
    world.write(
        "first",
        r#"exec 7> "$CRONCE_REPLY"; trap '' PIPE
        (until [ -e started ]; do sleep 0.05; done; echo '{"error": "a"}' >&7; echo '{"error": "b"}' >> "$CRONCE_REPLY"; touch go) &"#,
    );
    world.write("second", "touch started; until [ -e go ]; do sleep 0.05; done");
    let ids = ["first", "second"].map(|name| world.enqueue(name, json!(1)));
    assert_eq!(world.run(&["tick"]).code, 0);
    assert_eq!(ids.map(|id| world.job(&id)["state"].clone()), ["succeeded", "succeeded"]);
}

#[test]
fn a_command_runs_without_a_reply_pipe_where_none_can_be_made() {
    let world = World::new("jobs.it.command = 'echo ${CRONCE_REPLY-unset}'");
    let id = world.enqueue("it", json!(1));
    let mut tick = world.command(&["tick"]);
    assert!(
        tick.env("TMPDIR", "/nonexistent").env("CRONCE_REPLY", "outer").output().unwrap().status.success()
    );
    assert_eq!(world.job(&id)["history"][0]["output"], "unset\n");
}

#[test]
fn snoozes_spend_no_attempt_until_the_job_is_given_up() {
    let job = after_tick("max_attempts = 1", r#"[ "$CRONCE_ATTEMPT" -gt 30 ] || say '{"snooze": 0}'"#);
    let history = job["history"].as_array().unwrap();
    assert_eq!((&job["state"], &job["attempts"], history.len()), (&json!("succeeded"), &json!(31), 21));
    assert_eq!((&history[0]["attempt"], &history[0]["outcome"]), (&json!(11), &json!("snoozed")));

    let job = after_tick("", r#"say '{"snooze": "3h", "message": "not yet"}'"#);
    assert_eq!(
        (&job["reason"], &job["message"], seconds_until_due(&job)),
        (&json!("snoozed"), &json!("not yet"), 3 * 3600)
    );
    let job = after_tick("give_up_after = '300ms'", r#"say '{"snooze": 0}'"#);
    assert!(job["state"] == "failed" && job["detail"].as_str().unwrap().contains("give_up_after"), "{job}");
}

#[test]
fn a_snoozing_scheduled_job_holds_up_the_next_tick_and_does_not_give_way() {
    let world = World::new(
        r#"jobs.it = { schedule = '* * * * * *', command = """echo '{"snooze": "1h"}' > $CRONCE_REPLY""" }"#,
    );
    let _node = world.start(&[]);
    wait_until("a tick is skipped", || {
        world.jobs("it").iter().any(|job| job["reason"] == "overlap" && job["state"] == "skipped")
    });
    wait_until("the first job has snoozed", || world.jobs("it")[0]["reason"] == "snoozed");
    let skipped = || {
        world
            .jobs("it")
            .iter()
            .filter(|job| job["state"] == "skipped")
            .map(|job| job["ticks"].as_i64().unwrap())
            .sum::<i64>()
    };
    let before = skipped();
    wait_until("another tick is skipped", || skipped() > before);
    assert_eq!(world.jobs("it")[0]["state"], "pending");
}

#[test]
fn a_server_replies_with_a_body_of_cronces_type() {
    let sink = Sink::new(|request| match request.first_line.split(['/', ' ', '?']).nth(2) {
        Some("json") => Some("200 OK\r\ncontent-type: application/json"),
        Some("broken") => Some("500 Oops\r\ncontent-type: application/vnd.cronce+json"),
        _ => Some("200 OK\r\ncontent-type: Application/Vnd.Cronce+JSON; charset=utf-8"),
    });
    let job_type =
        |name| format!("jobs.{name} = {{ url = '{}/{name}', headers.X-Key = 'hunter22' }}\n", sink.url);
    let world = World::new(&["json", "broken", "ours"].map(job_type).concat());
    let reply = |name: &str, body: &str| {
        let id = world.json(&["enqueue", name, "--payload", body])["id"].to_string();
        assert_eq!(world.run(&["tick"]).code, 0);
        world.job(&id)
    };
    let job = reply("ours", "{\n\"result\": \"hunter22\"\n}");
    assert_eq!(job["result"], "hunter22");
    assert!(!job["history"][0]["output"].as_str().unwrap().contains("hunter22"));
    assert_eq!(
        reply("ours", r#"{"error": "bad key hunter22", "retry": false}"#)["detail"],
        "bad key ********, after 1 attempt"
    );
    assert_eq!(reply("ours", r#"{"snooze": 600}"#)["reason"], "snoozed");
    assert!(reply("ours", "[]")["detail"].as_str().unwrap().contains("not one JSON object"));
    assert_eq!(reply("json", r#"{"error": "just data"}"#)["state"], "succeeded");
    assert_eq!(
        reply("broken", r#"{"snooze": 600, "result": 1}"#)["history"][0]["error"],
        "HTTP 500 Internal Server Error"
    );
    assert_eq!(reply("broken", r#"{"error": "out of stock"}"#)["history"][0]["error"], "out of stock");
}
