//! Collects a child that has ended, with what it and the descendants that it waited for have used.

use super::protocol::Exit;
use nix::{errno::Errno, libc, unistd::Pid};
use std::time::Duration;

pub enum Reaped {
    /// `peak_memory` is that of the largest single process, in bytes.
    Ended {
        pid: Pid,
        exit: Exit,
        cpu_time: Duration,
        peak_memory: u64,
    },
    AllStillRun,
    NoneLeft,
}

pub fn reap_one() -> Reaped {
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers are to locals that outlive the call. Neither nix nor rustix
    // has `wait4`, and `getrusage` would give the peak of all the commands that this guardian has run.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    match Errno::result(pid) {
        Err(Errno::ECHILD) => Reaped::NoneLeft,
        Ok(0) | Err(_) => Reaped::AllStillRun,
        Ok(pid) => Reaped::Ended {
            pid: Pid::from_raw(pid),
            exit: match libc::WIFEXITED(status) {
                true => Exit::Code(libc::WEXITSTATUS(status)),
                false => Exit::Signal(libc::WTERMSIG(status)),
            },
            cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
            peak_memory: usage.ru_maxrss as u64 * 1024,
        },
    }
}
