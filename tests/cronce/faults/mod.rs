//! Three real nodes on each set-up, under a seeded schedule of faults. `CRONCE_TEST_SEED` picks another
//! schedule, and `CRONCE_TEST_LONG` a long one.

mod accidents;
mod checker;
mod evidence;
mod flows;
mod nemesis;
mod observer;
mod workload;

use crate::support::{log_pipe::LogReader, proxy::Proxy, server::Server, server::faketime, *};
use checker::Violations;
use evidence::Evidence;
use observer::Observer;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{collections::BTreeMap, ops::Range, process::Command, sync::Mutex};

const FEWEST_PROMISED: usize = 5;
/// How many faults each set-up gets in a long run.
const LONG_RUN: usize = 175;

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
    /// Set once each accident that the set-up can have has happened.
    has_had_accidents: AtomicBool,
}

pub struct Host {
    number: usize,
    database: Option<Proxy>,
    redis: Option<Proxy>,
    log: LogReader,
}

fn pause(random: &mut StdRng, milliseconds: Range<u64>) {
    std::thread::sleep(Duration::from_millis(random.random_range(milliseconds)));
}

impl Cluster {
    fn new(database: Option<&'static str>, with_redis: bool, goal: usize) -> Self {
        let (database, redis) = (database.map(Server::start), with_redis.then(|| Server::start("redis")));
        let proxy = |server: &Option<Server>| server.as_ref().map(|server| Proxy::to(&server.url));
        let hosts = (0..3)
            .map(|number| Host {
                number,
                database: proxy(&database),
                redis: proxy(&redis),
                log: LogReader::default(),
            })
            .collect();
        let cluster = Self {
            world: World::new(""),
            hosts,
            database,
            redis,
            goal,
            faults: Mutex::default(),
            promised: AtomicUsize::default(),
            has_had_accidents: AtomicBool::default(),
        };
        cluster.world.write("job.sh", include_str!("job.sh"));
        cluster.world.write("flow.sh", include_str!("flow.sh"));
        cluster.world.write("worker.sh", include_str!("worker.sh"));
        std::fs::create_dir(cluster.world.path("witnesses")).unwrap();
        for host in &cluster.hosts {
            let (file, redis) =
                (format!("direct-{}.toml", host.number), cluster.redis.as_ref().map(|it| it.url.clone()));
            let direct = Stores { database: Some(cluster.database_url(host.number)), redis };
            cluster.world.configure_file(&file, &direct, &workload::config(0, cluster.is_redis_alone()));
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

    fn configure(&self, host: &Host, version: usize) {
        let database =
            host.database.as_ref().map_or(self.database_url(host.number), |proxy| proxy.url.clone());
        let stores =
            Stores { database: Some(database), redis: host.redis.as_ref().map(|proxy| proxy.url.clone()) };
        self.world.configure_file(
            &format!("node-{}.toml", host.number),
            &stores,
            &workload::config(version, self.is_redis_alone()),
        );
    }

    /// How far a host's clock is off. Nodes on one SQLite file share a host, and so a clock.
    fn hours_ahead(&self, host: usize) -> i64 {
        if self.database.is_none() && self.redis.is_none() { 0 } else { [0, 1, -1][host] }
    }

    /// A command on one host, with that host's clock.
    fn command(&self, host: usize, args: &[&str]) -> Command {
        let (mut command, hours_ahead) = (self.world.command(args), self.hours_ahead(host));
        if hours_ahead != 0 {
            command.env("LD_PRELOAD", faketime()).env("FAKETIME", format!("{hours_ahead:+}h"));
            command.envs([("DONT_FAKE_MONOTONIC", "1"), ("FAKETIME_DISABLE_SHM", "1")]);
        }
        command
    }

    /// Starts a node as a supervisor would: again and again, while its database is down.
    fn start(&self, Host { number, log, .. }: &Host) -> Process {
        let (config, name) = (format!("node-{number}.toml"), format!("host-{number}"));
        let spawn =
            || log.spawn(&self.world, self.command(*number, &["run", "--config", &config, "--host", &name]));
        let mut node = spawn();
        wait_until("the node is ready", || {
            if node.child.try_wait().unwrap().is_some() {
                node = spawn();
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
        let count = self.faults.lock().unwrap().values().sum::<usize>();
        count >= self.goal + if has_jobs { 0 } else { 100 } && self.has_had_accidents.load(Ordering::Relaxed)
    }

    /// A database goes by the number of the first host that uses it.
    fn databases(&self) -> Range<usize> {
        0..if self.is_redis_alone() { self.hosts.len() } else { 1 }
    }

    /// Runs a command on one database, over a link that is never damaged.
    fn json_in(&self, database: usize, args: &[&str]) -> Value {
        self.world.json(&[args, &["--config", &format!("direct-{database}.toml")]].concat())
    }

    fn list_in(&self, database: usize, filter: &[&str]) -> Vec<Value> {
        let jobs = self.json_in(database, &[&["jobs", "list", "--limit", "1000000"], filter].concat());
        jobs.as_array().unwrap().clone()
    }

    /// The jobs that match, from each database.
    fn list(&self, filter: &[&str]) -> Vec<Value> {
        self.databases().flat_map(|database| self.list_in(database, filter)).collect()
    }

    /// The jobs that are still open, except those of ticks after `until`, which never stop coming.
    fn backlog(&self, until: i64) -> Vec<Value> {
        // A job may pass from either state to the other between two lists.
        let open =
            ["pending", "running", "pending"].into_iter().flat_map(|state| self.list(&["--state", state]));
        let open = open.filter(|job| job["tick"].is_null() || seconds(&job["tick"]) <= until);
        open.collect()
    }

    /// The faults may leave a backlog of any size, so this gives up only when it stops shrinking.
    fn wait_out_backlog(&self, until: i64) {
        let mut backlog = self.backlog(until);
        while let Some(example) = backlog.last() {
            backlog = wait_for(&format!("fewer jobs are open, such as {example}"), || {
                Some(self.backlog(until)).filter(|left| left.len() < backlog.len())
            });
        }
    }

    /// Once every fault is over, all work must end without help.
    fn settle(&self, until: i64) {
        self.wait_out_backlog(until);
        for schedule in workload::schedules(self.is_redis_alone()) {
            wait_until(&format!("a later tick of {} has succeeded", schedule.job_type), || {
                self.list(&["--type", &schedule.job_type])
                    .iter()
                    .any(|job| job["state"] == "succeeded" && seconds(&job["tick"]) > until)
            });
        }
        // A schedule that was behind may have made jobs for earlier ticks meanwhile.
        self.wait_out_backlog(until);
    }
}

fn run(setup: &str, database: Option<&'static str>, with_redis: bool) {
    let seed: u64 = std::env::var("CRONCE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let goal = if std::env::var_os("CRONCE_TEST_LONG").is_some() { LONG_RUN } else { 12 };
    let cluster = &Cluster::new(database, with_redis, goal);
    let mut seeds = StdRng::seed_from_u64(
        setup.bytes().fold(seed, |mixed, byte| mixed.wrapping_mul(31) + u64::from(byte)),
    );
    let mut random = || StdRng::from_rng(&mut seeds);
    // The schedules exist from here on.
    cluster.hosts.iter().for_each(|host| cluster.start(host).drain());
    assert!(cluster.is_redis_alone() || workload::set_schedule(cluster, "direct-0.toml", 0, 0));
    let from = jiff::Timestamp::now().as_second() + 1;
    let mut observer = Observer::new(cluster);
    let (mut evidence, bursts, mut nodes) = std::thread::scope(|scope| {
        let strikers: Vec<_> = cluster.hosts.iter().map(|host| (host, random())).collect();
        let strikers: Vec<_> = strikers
            .into_iter()
            .map(|(host, random)| scope.spawn(move || nemesis::strike_node(cluster, host, random)))
            .collect();
        let [for_servers, for_locks, for_jobs, for_operator, mut for_looks] =
            std::array::from_fn(|_| random());
        scope.spawn(move || nemesis::strike_servers(cluster, for_servers));
        scope.spawn(move || workload::lock(cluster, for_locks));
        let [for_schedule, for_ordered, for_replaced] = std::array::from_fn(|_| random());
        scope.spawn(move || workload::edit_schedule(cluster, for_schedule));
        let updaters = [("ordered", for_ordered), ("replaced", for_replaced)].map(|(job_type, random)| {
            scope.spawn(move || workload::produce_updates(cluster, job_type, random))
        });
        let producer = scope.spawn(move || workload::produce(cluster, for_jobs));
        scope.spawn(move || workload::operate(cluster, for_operator));
        let burst_producers = [("throttled", random()), ("crowd", random())].map(|(job_type, random)| {
            scope.spawn(move || workload::produce_bursts(cluster, job_type, random))
        });
        let flow_producers = [(true, random()), (false, random())]
            .map(|(is_declared, random)| scope.spawn(move || flows::produce(cluster, is_declared, random)));
        while !strikers.iter().all(|striker| striker.is_finished()) {
            observer.look();
            pause(&mut for_looks, 100..400);
        }
        let nodes: Vec<Process> = strikers.into_iter().map(|striker| striker.join().unwrap()).collect();
        let updates = updaters.map(|updater| updater.join().unwrap()).concat();
        let flows = flow_producers.into_iter().flat_map(|producer| producer.join().unwrap()).collect();
        let bursts = burst_producers.map(|producer| producer.join().unwrap()).concat();
        (Evidence { updates, flows, ..producer.join().unwrap() }, bursts, nodes)
    });
    let until = jiff::Timestamp::now().as_second();
    observer.look();
    cluster.settle(until);
    accidents::set_clock_back(cluster, &mut observer, from);
    let clock_of = |node: &Process| seconds(&node.wait_for_log("node ready")["timestamp"]);
    assert!(setup == "sqlite" || clock_of(&nodes[1]) - clock_of(&nodes[2]) > 3600, "the clocks were not off");
    nodes.iter_mut().for_each(Process::drain);

    assert!(evidence.promised.len() >= FEWEST_PROMISED, "too few jobs were accepted");
    evidence.promised.extend(bursts);
    evidence.due_ticks = from..until + 1;
    observer.complete(&mut evidence);
    let faults = cluster.faults.lock().unwrap();
    let starts = evidence.history.iter().filter(|line| line.starts_with("start")).count();
    let ticks = evidence.schedules.len() * evidence.due_ticks.clone().count();
    let skipped = checker::ticks::skipped(&evidence).len();
    let held_back = checker::rate_limit::jobs_held_back(&evidence);
    let mut misdeeds = BTreeMap::<String, usize>::new();
    for misdeed in cluster.world.lines("misdeeds") {
        *misdeeds.entry(misdeed).or_default() += 1;
    }
    let counts = json!({
        "setup": setup, "seed": seed, "faults": faults.values().sum::<usize>(), "kinds": *faults, "starts": starts,
        "promised": evidence.promised.len(), "ticks": ticks, "skipped": skipped,
        "throttled_starts": evidence.stored_starts.len(), "held_back": held_back,
        "updates": evidence.updates.len(), "replaced": checker::updates::replaced(&evidence),
        "flows": evidence.flows.iter().filter(|flow| flow.is_acknowledged).count(), "workers": misdeeds,
        "requests": evidence.requests.len(), "hooks": evidence.hooks, "alerts": cluster.list(&["--type", "alert"]).len(),
        "long_standstills": checker::standstills::judged(&evidence).count(),
    });
    println!("{counts}");
    assert_eq!(checker::check(&evidence), Violations::default());
    assert!(
        cluster.database.is_none() || checker::standstills::judged(&evidence).count() > 0,
        "work never stood still"
    );
    assert!(skipped < ticks, "no tick ran");
    assert!(evidence.updates.len() >= FEWEST_PROMISED, "too few updates were accepted");
    assert!(evidence.flows.iter().any(|flow| flow.is_acknowledged), "no flow was accepted");
    assert!(held_back > 0, "the rate limit never held a job back");
    assert!(!evidence.seen_starts.is_empty(), "no throttled job noted its start");
}
