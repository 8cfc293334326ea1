//! A folder with a config, and nodes that run in it.

pub mod log_pipe;
mod problems;
pub mod proxy;
pub mod recipe;
pub mod server;
pub mod sql;
pub mod web;

pub use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM};
pub use serde_json::{Value, json};
pub use std::time::{Duration, Instant};

use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: impl ToString, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid.to_string().parse().unwrap()), signal).unwrap();
}

pub fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

/// The test servers run on this machine, so their clocks agree with this one.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Where a test's nodes keep their jobs and locks.
#[derive(Clone, Default)]
pub struct Stores {
    pub database: Option<String>,
    pub redis: Option<String>,
}

impl Stores {
    /// The servers that `tests/run` started, by the ends of their variables' names.
    pub fn shared(database: Option<&str>, with_redis: bool) -> Self {
        let url = |name: &str| std::env::var(format!("CRONCE_TEST_{name}")).unwrap();
        Self { database: database.map(url), redis: with_redis.then(|| url("REDIS")) }
    }
}

#[derive(Clone)]
pub struct World {
    folder: Arc<tempfile::TempDir>,
    binary: String,
    pub stores: Stores,
    /// For tables and Redis keys.
    pub prefix: String,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    pub fn new(config: &str) -> Self {
        Self::on(Stores::default(), config)
    }

    pub fn on(stores: Stores, config: &str) -> Self {
        let world = Self {
            folder: Arc::new(tempfile::tempdir().unwrap()),
            binary: env!("CARGO_BIN_EXE_cronce").to_owned(),
            stores,
            prefix: format!("t{:x}_", rand::random::<u64>()),
        };
        world.configure(config);
        world
    }

    /// The same folder and stores, with commands run by another build of cronce.
    pub fn with_binary(&self, binary: String) -> Self {
        Self { binary, ..self.clone() }
    }

    /// Where a test can reach the nodes' database with SQL of its own.
    pub fn database_url(&self) -> String {
        let file = || format!("sqlite://{}", self.path("cronce.db").display());
        self.stores.database.clone().unwrap_or_else(file)
    }

    pub fn configure(&self, config: &str) {
        self.configure_file("config.toml", &self.stores, config);
    }

