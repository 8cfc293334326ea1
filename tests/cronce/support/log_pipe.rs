//! A reader of a node's stderr that a test can stop, like a log shipper that hangs.

use super::{Process, World};
use nix::fcntl::{FcntlArg, fcntl};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs::File, process::Command};

#[derive(Clone, Default)]
pub struct LogReader(Arc<Mutex<()>>);

impl LogReader {
    /// Nothing more is read until the guard is dropped.
    pub fn stop(&self) -> MutexGuard<'_, ()> {
        self.0.lock().unwrap()
    }

    /// Like [`World::spawn`], with the log going through a pipe of the smallest size.
    pub fn spawn(&self, world: &World, mut command: Command) -> Process {
        let log = world.path(&format!("{:x}.log", rand::random::<u64>()));
        let (mut file, (mut reader, writer), gate) =
            (File::create(&log).unwrap(), std::io::pipe().unwrap(), self.0.clone());
        fcntl(&reader, FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                drop(gate.lock());
                file.write_all(&buffer[..count]).unwrap();
            }
        });
        Process { child: command.stderr(writer).spawn().unwrap(), log }
    }
}
