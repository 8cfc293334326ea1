//! Three real nodes on each set-up, under a seeded schedule of faults. `CRONCE_TEST_SEED` picks another
//! schedule, and `CRONCE_TEST_LONG` a long one.

mod checker;
mod nemesis;
mod workload;

use crate::support::{proxy::Proxy, server::Server, *};
use checker::{Evidence, Verdict, tick_names};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{collections::BTreeMap, ops::Range, path::PathBuf, process::Command, sync::Mutex};

const FEWEST_PROMISED: usize = 5;

macro_rules! setups {
    ($($name:ident: $database:expr, $redis:expr;)+) => {$(
        #[test]
        #[ignore = "needs servers; use tests/run"]
        fn $name() {
            run(stringify!($name), $database, $redis);
        }
    )+};
}

setups! {
    sqlite: None, false;
    postgres: Some("postgres"), false;
    postgres_and_redis: Some("postgres"), true;
    mariadb: Some("mariadb"), false;
    mariadb_and_redis: Some("mariadb"), true;
    redis_alone: None, true;
}

pub struct Cluster {
    world: World,
    hosts: Vec<Host>,
    database: Option<Server>,
    redis: Option<Server>,
    goal: usize,
    faults: Mutex<BTreeMap<&'static str, usize>>,
    /// How many jobs that must succeed have been acknowledged so far.
    promised: AtomicUsize,
}

pub struct Host {
    number: usize,
    database: Option<Proxy>,
    redis: Option<Proxy>,
}

fn pause(random: &mut StdRng, milliseconds: Range<u64>) {
    std::thread::sleep(Duration::from_millis(random.random_range(milliseconds)));
}

fn faketime() -> PathBuf {
    let folders = ["/usr/lib", "/usr/lib64"]
        .into_iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .map(|it| it.path());
    let mut libraries =
        folders.flat_map(|it| [it.join("faketime/libfaketimeMT.so.1"), it.join("libfaketimeMT.so.1")]);
    libraries.find(|library| library.exists()).expect("libfaketime is installed")
}

impl Cluster {
    fn new(database: Option<&'static str>, with_redis: bool, goal: usize) -> Self {
        let (database, redis) = (database.map(Server::start), with_redis.then(|| Server::start("redis")));
        let proxy = |server: &Option<Server>| server.as_ref().map(|server| Proxy::to(&server.url));
        let hosts =
            (0..3).map(|number| Host { number, database: proxy(&database), redis: proxy(&redis) }).collect();
        let cluster = Self {
            world: World::new(""),
            hosts,
            database,
            redis,
            goal,
            faults: Mutex::default(),
            promised: AtomicUsize::default(),
        };
        cluster.world.write("job.sh", include_str!("job.sh"));
        std::fs::create_dir(cluster.world.path("witnesses")).unwrap();
        for host in &cluster.hosts {
            let (file, redis) =
                (format!("direct-{}.toml", host.number), cluster.redis.as_ref().map(|it| it.url.clone()));
            let direct = Stores { database: Some(cluster.database_url(host.number)), redis };
            cluster.world.configure_file(&file, &direct, &workload::config(0));
            cluster.world.json(&["migrate", "--config", &file]);
            cluster.configure(host, 0);
        }
        cluster
    }

    fn is_redis_alone(&self) -> bool {
        self.database.is_none() && self.redis.is_some()
    }

    fn database_url(&self, host: usize) -> String {
        let file = self.world.path(&format!("{}.db", if self.is_redis_alone() { host } else { 0 }));
        self.database.as_ref().map_or(format!("sqlite://{}", file.display()), |server| server.url.clone())
    }

    fn configure(&self, host: &Host, edition: usize) {
        let database =
            host.database.as_ref().map_or(self.database_url(host.number), |proxy| proxy.url.clone());
        let stores =
            Stores { database: Some(database), redis: host.redis.as_ref().map(|proxy| proxy.url.clone()) };
        self.world.configure_file(&format!("node-{}.toml", host.number), &stores, &workload::config(edition));
    }

    /// A command on one host, with that host's clock. Nodes on one SQLite file share a host, and so a clock.
    fn command(&self, host: usize, args: &[&str]) -> Command {
        let mut command = self.world.command(args);
        if host > 0 && (self.database.is_some() || self.redis.is_some()) {
            command.env("LD_PRELOAD", faketime()).env("FAKETIME", if host == 1 { "+1h" } else { "-1h" });
            command.envs([("DONT_FAKE_MONOTONIC", "1"), ("FAKETIME_DISABLE_SHM", "1")]);
        }
        command
    }

    /// Starts a node as a supervisor would: again and again, while its database is down.
    fn start(&self, Host { number, .. }: &Host) -> Process {
        let (config, name) = (format!("node-{number}.toml"), format!("host-{number}"));
        let mut command = self.command(*number, &["run", "--config", &config, "--host", &name]);
        let mut node = self.world.spawn(&mut command);
        wait_until("the node is ready", || {
            if node.child.try_wait().unwrap().is_some() {
                node = self.world.spawn(&mut command);
            }
            !node.logs("node ready").is_empty()
        });
        node
    }

    fn count(&self, fault: &'static str) {
        *self.faults.lock().unwrap().entry(fault).or_default() += 1;
    }

