//! The sentinel: a process that outlives a node, waits until its jobs are dead too, and then ends its leases
//! at once. So recovery is fast even with long leases. Under short ones, a database restart would stop long jobs.

use crate::domain::cluster::Departure;
use crate::domain::uptime::Uptime;
use crate::domain::{ids::NodeId, settings::Stores};
use crate::locks::{BackendError, Locks};
use crate::runner::children::Children;
use crate::runner::presence::{Presence, Proof};
use crate::store::Tables;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::io::{self, Write};
use std::{process::Stdio, rc::Rc, sync::Arc, time::Duration};

pub const NAME: &str = "job-sentinel";
const TRY_FOR: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Brief {
    stores: Stores,
    node: NodeId,
    proof: Proof,
}

#[derive(Default)]
pub struct Sentinel(Option<(Rc<Children>, Pid, Arc<Presence>)>);

impl Sentinel {
    pub fn post(children: &Rc<Children>, stores: Stores, node: NodeId) -> Self {
        let posting = || {
            let presence = Presence::create(node)?;
            // The URLs hold passwords, so they go through a pipe and not the command line.
            let (reader, mut writer) = io::pipe()?;
            let pid = children.add(
                &Children::helper(NAME).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
            );
            writer.write_all(&serde_json::to_vec(&Brief { stores, node, proof: presence.proof.clone() })?)?;
            io::Result::Ok((children.clone(), pid, Arc::new(presence)))
        };
        let warn = |error: &io::Error| {
            tracing::warn!(%error, "cannot start the sentinel, which needs a writable TMPDIR; after a crash, recovery takes a lease");
        };
        Self(posting().inspect_err(warn).ok())
    }

    pub fn presence(&self) -> Option<Arc<Presence>> {
        self.0.as_ref().map(|(_, _, presence)| presence.clone())
    }

    pub fn proof(&self) -> Option<String> {
        serde_json::to_string(&self.presence()?.proof).ok()
    }

    /// For a node that leaves nothing behind.
    pub fn dismiss(self) {
        if let Some((children, pid, presence)) = self.0 {
            children.kill(pid);
            presence.proof.discard();
        }
    }
}

pub fn main() -> io::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_name(c"job-sentinel")?;
    // A supervisor may signal all of a node's processes, and the sentinel must outlive the node.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let brief: Brief = serde_json::from_reader(io::stdin().lock())?;
    brief.proof.wait_for_death()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Twice, since the node's last claim may still have been on its way.
        let (give_up, mut successes) = (Uptime::now() + TRY_FOR, 0);
        while successes < 2 && !give_up.has_passed() {
            successes += usize::from(recover(&brief).await.is_ok());
            tokio::time::sleep(Duration::from_millis(if successes < 2 { 500 } else { 0 })).await;
        }
        // Otherwise the file stays, as proof for the next node on this machine.
        if successes > 0 {
            brief.proof.discard();
        }
    });
    Ok(())
}

async fn recover(Brief { stores, node, .. }: &Brief) -> Result<usize, BackendError> {
    let locks = Locks::open(stores, Tables::Require, *node).await?;
    let recovered = locks.recover(*node, Departure::Died).await;
    if let Some(store) = &locks.store {
        store.close().await;
    }
    recovered
}
