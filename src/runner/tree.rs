//! Finds, signals and measures the descendants of this process, whatever their group or session.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::{HashMap, HashSet};
use std::{fmt::Display, fs};

/// Signals every descendant but the `spared` and theirs, parents first. Returns how many there were.
pub fn signal_descendants(spared: &HashSet<Pid>, signal: Signal) -> usize {
    let mut children = HashMap::<Pid, HashSet<Pid>>::new();
    for (pid, parent) in processes().chain(own_children()).filter(|(pid, _)| !spared.contains(pid)) {
        children.entry(parent).or_default().insert(pid);
    }
    let (mut parents, mut count) = (vec![Pid::this()], 0);
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            // It may have ended since the scan.
            let _ = kill(child, signal);
            parents.push(child);
            count += 1;
        }
    }
    count
}

/// Each process, with its parent.
fn processes() -> impl Iterator<Item = (Pid, Pid)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name comes before, in brackets, and may hold any bytes.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let parent = str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?;
        Some((Pid::from_raw(pid), Pid::from_raw(parent)))
    })
}

/// Under `hidepid`, `/proc` hides processes that are not dumpable, but this list still has them. Each hidden
/// descendant gets onto it when its parent is killed, since this process adopts orphans.
fn own_children() -> impl Iterator<Item = (Pid, Pid)> {
    children_of("self").map(|pid| (pid, Pid::this()))
}

fn children_of(parent: impl Display) -> impl Iterator<Item = Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let pids =
        lists.flat_map(|list| list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>());
    pids.map(Pid::from_raw)
}

/// The sum of their resident sizes, in bytes. It is read often, so it does not scan all processes.
pub fn memory_of_descendants() -> u64 {
    let (mut unmeasured, mut pages) = (Vec::from_iter(children_of("self")), 0);
    while let Some(pid) = unmeasured.pop() {
        let sizes = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap_or_default();
        pages += sizes.split_whitespace().nth(1).and_then(|resident| resident.parse().ok()).unwrap_or(0u64);
        unmeasured.extend(children_of(pid));
    }
    pages * rustix::param::page_size() as u64
}