    /// On a busy machine the faults may outrun the producer, so they go on for it, though not for ever.
    fn is_calm(&self) -> bool {
        let has_jobs = self.promised.load(Ordering::Relaxed) >= FEWEST_PROMISED;
        self.faults.lock().unwrap().values().sum::<usize>() >= self.goal + if has_jobs { 0 } else { 100 }
    }

    /// The jobs that match, from each database.
    fn list(&self, filter: &[&str]) -> Vec<Value> {
        let list = |host| {
            let config = format!("direct-{host}.toml");
            self.world.json(&[&["jobs", "list", "--limit", "1000000", "--config", &config], filter].concat())
        };
        (0..if self.is_redis_alone() { 3 } else { 1 })
            .flat_map(|host| list(host).as_array().unwrap().clone())
            .collect()
    }

    /// Once every fault is over, all work must end without help.
    fn settle(&self, until: i64) {
        let mut next_report = Instant::now() + Duration::from_secs(20);
        wait_until("every job has ended", || {
            let open = [
                self.list(&["--state", "pending"]),
                self.list(&["--state", "running"]),
                self.list(&["--state", "pending"]),
            ]
            .concat();
            if Instant::now() > next_report {
                next_report += Duration::from_secs(40);
                println!("{} jobs are still open, such as {}", open.len(), json!(open.last()));
            }
            let has_passed = |name: &&str| {
                self.list(&["--type", name])
                    .iter()
                    .any(|job| job["state"] == "succeeded" && seconds(&job["tick"]) > until)
            };
            open.iter().all(|job| !job["tick"].is_null() && seconds(&job["tick"]) > until)
                && workload::SCHEDULES.iter().all(has_passed)
        });
    }

    fn add_ticks(&self, evidence: &mut Evidence, from: i64, until: i64) {
        for name in workload::SCHEDULES {
            evidence.ticks.extend(tick_names(name, from..=until));
            for job in self
                .list(&["--type", name])
                .iter()
                .filter(|job| job["reason"].is_string() && job["reason"] != "elsewhere")
            {
                let first = seconds(&job["tick"]);
                let mut ticks =
                    tick_names(name, first..=first + job["ticks"].as_i64().unwrap() - 1).peekable();
                // A job that gave way to the next tick may have started first.
                let has_started =
                    |tick: &String| evidence.history.iter().any(|line| line.contains(tick.as_str()));
                if !(job["state"] == "failed" && ticks.peek().is_some_and(has_started)) {
                    // Records go on while the run settles.
                    evidence.excused.extend(ticks.filter(|tick| evidence.ticks.contains(tick)));
                }
            }
        }
    }
}

fn run(setup: &str, database: Option<&'static str>, with_redis: bool) {
    let seed: u64 = std::env::var("CRONCE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let goal = if std::env::var_os("CRONCE_TEST_LONG").is_some() { 175 } else { 12 };
    let cluster = &Cluster::new(database, with_redis, goal);
    let mut seeds = StdRng::seed_from_u64(
        setup.bytes().fold(seed, |mixed, byte| mixed.wrapping_mul(31) + u64::from(byte)),
    );
    let mut random = || StdRng::from_rng(&mut seeds);
    // The schedules exist from here on.
    cluster.hosts.iter().for_each(|host| cluster.start(host).drain());
    let from = jiff::Timestamp::now().as_second() + 1;
    let (mut evidence, mut nodes) = std::thread::scope(|scope| {
        let strikers: Vec<_> = cluster.hosts.iter().map(|host| (host, random())).collect();
        let strikers: Vec<_> = strikers
            .into_iter()
            .map(|(host, random)| scope.spawn(move || nemesis::strike_node(cluster, host, random)))
            .collect();
        let [for_servers, for_locks, for_jobs] = [random(), random(), random()];
        scope.spawn(move || nemesis::strike_servers(cluster, for_servers));
        scope.spawn(move || workload::lock(cluster, for_locks));
        (
            workload::produce(cluster, for_jobs),
            strikers.into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>(),
        )
    });
    let until = jiff::Timestamp::now().as_second();
    cluster.settle(until);
    let clock_of = |node: &Process| seconds(&node.wait_for_log("node ready")["timestamp"]);
    assert!(setup == "sqlite" || clock_of(&nodes[1]) - clock_of(&nodes[2]) > 3600, "the clocks were not off");
    nodes.iter_mut().for_each(Process::drain);

    evidence.history = cluster.world.lines("history");
    cluster.add_ticks(&mut evidence, from, until);
    let (faults, starts) = (
        cluster.faults.lock().unwrap(),
        evidence.history.iter().filter(|line| line.starts_with("start")).count(),
    );
    let counts = json!({
        "setup": setup, "seed": seed, "faults": faults.values().sum::<usize>(), "kinds": *faults, "starts": starts,
        "promised": evidence.promised.len(), "ticks": evidence.ticks.len(), "excused": evidence.excused.len(),
    });
    println!("{counts}");
    assert!(evidence.promised.len() >= FEWEST_PROMISED, "too few jobs were accepted");
    assert!(evidence.excused.len() < evidence.ticks.len(), "no tick ran");
    assert_eq!(checker::check(&evidence), Verdict::default());
}
