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

#[test]
fn retry_after_is_read_in_each_form_of_date() {
    let sink = Sink::new(|request| match &*request.body {
        "1" => Some("503 Busy\r\nretry-after: Friday, 01-Jan-66 00:00:00 GMT"),
        "2" => Some("503 Busy\r\nretry-after: Fri Jan  1 00:00:00 2066"),
        _ => Some("503 Busy\r\nretry-after: Fri, 01 Jan 2066 01:00:00 +0100"),
    });
    let world = World::new(&format!("jobs.it.url = '{}'", sink.url));
    let ids = [1, 2, 3].map(|n| world.enqueue("it", json!(n)));
    world.run(&["tick"]);
    for job in ids.map(|id| world.job(&id)) {
        assert_eq!(seconds(&job["run_at"]) - seconds(&job["history"][0]["finished_at"]), 3600, "{job}");
    }
}

on_each_database!(a_job_gets_its_own_webhook_id_unless_an_older_version_enqueued_it);

fn a_job_gets_its_own_webhook_id_unless_an_older_version_enqueued_it(stores: Stores) {
    let sink = Sink::new(|_| Some("200 OK"));
    let world =
        World::on(stores, &format!("jobs.it = {{ url = '{}', secret = 'whsec_c2VjcmV0' }}", sink.url));
    for (payload, key) in [("1", "older.1"), ("2", "订单.2"), ("3", "newer.3")] {
        world.json(&["enqueue", "it", "--payload", payload, "--idempotency-key", key]);
    }
    world.sql("UPDATE @jobs SET webhook_id = NULL WHERE id < 3");
    world.sql("INSERT INTO @jobs (type, payload, idempotency_key) VALUES ('it', '4', 'inserted.4')");
    world.run(&["tick"]);
    let mut requests = sink.requests();
    requests.sort_by_key(|request| request.body.clone());
    let ids: Vec<&str> = requests.iter().map(|request| &*request.headers["webhook-id"]).collect();
    assert_eq!((ids.len(), ids[0]), (4, "older.1"));
    assert!(ids[1..].iter().all(|id| id.is_ascii() && !id.contains('.')), "{ids:?}");
}
