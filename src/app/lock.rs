//! `cronce lock`: one command, under a LockKeeper and a guardian.

use super::error::AppError;
use super::process::{exit_on_panic, host_name};
use super::sentinel::Sentinel;
use crate::actors::LockKeeper;
use crate::actors::messages::{LeaseNews, ReleaseLock, TakeLock};
use crate::domain::gate::grant::{LockAnswer, LockRequest};
use crate::domain::gate::{lease::Lease, name::GateName};
use crate::domain::ids::{Fence, NodeId, Token};
use crate::domain::{job::state::Outcome, settings::Stores, uptime::Uptime};
use crate::locks::{COMMAND_HOLDER, Locks};
use crate::runner::{Exit, Exited, Guardians, Orders, Spec, Stdio, Watch};
use crate::runner::{children::Children, presence::Presence};
use crate::store::Tables;
use actix::prelude::*;
use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use std::{cell::RefCell, ffi::OsString, sync::Arc, time::Duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

pub struct LockedCommand {
    pub key: String,
    pub argv: Vec<OsString>,
    pub wait: Duration,
    pub hold: Duration,
    pub lease: Lease,
}

/// Passes the LockKeeper's news on to the command's guardian.
struct CommandOrders(watch::Sender<Orders>);

impl Actor for CommandOrders {
    type Context = Context<Self>;
}

impl Handler<LeaseNews> for CommandOrders {
    type Result = ();

    fn handle(&mut self, LeaseNews { deadline, .. }: LeaseNews, _: &mut Context<Self>) {
        self.0.send_modify(|orders| match deadline {
            Some(deadline) => orders.deadline = deadline,
            None => orders.stop = Some(Outcome::Lost),
        });
    }
}

/// Returns the command's exit code.
pub async fn run(stores: Stores, host: Option<String>, command: LockedCommand) -> Result<u8, AppError> {
    exit_on_panic();
    let locks = Locks::open(&stores, Tables::CreateIfNone, NodeId::random()).await?;
    // `--hold` must last even if this process is killed. So the lease is at least as long, and there is no sentinel
    // to end it early.
    let lease = Lease::new(command.hold).map_or(command.lease, |hold| hold.max(command.lease));
    let children = Children::adopt()?;
    let sentinel = if command.hold.is_zero() {
        Sentinel::post(&children, stores, locks.node)
    } else {
        Sentinel::default()
    };
    let holder =
        format!("{COMMAND_HOLDER} on {} (pid {})", host.unwrap_or_else(host_name), std::process::id());
    let request = LockRequest {
        lock: GateName::Lock(command.key),
        token: Token::random(),
        node: locks.node,
        holder,
        lease,
    };
    let orders = watch::Sender::new(Orders { deadline: Uptime::default(), stop: None });
    let keeper =
        LockKeeper::new(locks.clone(), CommandOrders(orders.clone()).start().recipient(), Arc::default())
            .start();

    let (fence, since) = match take(&keeper, &request, command.wait).await {
        Ok(taken) => taken,
        Err(error) => {
            // After a failure the lock may be ours all the same.
            if matches!(error, AppError::Busy(_))
                || locks.release(&request.holding(), Duration::ZERO).await.is_ok()
            {
                sentinel.dismiss();
            }
            return Err(error);
        }
    };
    orders.send_modify(|orders| orders.deadline = orders.deadline.max(lease.deadline(since)));
    let env = vec![("CRONCE_FENCE".to_owned(), fence.0.to_string())];
    let spec = Spec { env, ..Spec::plain(command.argv, Stdio::Inherited) };
    let (live, signals) = (RefCell::default(), &mut forwarded_signals()?);
    let watch =
        Watch { orders: orders.subscribe(), timeout: None, signals: Some(signals), live: &live, relay: None };
    // With no sentinel, this file is what shows `cronce unlock` that the process was killed.
    let own_presence =
        (!command.hold.is_zero()).then(|| Presence::create(locks.node).ok().map(Arc::new)).flatten();
    let exited =
        Guardians::new(children, sentinel.presence().or(own_presence.clone())).run(spec, None, watch).await;

    match keeper
        .send(ReleaseLock { holding: request.holding(), linger: (since + command.hold).remaining() })
        .await?
    {
        Ok(()) => {
            sentinel.dismiss();
            own_presence.inspect(|presence| presence.proof.discard());
        }
        Err(error) => tracing::warn!(error = error.to_string(), "cannot release the lock, so it will expire"),
    }
    if let Some(store) = &locks.store {
        store.close().await;
    }
    let Exited { exit, stopped, .. } =
        exited.map_err(|problem| AppError::Failed(format!("the command was stopped: {problem}")))?;
    if stopped.is_some() {
        tracing::error!("the lock could not be kept, so the command was killed");
    }
    Ok(match exit {
        Exit::Done => 0,
        Exit::Code(code) => code as u8,
        Exit::Signal(number) => 128 + number as u8,
        Exit::PastMaxMemory { .. } => 128 + Signal::SIGKILL as u8,
        Exit::NotStarted(code, problem) => return Err(AppError::NotStarted(code as u8, problem)),
        Exit::PutOff(cause) => return Err(AppError::NotStarted(126, cause)),
    })
}

async fn take(
    keeper: &Addr<LockKeeper>,
    request: &LockRequest,
    wait: Duration,
) -> Result<(Fence, Uptime), AppError> {
    let give_up = Uptime::now() + wait;
    loop {
        let since = Uptime::now();
        match keeper.send(TakeLock(request.clone())).await? {
            Ok(LockAnswer::Taken(fence)) => return Ok((fence, since)),
            Ok(LockAnswer::HeldBy(holder)) if give_up.has_passed() => {
                return Err(AppError::Busy(format!("{} is held by {holder}", request.lock)));
            }
            Err(error) if give_up.has_passed() => return Err(error.into()),
            _ => {
                tokio::time::sleep(
                    give_up.remaining().min(Duration::from_millis(rand::random_range(30..120))),
                )
                .await
            }
        }
    }
}

fn forwarded_signals() -> std::io::Result<mpsc::UnboundedReceiver<Signal>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    for kind in [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2] {
        let (mut arrivals, sender) = (signal(SignalKind::from_raw(kind as i32))?, sender.clone());
        actix::spawn(async move { while arrivals.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    Ok(receiver)
}
