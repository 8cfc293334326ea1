//! The node's side of its guardians: it starts and keeps them, and relays orders to them.

use super::children::Children;
use super::guardian::protocol::{Exit, ExitNotice, Notice, Order, Pipes, ProcessPhase, Spec, Stdio};
use super::guardian::{self, frame};
use super::orders::{Live, Orders, OutputRelay, sleep_until};
use super::presence::Presence;
use crate::domain::job::{output::Output, reply::Reply, state::Outcome, usage::Usage};
use crate::domain::{ids::JobId, uptime::Uptime};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use std::{cell::RefCell, io, rc::Rc, sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, mpsc, watch};

const IDLE_LIMIT: Duration = Duration::from_secs(3);

pub struct Guardians {
    children: Rc<Children>,
    presence: Option<Arc<Presence>>,
    /// Commands that need a new guardian queue here, and take no descriptor until their turn.
    spawning: Mutex<()>,
    /// The most recently used is last.
    idle: RefCell<Vec<(Uptime, Guardian)>>,
}

pub(super) struct Guardian {
    pid: Pid,
    socket: UnixStream,
    inbox: Vec<u8>,
    /// That of its worker's process, if it has one.
    pub phase: ProcessPhase,
}

/// `stopped` is set if the command did not end of its own accord.
pub struct Exited {
    pub exit: Exit,
    pub stopped: Option<Outcome>,
    pub reply: Reply,
    pub usage: Option<Usage>,
}

impl Exited {
    fn put_off(cause: String, stopped: Option<Outcome>) -> Self {
        Self { exit: Exit::PutOff(cause), stopped, reply: Reply::default(), usage: None }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its guardian process died, so it was killed")]
pub struct GuardianDied;

/// What to heed while a command runs.
pub struct Watch<'a> {
    pub orders: watch::Receiver<Orders>,
    pub timeout: Option<Duration>,
    pub signals: Option<&'a mut mpsc::UnboundedReceiver<Signal>>,
    pub live: &'a RefCell<Live>,
    pub relay: Option<OutputRelay>,
}

impl Guardians {
    pub fn new(children: Rc<Children>, presence: Option<Arc<Presence>>) -> Self {
        Self { children, presence, spawning: Mutex::default(), idle: RefCell::default() }
    }

    /// A guardian exits when its socket closes.
    pub fn dismiss_idle(&self) {
        self.idle.borrow_mut().retain(|(since, _)| since.elapsed() < IDLE_LIMIT);
    }

    /// Returns once the command's whole tree is dead, even if its guardian died first.
    pub async fn run(
        &self,
        spec: Spec,
        job: Option<JobId>,
        watch: Watch<'_>,
    ) -> Result<Exited, GuardianDied> {
        let stop = || watch.orders.borrow().stop;
        let mut guardian = match self.take(matches!(spec.stdio, Stdio::Inherited), || stop().is_some()).await
        {
            Ok(Some(guardian)) if stop().is_none() => guardian,
            Ok(_) => return Ok(Exited::put_off("it was stopped before it could start".to_owned(), stop())),
            Err(error) => return Ok(Exited::put_off(format!("cannot start a guardian: {error}"), stop())),
        };
        let (pipes, deadline) = (spec.pipes.clone(), watch.orders.borrow().deadline);
        let order = Order::Run { spec, job, deadline, relays_output: watch.relay.is_some() };
        match guardian.supervise(order, Vec::new(), watch).await {
            Ok((exited, is_reusable)) => {
                if is_reusable {
                    self.idle.borrow_mut().push((Uptime::now(), guardian));
                }
                Ok(exited)
            }
            Err(_) => {
                self.bury(&guardian, pipes).await;
                Err(GuardianDied)
            }
        }
    }

    /// Clears up after a guardian that has failed.
    pub(super) async fn bury(&self, guardian: &Guardian, pipes: Pipes) {
        self.children.bury(guardian.pid).await;
        tokio::task::spawn_blocking(|| {
            for path in pipes.reply.into_iter().chain(pipes.jobs) {
                let _ = std::fs::remove_file(path);
            }
        });
    }

