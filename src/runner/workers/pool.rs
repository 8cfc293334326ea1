//! The processes of one worker: which can take a job, and how many more to start.

use super::start_failure::StartFailure;
use crate::domain::job::worker::{Capacity, WorkerSettings};
use crate::domain::{ids::JobId, uptime::Uptime};
use crate::runner::guardian::{SETTLED_AFTER, protocol::ProcessPhase};
use crate::runner::guardians::{Exited, GuardianDied, Guardians};
use crate::runner::orders::{Live, Orders, OutputRelay};
use crate::telemetry::Troubles;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};
use tokio::sync::{mpsc, oneshot, watch};

/// While jobs wait, the Dispatcher asks for processes at each poll.
const UNWANTED_AFTER: Duration = Duration::from_secs(5);
const LONG_JOB: Duration = Duration::from_secs(10);

/// Where pools say how they stand.
pub struct Reporter {
    pub on_change: Box<dyn Fn(String, Capacity)>,
    pub troubles: Troubles,
}

/// A job on its way to a process. If this is dropped unanswered, the job has not started.
pub struct Assignment {
    pub job: JobId,
    pub line: Vec<u8>,
    pub orders: watch::Receiver<Orders>,
    pub timeout: Option<Duration>,
    pub live: Rc<RefCell<Live>>,
    pub relay: Option<OutputRelay>,
    pub answer: oneshot::Sender<Result<Exited, GuardianDied>>,
}

/// Tells a pool's processes apart. Later ones have higher numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessNumber(u64);

/// A process that is to be started. The end of its assignments means that it is retired.
pub struct Seat {
    pub number: ProcessNumber,
    pub settings: Arc<WorkerSettings>,
    pub assignments: mpsc::UnboundedReceiver<Assignment>,
}

pub struct Pool {
    name: String,
    pub guardians: Rc<Guardians>,
    reporter: Rc<Reporter>,
    state: RefCell<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// `None` if the config has the worker no more, or the node is stopping.
    settings: Option<Arc<WorkerSettings>>,
    processes: BTreeMap<ProcessNumber, Process>,
    newest: ProcessNumber,
    /// The type of the last job that waited for a process.
    wanted_for: String,
    wanted_at: Uptime,
    failure: Option<StartFailure>,
    /// Only a process that started after this one shows that the failure is over.
    newest_at_failure: ProcessNumber,
    reported: Capacity,
}

struct Process {
    phase: ProcessPhase,
    /// `None` once it is retired.
    assignments: Option<mpsc::UnboundedSender<Assignment>>,
    first_ready: Option<Uptime>,
}

impl Process {
    /// A busy process may yet exit without reading its job, so it must last for longer.
    fn has_settled(&self) -> bool {
        let after = if self.phase == ProcessPhase::Busy { LONG_JOB } else { SETTLED_AFTER };
        self.first_ready.is_some_and(|at| at.elapsed() > after)
    }

    fn is(&self, phase: ProcessPhase) -> bool {
        self.phase == phase && self.assignments.is_some()
    }
}

impl Pool {
    pub fn new(name: &str, guardians: Rc<Guardians>, reporter: Rc<Reporter>) -> Self {
        Self { name: name.to_owned(), guardians, reporter, state: RefCell::default() }
    }

    pub fn open(&self, settings: Arc<WorkerSettings>) {
        self.change(|state| state.settings = Some(settings));
    }

    /// Retires every process, and starts no more.
    pub fn close(&self) {
        self.change(|state| {
            state.settings = None;
            for process in state.processes.values_mut() {
                process.assignments = None;
            }
            state.failure = None;
        });
    }

    pub fn is_empty(&self) -> bool {
        self.state.borrow().processes.is_empty()
    }

