//! Clients and rows that could hold up or break the API.

use super::start_by;
use crate::support::web::{Message, call};
use crate::support::*;
use std::io::{BufReader, Write};
use std::net::TcpStream;

#[test]
fn one_client_too_many_is_refused_at_once_and_health_checks_still_pass() {
    let world = World::new("");
    // An eighth of the descriptors are for clients.
    let node = start_by(
        &world,
        &format!("ulimit -n 256 && exec {} run --listen 127.0.0.1:0", env!("CARGO_BIN_EXE_cronce")),
    );
    let at = node.wait_for_log("node ready")["listen"].as_str().unwrap().to_owned();
    let keep_alive = || {
        let mut client = BufReader::new(TcpStream::connect(&at).unwrap());
        write!(client.get_mut(), "GET /v1/jobs HTTP/1.1\r\nhost: {at}\r\n\r\n").unwrap();
        (Message::read(&mut client).unwrap(), client)
    };
    let clients: Vec<_> = (0..100).map(|_| keep_alive()).collect();
    let statuses: Vec<u16> = clients.iter().map(|(answer, _)| answer.status()).collect();
    assert_eq!(statuses, [&[200; 32][..], &[503; 68]].concat());
    assert!(clients[99].0.body.contains("too many open connections"));
    assert_eq!(call(&at, "GET /healthz", &[], "").status(), 200);
    drop(clients);
    wait_until("clients are served again", || keep_alive().0.status() == 200);
}

#[test]
fn an_inserted_payload_of_any_depth_leaves_lists_readable() {
    let world = World::new("");
    let (_node, at) = world.serve();
    let deep = format!("{}{}", "[".repeat(2000), "]".repeat(2000));
    world.sql(&format!("INSERT INTO @jobs (type, payload) VALUES ('it', '{deep}')"));
    assert_eq!(world.jobs("it")[0]["payload"], deep);
    assert!(call(&at, "GET /v1/jobs", &[], "").json().to_string().contains(&format!("\"{deep}\"")));
}
