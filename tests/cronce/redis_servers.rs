//! What cronce asks of Redis, and Redis under Sentinel or as a Cluster.

use crate::support::server::{Server, free_port, redis};
use crate::support::*;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

/// Two of these that overlap fail, and each ends once the file `go` exists.
const LOCKED: &str = "jobs.locked = { lock_key = 'k', max_attempts = 1, command = 'exec 9> mutex; \
    flock -n 9 && echo $CRONCE_JOB_ID >> starts && until [ -e go ]; do sleep 0.05; done' }";

/// `tests/run --compat` names other versions, whose refusals have other words.
fn redis_under_test() -> Server {
    Server::start(std::env::var("CRONCE_TEST_REDIS_KIND").map_or("redis", |kind| kind.leak()))
}

/// A server that is started with a config file of its own, and killed when dropped.
struct Instance {
    port: u16,
    url: String,
    process: Process,
}

impl Instance {
    fn start(world: &World, password: &str, config: &str, flags: &[&str]) -> Self {
        let port = free_port();
        let common = format!("port {port}\nbind 127.0.0.1\nrequirepass {password}\n");
        world.write(&format!("{port}.conf"), common + config);
        let file = format!("./{port}.conf");
        let process = world.spawn(&mut world.program("redis-server", &[&[&*file], flags].concat()));
        wait_until("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, url: format!("redis://:{password}@127.0.0.1:{port}"), process }
    }

    fn answer(&self, words: &[&str]) -> String {
        format!("{:?}", redis(&self.url, words))
    }
}

/// A primary, its replica, and three Sentinels that are ready for a failover. The URL names those.
fn watched_pair(world: &World) -> ([Instance; 2], [Instance; 3], String) {
    let server = |role: &str| {
        let file = format!("dbfilename {:x}.rdb", rand::random::<u64>());
        let config = format!("save ''\nmasterauth data\nrepl-diskless-sync-delay 0\n{file}\n{role}\n");
        Instance::start(world, "data", &config, &[])
    };
    let primary = server("");
    let replica = server(&format!("replicaof 127.0.0.1 {}", primary.port));
    wait_until("the replica has synced", || replica.answer(&["INFO"]).contains("master_link_status:up"));
    let config = format!(
        "sentinel monitor main 127.0.0.1 {} 2\nsentinel auth-pass main data
         sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000\n",
        primary.port
    );
    let sentinels = [(); 3].map(|()| Instance::start(world, "watch", &config, &["--sentinel"]));
    for sentinel in &sentinels {
        wait_until("the Sentinels know all", || sentinel.answer(&["INFO"]).contains("slaves=1,sentinels=3"));
    }
    let hosts = sentinels.each_ref().map(|sentinel| format!("127.0.0.1:{}", sentinel.port)).join(",");
    ([primary, replica], sentinels, format!("redis+sentinel://:data@{hosts}/main/3?sentinel_password=watch"))
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn locked_jobs_outlast_a_failover() {
    let world = World::new("");
    let ([primary, replica], _sentinels, url) = watched_pair(&world);
    let stores = Stores { redis: Some(url), ..Stores::shared(Some("POSTGRES"), false) };
    world.configure_file("config.toml", &stores, LOCKED);
    let _nodes = [world.start(&[]), world.start(&[])];
    let ids = [1, 2, 3, 4].map(|n| world.enqueue("locked", json!(n)));
    world.wait_for_lines("starts", 1);

    drop(primary);
    wait_until("the replica is promoted", || replica.answer(&["ROLE"]).contains("master"));
    // Replication may lose a key, and the holder must then take it back on the new primary.
    let (database, key) = (format!("{}/3", replica.url), format!("{}:lock:k", world.prefix));
    redis(&database, &["DEL", &key]);
    wait_until("the key is back", || redis(&database, &["EXISTS", &key]) == ::redis::Value::Int(1));
    assert_eq!(world.lines("starts").len(), 1);

    world.write("go", "");
    for id in &ids {
        let job = world.ended(id);
        assert_eq!((&job["state"], &job["attempts"]), (&json!("succeeded"), &json!(1)), "{job}");
    }
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_node_leaves_an_old_primary_that_still_answers_and_works_on_without_its_sentinels() {
    let world = World::new("");
    let ([old, new], sentinels, url) = watched_pair(&world);
    let config = "jobs.it = { schedule = '* * * * * *', command = 'echo >> ticks' }";
    world.configure_file("config.toml", &Stores { database: None, redis: Some(url.clone()) }, config);
    let node = world.start(&[]);
    world.wait_for_lines("ticks", 1);

    // As after a partition, the old primary goes on answering, and one Sentinel still names it. Each is set up
    // anew, so that none of them makes one server a replica of the other again.
    redis(&new.url, &["REPLICAOF", "NO", "ONE"]);
    wait_until("the two have parted", || old.answer(&["INFO"]).contains("connected_slaves:0"));
    for (sentinel, primary) in sentinels.iter().zip([&old, &new, &new]) {
        redis(&sentinel.url, &["SENTINEL", "REMOVE", "main"]);
        redis(&sentinel.url, &["SENTINEL", "MONITOR", "main", "127.0.0.1", &primary.port.to_string(), "2"]);
        redis(&sentinel.url, &["SENTINEL", "SET", "main", "auth-pass", "data"]);
    }
    let cursor = |server: &Instance| {
        redis(&format!("{}/3", server.url), &["HGET", &format!("{}:cursor:it", world.prefix), "until"])
    };
    let at_the_split = cursor(&new);
    wait_until("ticks are won on the new primary", || cursor(&new) != at_the_split);
    assert_eq!(node.wait_for_log("Redis has a new primary")["to"], format!("127.0.0.1:{}", new.port));

    world.configure_file(
        "other.toml",
        &Stores { database: None, redis: Some(url.replace("main", "typo")) },
        "",
    );
    let misnamed = world.run(&["tick", "--config", "other.toml"]);
    assert!(
        misnamed.code == 1 && misnamed.stderr.contains("(the Sentinels): no Sentinel knows"),
        "{misnamed:?}"
    );

    for sentinel in &sentinels {
        sentinel.process.signal(SIGSTOP);
    }
    drop(old);
    redis(&new.url, &["CLIENT", "KILL", "TYPE", "normal"]);
    world.wait_for_lines("ticks", world.lines("ticks").len() + 3);
    world.wait_for_problem("node", &["cannot ask Redis's Sentinels"]);
    for sentinel in &sentinels {
        sentinel.process.signal(SIGCONT);
    }
    world.wait_until_well();
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_cluster_is_refused_by_name() {
    let world = World::new("");
    let config = format!("cluster-enabled yes\ncluster-port {}\nsave ''\n", free_port());
    let node = Instance::start(&world, "data", &config, &[]);
    redis(&node.url, &["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    wait_until("the cluster is up", || node.answer(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    world.configure_file("config.toml", &Stores { database: None, redis: Some(node.url.clone()) }, "");
    for command in [&["run"][..], &["lock", "k", "--", "true"]] {
        let ran = world.run(command);
        assert!(ran.code == 1 && ran.stderr.contains("Redis Cluster"), "{ran:?}");
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn a_user_with_only_the_documented_rights_works_with_or_without_evalsha() {
    let server = redis_under_test();
    let manual = include_str!("../../docs/connections.md");
    let documented = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    for withdrawn in ["", "-evalsha"] {
        let url = server.url.replace("//", "//cronce:PASSWORD@") + "/1";
        let world = World::on(Stores { database: None, redis: Some(url) }, LOCKED);
        let rights = format!("{} {withdrawn}", documented.replace("cronce:", &format!("{}:", world.prefix)));
        redis(&server.url, &Vec::from_iter(rights.split_whitespace()));
        world.write("go", "");
        let node = world.start(&[]);
        assert_eq!(world.ended(&world.enqueue("locked", json!(1)))["state"], "succeeded");
        assert_eq!(node.logs("Redis"), node.logs("Redis alone is shared"));
    }
}

#[test]
#[ignore = "needs servers; use tests/run"]
fn scripts_are_sent_by_hash_and_touch_only_the_keys_that_they_declare() {
    let server = redis_under_test();
    let mut monitor = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    monitor.write_all(b"MONITOR\r\n").unwrap();
    let mut commands = BufReader::new(monitor).lines().map(Result::unwrap);
    assert_eq!(commands.next().unwrap(), "+OK");

    let schedule = "schedule = '* * * * * *', command = 'echo >> ticks', expect_success_within = '1h'";
    let world = World::on(
        Stores { database: None, redis: Some(server.url.clone()) },
        &format!("{LOCKED}\njobs.it = {{ {schedule} }}"),
    );
    let node = world.start(&[]);
    world.enqueue("locked", json!(1));
    world.wait_for_lines("starts", 1);
    world.wait_for_lines("ticks", 3);
    node.signal(SIGKILL);
    let key = format!("{}:lock:k", world.prefix);
    wait_until("the dead node's lock is freed", || {
        redis(&server.url, &["EXISTS", &key]) == ::redis::Value::Int(0)
    });
    redis(&server.url, &["ECHO", "the end"]);

    let (mut declared, mut touched, mut by_hash, mut as_text) = (Vec::new(), HashSet::new(), 0, 0);
    for line in commands.take_while(|line| !line.contains("the end")) {
        let words: Vec<&str> =
            line.split_once("] \"").unwrap().1.strip_suffix('"').unwrap().split("\" \"").collect();
        match words[..] {
            [name @ ("EVAL" | "EVALSHA"), _, count, ref rest @ ..] => {
                *if name == "EVAL" { &mut as_text } else { &mut by_hash } += 1;
                declared = rest[..count.parse().unwrap()].iter().map(ToString::to_string).collect();
            }
            [_, key, ..] if line.contains(" lua] ") => {
                assert!(declared.iter().any(|it| it == key), "{line} is not in {declared:?}");
                touched.insert(key.split(':').nth(1).unwrap().to_owned());
            }
            _ => {}
        }
    }
    assert!(["lock", "held", "fence", "cursor"].iter().all(|kind| touched.contains(*kind)), "{touched:?}");
    assert!(by_hash > as_text, "{by_hash} by hash, and {as_text} as text");
}
