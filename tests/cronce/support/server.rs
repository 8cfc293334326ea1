//! A server that belongs to one test, so that it can be crashed.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Output};

pub struct Server {
    kind: &'static str,
    folder: tempfile::TempDir,
    pub port: u16,
    pub url: String,
}

/// Below the range from which the kernel picks ports, so that none takes it while its server restarts.
pub fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| rand::random_range(10_000..32_000));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn faketime() -> PathBuf {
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

impl Server {
    pub fn start(kind: &'static str) -> Self {
        let mut server =
            Self { kind, folder: tempfile::tempdir().unwrap(), port: free_port(), url: String::new() };
        server.url = server.resume();
        server
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn resume(&self) -> String {
        let output = self.script("start", &[&self.port.to_string()]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Restarts the server with a clock that [`Self::set_clock`] can set.
    pub fn restart_with_own_clock(&self) {
        self.crash();
        self.set_clock("+0");
        self.resume();
    }

    /// `offset` is from the true time, such as `-1h`.
    pub fn set_clock(&self, offset: &str) {
        let new = self.folder.path().join("clock.new");
        std::fs::write(&new, offset).unwrap();
        std::fs::rename(new, self.folder.path().join("clock")).unwrap();
    }

    pub fn crash(&self) {
        self.script("crash", &[]);
    }

    fn script(&self, action: &str, rest: &[&str]) -> Output {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers.sh"));
        let clock = self.folder.path().join("clock");
        if action == "start" && clock.exists() {
            script.env("LD_PRELOAD", faketime()).env("FAKETIME_TIMESTAMP_FILE", clock);
            script.envs([
                ("FAKETIME_NO_CACHE", "1"),
                ("DONT_FAKE_MONOTONIC", "1"),
                ("FAKETIME_DISABLE_SHM", "1"),
            ]);
        }
        script.args([action, self.kind]).arg(self.folder.path()).args(rest).output().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}

pub fn redis(url: &str, words: &[&str]) -> redis::Value {
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}