    /// `None` if the attempt was stopped while it waited for its turn.
    pub(super) async fn take(
        &self,
        inherits_stdio: bool,
        is_stopped: impl Fn() -> bool,
    ) -> io::Result<Option<Guardian>> {
        if let Some(guardian) = self.take_idle() {
            return Ok(Some(guardian));
        }
        let turn = self.spawning.lock().await;
        if is_stopped() {
            return Ok(None);
        }
        // A quick command may have freed one meanwhile.
        if let Some(guardian) = self.take_idle() {
            return Ok(Some(guardian));
        }
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours)?;
        let pid = guardian::spawn(&self.children, theirs, self.presence.clone(), inherits_stdio).await?;
        drop(turn);
        // Until it says that it is ready, its death cannot mean that a command has run.
        socket
            .read_u8()
            .await
            .map_err(|_| io::Error::other("it exited at once; memory or descriptors may be short"))?;
        Ok(Some(Guardian { pid, socket, inbox: Vec::new(), phase: ProcessPhase::default() }))
    }

    fn take_idle(&self) -> Option<Guardian> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .map(|(_, guardian)| guardian)
            .find(|it| self.children.is_alive(it.pid))
    }
}

impl Guardian {
    /// Gives the order that starts an attempt, and relays later ones until it has ended. Also returns whether the
    /// guardian can run another command.
    pub async fn supervise(
        &mut self,
        start: Order,
        bytes: Vec<u8>,
        watch: Watch<'_>,
    ) -> io::Result<(Exited, bool)> {
        let Watch { mut orders, timeout, mut signals, live, relay } = watch;
        let timeout = timeout.map(|timeout| Uptime::now() + timeout);
        // A guardian acts only on a whole order, so after a failed write nothing has run.
        if let Err(error) = self.socket.write_all(&frame::encode(&start, &bytes)?).await {
            return Ok((Exited::put_off(format!("cannot reach a guardian: {error}"), None), false));
        }
        drop((start, bytes));
        let mut stopping = None;
        loop {
            // Orders must reach the guardian even while the relay has no room.
            let room_in_relay = async { relay.as_ref()?.reserve().await.ok() };
            let order = tokio::select! {
                biased;
                (room, received) = async { (room_in_relay.await, self.receive().await) } => {
                    let (Notice { is_relayed_output, printed, progress, end, .. }, bytes) = received?;
                    if is_relayed_output {
                        if let Some(room) = room {
                            room.send(bytes);
                        }
                        continue;
                    }
                    live.replace(Live { output: Output::from_parts(bytes, printed), progress });
                    let Some(ExitNotice { exit, was_stopped, is_reusable, reply, usage }) = end else { continue };
                    let stopped = was_stopped.then(|| stopping.unwrap_or(Outcome::Lost));
                    return Ok((Exited { exit, stopped, reply, usage }, is_reusable));
                }
                Ok(()) = orders.changed() => match *orders.borrow() {
                    Orders { stop: Some(Outcome::Lost), .. } => Order::Deadline(Uptime::default()),
                    Orders { stop: Some(outcome), deadline } if stopping.is_none() => {
                        stopping = Some(outcome);
                        Order::Stop(Some(deadline))
                    }
                    Orders { deadline, .. } => Order::Deadline(deadline),
                },
                () = sleep_until(timeout), if stopping.is_none() => {
                    stopping = Some(Outcome::TimedOut);
                    Order::Stop(None)
                }
                Some(signal) = async { signals.as_mut()?.recv().await } => Order::Signal(signal as i32),
            };
            // The guardian may have exited after its last notice. If it died instead, the next read fails.
            let _ = self.send(&order).await;
        }
    }

    pub async fn send(&mut self, order: &Order) -> io::Result<()> {
        self.socket.write_all(&frame::encode(order, &[])?).await
    }

    /// Safe to cancel: what has been read stays in `inbox`.
    pub async fn receive(&mut self) -> io::Result<(Notice, Vec<u8>)> {
        loop {
            if let Some((mut notice, bytes)) = frame::decode::<Notice>(&mut self.inbox)? {
                if let Some(phase) = notice.phase.take() {
                    self.phase = phase;
                }
                return Ok((notice, bytes));
            }
            self.inbox.reserve(1024);
            if self.socket.read_buf(&mut self.inbox).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