    pub fn configure_file(&self, name: &str, stores: &Stores, config: &str) {
        let (url, prefix) = (stores.database.as_deref().unwrap_or("sqlite://cronce.db"), &self.prefix);
        let redis =
            stores.redis.as_ref().map(|url| format!("redis = {{ url = '{url}', prefix = '{prefix}' }}"));
        let head = format!(
            "timezone = 'UTC'\nlog.format = 'json'\ndatabase = {{ url = '{url}', table_prefix = '{prefix}' }}"
        );
        // Replaced whole, so that a reload never reads half of it.
        self.write(&format!("{name}.new"), format!("{head}\n{}\n{config}", redis.unwrap_or_default()));
        fs::rename(self.path(&format!("{name}.new")), self.path(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// The complete lines of a file that jobs append to.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{name} has {count} lines"), || {
            Some(self.lines(name)).filter(|lines| lines.len() >= count)
        })
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(&self.binary, args)
    }

    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TMPDIR", self.folder.path());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.run_with(args, b"")
    }

    pub fn run_with(&self, args: &[&str], stdin: &[u8]) -> Ran {
        let mut child = self
            .command(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // It may refuse before it has read everything.
        let _ = child.stdin.take().unwrap().write_all(stdin);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let ran = self.run(&[args, &["--json"]].concat());
        assert_eq!(ran.code, 0, "{args:?}: {}", ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap()
    }

    #[track_caller]
    pub fn enqueue(&self, job_type: &str, payload: Value) -> String {
        self.json(&["enqueue", job_type, "--payload", &payload.to_string()])["id"].to_string()
    }

    pub fn job(&self, id: &str) -> Value {
        self.json(&["jobs", "show", id])
    }

    /// Oldest first.
    pub fn jobs(&self, job_type: &str) -> Vec<Value> {
        let jobs = self.json(&["jobs", "list", "--type", job_type, "--limit", "100000"]);
        jobs.as_array().unwrap().iter().rev().cloned().collect()
    }

    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        wait_for(&format!("job {id} has ended"), || {
            Some(self.job(id)).filter(|job| !job["finished_at"].is_null())
        })
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let log = self.path(&format!("{:x}.log", rand::random::<u64>()));
        let file = File::create(&log).unwrap();
        Process { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    /// Starts a node that serves HTTP, and returns it with its address.
    #[track_caller]
    pub fn serve(&self) -> (Process, String) {
        let node = self.start(&["--listen", "127.0.0.1:0"]);
        let address = node.wait_for_log("node ready")["listen"].as_str().unwrap().to_owned();
        (node, address)
    }

    /// One job for each payload.
    #[track_caller]
    pub fn enqueue_all(&self, job_type: &str, payloads: impl IntoIterator<Item = Value>) {
        let lines: String = payloads.into_iter().map(|payload| format!("{payload}\n")).collect();
        let ran = self.run_with(&["enqueue", job_type, "--lines", "-"], lines.as_bytes());
        assert_eq!(ran.code, 0, "{}", ran.stderr);
    }

    /// The answer of a query for one number. `@jobs` stands for that table with its prefix.
    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        sql::numbers(&self.database_url(), &query.replace('@', &self.prefix)).unwrap()[0]
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) {
        sql::execute(&self.database_url(), &statement.replace('@', &self.prefix)).unwrap();
    }

    #[track_caller]
    pub fn start(&self, args: &[&str]) -> Process {
        let node = self.spawn(&mut self.command(&[&["run"], args].concat()));
        node.wait_for_log("node ready");
        node
    }
}

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn logs(&self, message: &str) -> Vec<Value> {
        let lines: Vec<Value> =
            self.output().lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        lines
            .into_iter()
            .filter(|line| line["message"].as_str().is_some_and(|it| it.contains(message)))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_log(&self, message: &str) -> Value {
        wait_for(&format!("the node logs {message:?}"), || {
            let was_alive = is_alive(&self.child.id().to_string());
            let found = self.logs(message).pop();
            assert!(found.is_some() || was_alive, "the node exited before it logged {message:?}");
            found
        })
    }

    pub fn signal(&self, signal: Signal) {
        self::signal(self.child.id(), signal);
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("the process exits", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn drain(&mut self) {
        self.signal(SIGTERM);
        assert_eq!(self.exit_code(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = fs::read_to_string(&self.log).unwrap_or_default();
            let is_news = |line: &&str| !line.contains("job succeeded") && !line.contains("actor metrics");
            let last: Vec<&str> = output.lines().filter(is_news).rev().take(10).collect();
            eprintln!(
                "--- process {}\n{}",
                self.child.id(),
                last.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}

/// Runs each named `fn(Stores)` on every set-up whose nodes share a database. A leading
/// `#[ignore = "..."]` applies to all set-ups; without it, only those that need a server are ignored.
macro_rules! on_every_setup {
    (#[$ignore:meta] $($test:ident),+ $(,)?) => {
        on_every_setup!(@all [$ignore] [$ignore] $($test)+);
    };
    ($($test:ident),+ $(,)?) => {
        on_every_setup!(@all [] [ignore = "needs servers; use tests/run"] $($test)+);
    };
    (@all $on_sqlite:tt $on_servers:tt $($test:ident)+) => {
        on_every_setup!(@on sqlite (None, false) $on_sqlite $($test)+);
        on_every_setup!(@on postgres (Some("POSTGRES"), false) $on_servers $($test)+);
        on_every_setup!(@on postgres_and_redis (Some("POSTGRES"), true) $on_servers $($test)+);
        on_every_setup!(@on mariadb (Some("MYSQL"), false) $on_servers $($test)+);
        on_every_setup!(@on mariadb_and_redis (Some("MYSQL"), true) $on_servers $($test)+);
    };
    (@on $module:ident $stores:tt $attributes:tt $($test:ident)+) => {
        mod $module {
            $($crate::support::on_every_setup!(@test $stores $attributes $test);)+
        }
    };
    (@test $stores:tt [$($attribute:meta)?] $test:ident) => {
        #[test]
        $(#[$attribute])?
        fn $test() {
            super::$test(super::Stores::shared $stores);
        }
    };
}
pub(crate) use on_every_setup;

/// Like [`on_every_setup`], for what Redis has no part in. After `@servers`, SQLite is left out.
macro_rules! on_each_database {
    (@servers $($test:ident)+) => {
        mod servers {
            use super::*;
            on_each_database!(@both $($test)+);
        }
    };
    (@both $($test:ident)+) => {
        on_every_setup!(@on postgres (Some("POSTGRES"), false) [ignore = "needs servers; use tests/run"] $($test)+);
        on_every_setup!(@on mariadb (Some("MYSQL"), false) [ignore = "needs servers; use tests/run"] $($test)+);
    };
    ($($test:ident),+ $(,)?) => {
        on_every_setup!(@on sqlite (None, false) [] $($test)+);
        on_each_database!(@both $($test)+);
    };
}
pub(crate) use on_each_database;
