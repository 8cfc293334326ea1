//! `url` jobs.

use crate::support::{server::free_port, web::Sink, *};

#[test]
fn a_request_carries_the_payload_and_the_facts() {
    let sink = Sink::new(|_| Some("202 Accepted"));
    let url = sink.url.replace("://", "://user:pass@");
    let world = World::new(&format!(
        "jobs.it = {{ url = '{url}/hook?a=1', method = 'put', headers.X-Team = 'blue' }}"
    ));
    world.json(&["enqueue", "it", "--payload", r#"{"a": "ö"}"#, "--idempotency-key", "key-1"]);
    world.run(&["tick", "--name", "node-1"]);
    let request = sink.requests().remove(0);
    assert_eq!((&*request.first_line, &*request.body), ("PUT /hook?a=1 HTTP/1.1", r#"{"a": "ö"}"#));
    let names = [
        "content-type",
        "x-team",
        "authorization",
        "cronce-job-id",
        "cronce-job-type",
        "cronce-node",
        "idempotency-key",
    ];
    let expected = ["application/json", "blue", "Basic dXNlcjpwYXNz", "1", "it", "node-1", "key-1"];
    assert_eq!(names.map(|name| &request.headers[name]), expected);
    let attempt = &world.job("1")["history"][0];
    assert_eq!(
        (&attempt["http_status"], &attempt["output"]),
        (&json!(202), &json!("PUT /hook?a=1 HTTP/1.1"))
    );
}

#[test]
fn failures_follow_the_rules_and_never_show_the_path() {
    let sink = Sink::new(|request| match &*request.body {
        "1" => Some("302 Found\r\nlocation: /elsewhere"),
        "2" => Some("429 Too Many Requests\r\nretry-after: 1234"),
        "3" => Some("503 Busy\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT"),
        "4" => Some("410 Gone"),
        "7" => Some("200 OK\r\ncontent-length: 9999"),
        _ => None,
    });
    let world = World::new(&format!(
        "jobs.it = {{ url = '{}/s3cret', no_retry_on = [410] }}
         jobs.hangs = {{ url = '{0}/s3cret', timeout = '300ms' }}
         jobs.stalls = {{ url = '{0}/s3cret', timeout = '3s' }}
         jobs.down.url = 'http://127.0.0.1:{}/s3cret?token=s3cret'",
        sink.url,
        free_port()
    ));
    let ids = [("it", 1), ("it", 2), ("it", 3), ("it", 4), ("hangs", 5), ("down", 6), ("stalls", 7)]
        .map(|(name, n)| world.enqueue(name, json!(n)));
    let log = world.run(&["tick"]).stderr;
    let jobs = ids.map(|id| world.job(&id));
    let wait = |job: &Value| seconds(&job["run_at"]) - seconds(&job["history"][0]["finished_at"]);
    assert_eq!(
        (&jobs[0]["history"][0]["error"], wait(&jobs[1]), wait(&jobs[2])),
        (&json!("HTTP 302 Found"), 1234, 3600)
    );
    assert_eq!(
        (&jobs[3]["state"], &jobs[4]["history"][0]["outcome"]),
        (&json!("failed"), &json!("timed_out"))
    );
    assert!(
        log.contains("Connection refused") && !format!("{log}{}", json!(jobs)).contains("s3cret"),
        "{log}"
    );
    let stalled = ["outcome", "http_status", "output"].map(|key| &jobs[6]["history"][0][key]);
    assert_eq!(json!(stalled), json!(["timed_out", 200, "POST ******* HTTP/1.1"]));
    assert!(sink.requests().iter().all(|request| request.first_line.contains("/s3cret")));
}
