//! The node's side of running a command: it keeps guardians, and relays orders to them.

use super::children::Children;
use super::guardian::protocol::{Exit, Notice, Order, Spec, Stdio};
use super::guardian::{self, frame};
use super::orders::{Orders, facts, sleep_until};
use super::presence::Presence;
use crate::domain::job::job_type::CommandAction;
use crate::domain::job::{attempt::ClaimedJob, result::AttemptResult};
use crate::domain::{job::output::Output, job::state::Outcome, uptime::Uptime};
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

struct Guardian {
    pid: Pid,
    socket: UnixStream,
    inbox: Vec<u8>,
}

/// `stopped` is set if the command did not end of its own accord.
pub struct Exited {
    pub exit: Exit,
    pub stopped: Option<Outcome>,
}

#[derive(Debug, thiserror::Error)]
#[error("its guardian process died, so it was killed")]
pub struct GuardianDied;

/// What to heed while a command runs.
pub struct Watch<'a> {
    pub orders: watch::Receiver<Orders>,
    pub timeout: Option<Duration>,
    pub signals: Option<&'a mut mpsc::UnboundedReceiver<Signal>>,
    pub output: &'a RefCell<Output>,
}

impl Guardians {
    pub fn new(children: Rc<Children>, presence: Option<Arc<Presence>>) -> Self {
        Self { children, presence, spawning: Mutex::default(), idle: RefCell::default() }
    }

    /// A guardian exits when its socket closes.
    pub fn dismiss_idle(&self) {
        self.idle.borrow_mut().retain(|(since, _)| since.elapsed() < IDLE_LIMIT);
    }

    pub(super) async fn attempt(
        &self,
        action: &CommandAction,
        job: &mut ClaimedJob,
        node: &str,
        orders: watch::Receiver<Orders>,
        output: &RefCell<Output>,
    ) -> AttemptResult {
        let configured = action.env.iter().map(|(name, value)| (name.clone(), value.expose().to_owned()));
        let spec = Spec {
            argv: action.argv.iter().map(Into::into).collect(),
            cwd: Some(action.cwd.clone().into()),
            env: configured
                .chain(facts(job, node).map(|(name, _, value)| (name.to_owned(), value)))
                .collect(),
            user: action.user.clone(),
            stdio: Stdio::Captured {
                stdin: action.stdin.clone().unwrap_or_else(|| std::mem::take(&mut job.payload)),
            },
            keep_children: action.keep_children,
            kill_grace: action.kill_grace,
        };
        let result = match self
            .run(spec, Watch { orders, timeout: job.job_type.timeout, signals: None, output })
            .await
        {
            Err(problem) => AttemptResult::lost(problem.to_string()),
            Ok(Exited { exit: Exit::PutOff(_), stopped: Some(_) }) => return AttemptResult::called_off(),
            Ok(Exited { exit, stopped }) => {
                let (exit_code, error) = match exit {
                    Exit::Code(code) => (Some(code.into()), (code != 0).then(|| format!("exit code {code}"))),
                    Exit::Signal(number) => {
                        let name = Signal::try_from(number)
                            .map_or_else(|_| format!("signal {number}"), |it| it.to_string());
                        (None, Some(format!("killed by {name}")))
                    }
                    Exit::NotStarted(code, problem) => (Some(code.into()), Some(problem)),
                    Exit::PutOff(cause) => return AttemptResult::unstarted(cause),
                };
                let natural = if error.is_some() { Outcome::Failed } else { Outcome::Succeeded };
                AttemptResult {
                    exit_code,
                    ..AttemptResult::new(stopped.unwrap_or(natural), error.filter(|_| stopped.is_none()))
                }
            }
        };
        AttemptResult { output: Some(output.take()), ..result }
    }

    /// Returns once the command's whole tree is dead, even if its guardian died first.
    pub async fn run(&self, spec: Spec, watch: Watch<'_>) -> Result<Exited, GuardianDied> {
        let put_off =
            |cause: String| Ok(Exited { exit: Exit::PutOff(cause), stopped: watch.orders.borrow().stop });
        let mut guardian = match self.take(matches!(spec.stdio, Stdio::Inherited), &watch.orders).await {
            Ok(Some(guardian)) if watch.orders.borrow().stop.is_none() => guardian,
            Ok(_) => return put_off("it was stopped before it could start".to_owned()),
            Err(error) => return put_off(format!("cannot start a guardian: {error}")),
        };
        match guardian.supervise(spec, watch).await {
            Ok((exited, is_reusable)) => {
                if is_reusable {
                    self.idle.borrow_mut().push((Uptime::now(), guardian));
                }
                Ok(exited)
            }
            Err(_) => {
                self.children.bury(guardian.pid).await;
                Err(GuardianDied)
            }
        }
    }

    /// `None` if the attempt was stopped while it waited for its turn.
    async fn take(
        &self,
        inherits_stdio: bool,
        orders: &watch::Receiver<Orders>,
    ) -> io::Result<Option<Guardian>> {
        if let Some(guardian) = self.take_idle() {
            return Ok(Some(guardian));
        }
        let turn = self.spawning.lock().await;
        if orders.borrow().stop.is_some() {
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
        Ok(Some(Guardian { pid, socket, inbox: Vec::new() }))
    }

    fn take_idle(&self) -> Option<Guardian> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .map(|(_, guardian)| guardian)
            .find(|it| self.children.is_alive(it.pid))
    }
}

impl Guardian {
    async fn supervise(&mut self, spec: Spec, watch: Watch<'_>) -> io::Result<(Exited, bool)> {
        let Watch { mut orders, timeout, mut signals, output } = watch;
        let timeout = timeout.map(|timeout| Uptime::now() + timeout);
        let deadline = orders.borrow().deadline;
        // A guardian acts only on a whole order, so after a failed write nothing has run.
        if let Err(error) = self.send(&Order::Run(spec, deadline)).await {
            let exit = Exit::PutOff(format!("cannot reach a guardian: {error}"));
            return Ok((Exited { exit, stopped: None }, false));
        }
        let mut stopping = None;
        loop {
            let order = tokio::select! {
                biased;
                received = receive(&mut self.socket, &mut self.inbox) => {
                    let (Notice { printed, end }, kept) = received?;
                    output.replace(Output::from_parts(kept, printed));
                    let Some(end) = end else { continue };
                    let stopped = end.was_stopped.then(|| stopping.unwrap_or(Outcome::Lost));
                    return Ok((Exited { exit: end.exit, stopped }, end.is_reusable));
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

    async fn send(&mut self, order: &Order) -> io::Result<()> {
        self.socket.write_all(&frame::encode(order, &[])?).await
    }
}

/// Safe to cancel: what has been read stays in `inbox`.
async fn receive(socket: &mut UnixStream, inbox: &mut Vec<u8>) -> io::Result<(Notice, Vec<u8>)> {
    loop {
        if let Some(message) = frame::decode(inbox)? {
            return Ok(message);
        }
        inbox.reserve(1024);
        if socket.read_buf(inbox).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