    /// Adds as many processes as `waiting` jobs need. After a failure it adds one at a time, with a pause between.
    pub fn seats_for(&self, job_type: &str, waiting: usize) -> Vec<Seat> {
        self.change(|state| {
            state.wanted_for = job_type.to_owned();
            state.wanted_at = Uptime::now();
            let Some(settings) = state.settings.clone() else { return Vec::new() };
            let jobless = |it: &&Process| it.is(ProcessPhase::Starting) || it.is(ProcessPhase::Ready);
            let needed = match &state.failure {
                None => waiting,
                Some(failure) if failure.retry_at.has_passed() => 1,
                Some(_) => 0,
            };
            let missing = needed.saturating_sub(state.processes.values().filter(jobless).count());
            let count = missing.min(settings.processes.saturating_sub(state.processes.len()));
            let add = |_| {
                let (sender, assignments) = mpsc::unbounded_channel();
                state.newest.0 += 1;
                let process =
                    Process { phase: ProcessPhase::Starting, assignments: Some(sender), first_ready: None };
                state.processes.insert(state.newest, process);
                Seat { number: state.newest, settings: settings.clone(), assignments }
            };
            (0..count).map(add).collect()
        })
    }

    /// The oldest ready process gets the job, so that the others can reach their `idle_timeout`.
    pub fn assign(&self, assignment: Assignment) {
        let mut state = self.state.borrow_mut();
        if let Some(process) = state.processes.values_mut().find(|it| it.is(ProcessPhase::Ready))
            && let Some(assignments) = &process.assignments
        {
            process.phase = ProcessPhase::Busy;
            // If the process has just gone, the assignment is dropped, and so the job is given back.
            let _ = assignments.send(assignment);
        }
    }

    pub fn note_phase(&self, number: ProcessNumber, phase: &ProcessPhase) {
        self.change(|state| {
            if let ProcessPhase::Gone { failure } = phase {
                let was_retired = state.processes.remove(&number).is_none_or(|it| it.assignments.is_none());
                if let Some(cause) = failure.as_ref().filter(|_| !was_retired) {
                    self.note_failure(state, cause);
                }
            } else if let Some(process) = state.processes.get_mut(&number) {
                process.phase = phase.clone();
                process.first_ready =
                    process.first_ready.or((*phase == ProcessPhase::Ready).then(Uptime::now));
            }
        });
    }

    pub fn note_job_taken(&self, number: ProcessNumber) {
        let mut state = self.state.borrow_mut();
        if number > state.newest_at_failure {
            state.failure = None;
        }
    }

    /// A failure is over once a later process has settled, or no job waits any more.
    pub fn forget_old_failure(&self) {
        self.change(|state| {
            let later = || state.processes.iter().filter(|(number, _)| **number > state.newest_at_failure);
            let has_settled = later().any(|(_, it)| it.has_settled());
            if has_settled || (later().count() == 0 && state.wanted_at.elapsed() > UNWANTED_AFTER) {
                state.failure = None;
            }
        });
    }

    fn note_failure(&self, state: &mut PoolState, cause: &str) {
        let first = || StartFailure::new(&self.reporter.troubles, &self.name, &state.wanted_for);
        state.failure.get_or_insert_with(first).note(cause);
        state.newest_at_failure = state.newest;
        // The Dispatcher has had no cause to ask for a process while this one was starting.
        state.wanted_at = Uptime::now();
    }

    /// Reports the capacity if `edit` has changed it.
    fn change<T>(&self, edit: impl FnOnce(&mut PoolState) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let value = edit(&mut state);
        let is_usable = |it: &&Process| it.phase == ProcessPhase::Busy || it.is(ProcessPhase::Ready);
        let capacity = Capacity {
            usable: state.processes.values().filter(is_usable).count(),
            can_grow: state
                .settings
                .as_ref()
                .is_some_and(|settings| state.processes.len() < settings.processes),
            failure: state.failure.as_ref().map(|failure| failure.cause.clone()),
        };
        if capacity != state.reported {
            state.reported = capacity.clone();
            (self.reporter.on_change)(self.name.clone(), capacity);
        }
        value
    }
}
