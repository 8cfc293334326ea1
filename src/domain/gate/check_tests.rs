//! The decisions of a claim through gates, with no database.

use super::check::{Candidate, CheckedGate, Decision, GateCheck, GateFacts, JobFacts};
use super::grant::RedisGrant;
use super::name::GateName;
use super::state::{Gate, Holder};
use crate::domain::cluster::Claimer;
use crate::domain::ids::{ClaimId, Fence, JobId, Token};
use crate::domain::job::end::JobEnd;
use crate::domain::job::job_type::GateKeys;
use crate::domain::queue::fair::Lane;
use crate::domain::time::Time;
use crate::testing::{config, identity};

const NOW: Time = Time(1_000_000);
const GRANTED: RedisGrant = RedisGrant::Granted(None);
const KEYED: JobFacts = JobFacts {
    attempts: 0,
    fence: Fence(0),
    start_by: None,
    has_lock_key: true,
    has_limit_key: false,
    is_ordered: false,
    is_scheduled: true,
};

fn lock() -> GateName {
    GateName::Lock("k".into())
}

fn limit() -> GateName {
    GateName::limit("a", None)
}

fn after(milliseconds: i64) -> Time {
    Time(NOW.0 + milliseconds)
}

/// Jobs 1, 2 and so on of one type, at gates that are open until a test changes them.
struct Scene {
    candidates: Vec<Candidate>,
    facts: GateFacts,
}

struct Checked {
    decisions: Vec<Decision>,
    gates: Vec<CheckedGate>,
}

impl Scene {
    fn new(keys: &str, jobs: i64) -> Self {
        let job_type = config(&format!("a {keys}")).types["a"].clone();
        let gates = job_type.gates(
            "host",
            GateKeys { lock: job_type.lock_key.as_ref().map(|_| lock()), ..GateKeys::default() },
        );
        let open = |name: &GateName| Gate {
            name: name.clone(),
            holder: None,
            expires_at: Time(0),
            fence: Fence(0),
            unpark_at: None,
            starts: None,
        };
        let candidate = |id| Candidate {
            id: JobId(id),
            job_type: job_type.clone(),
            ready_at: NOW,
            lane: Lane::of(0, None, false),
            gates: gates.clone(),
        };
        Self {
            candidates: (1..=jobs).map(candidate).collect(),
            facts: GateFacts {
                now: NOW,
                gates: gates.iter().map(|name| (name.clone(), open(name))).collect(),
                ..GateFacts::default()
            },
        }
    }

    fn gate(&mut self, name: GateName) -> &mut Gate {
        self.facts.gates.get_mut(&name).unwrap()
    }

    fn with_lock_held_until(mut self, until: Time) -> Self {
        let holder = Holder { token: Token(9), node: None, description: "a script".into() };
        self.gate(lock()).give_to(holder, Fence(5), until);
        self
    }

    fn check(self) -> Checked {
        self.check_with(KEYED, GRANTED)
    }

    fn check_with(self, job: JobFacts, grant: RedisGrant) -> Checked {
        let node = identity(1);
        let claimer = Claimer { node: &node, claim: ClaimId(100) };
        let mut check = GateCheck::new(self.facts, self.candidates.iter(), claimer);
        let decisions =
            self.candidates.iter().map(|candidate| check.decide(candidate, job, &grant)).collect();
        Checked { decisions, gates: check.finish(NOW) }
    }
}

impl Checked {
    fn started(&self) -> Vec<bool> {
        self.decisions.iter().map(|decision| matches!(decision, Decision::Start(_))).collect()
    }

    fn gate(&self, name: GateName) -> &CheckedGate {
        self.gates.iter().find(|checked| checked.gate.name == name).unwrap()
    }
}

#[test]
fn the_first_job_takes_a_free_lock_and_the_next_is_parked_with_a_time_to_unpark() {
    let checked = Scene::new("lock_key = 'k'", 2).check();
    assert_eq!(checked.decisions, [Decision::Start(Fence(NOW.0 * 1000)), Decision::Park(lock())]);
    let gate = &checked.gate(lock()).gate;
    assert_eq!(gate.token(), Some(Token(101)));
    assert_eq!(gate.holder_at(NOW).unwrap().description, "job 1 (a) on node");
    assert_eq!(gate.unpark_at, Some(after(30_000)));
}

#[test]
fn a_lock_is_closed_until_its_lease_ends() {
    let held = Scene::new("lock_key = 'k'", 1).with_lock_held_until(after(1)).check();
    assert_eq!(held.decisions, [Decision::Park(lock())]);
    assert_eq!(held.gate(lock()).gate.unpark_at, Some(after(1)));
    assert_eq!(Scene::new("lock_key = 'k'", 1).with_lock_held_until(NOW).check().started(), [true]);
}

#[test]
fn a_free_lock_waits_for_the_job_whose_turn_it_is() {
    let mut scene = Scene::new("lock_key = 'k', on_locked = 'discard'", 2);
    scene.facts.turns.insert(lock(), JobId(2));
    let checked = scene.check();
    assert_eq!(checked.decisions[0], Decision::Park(lock()), "nobody held it, so nothing is discarded");
    assert_eq!(checked.started(), [false, true]);
}

#[test]
fn discard_needs_a_real_holder_of_the_lock_key() {
    let scene = || Scene::new("lock_key = 'k', on_locked = 'discard'", 1);
    let discarded = |holder: &str| [Decision::End(JobEnd::Discarded { lock: lock(), holder: holder.into() })];
    let busy = |holder: Option<&str>| RedisGrant::Busy { lock: lock(), holder: holder.map(str::to_owned) };
    assert_eq!(scene().with_lock_held_until(after(1)).check().decisions, discarded("a script"));
    assert_eq!(scene().check_with(KEYED, busy(Some("an app"))).decisions, discarded("an app"));
    assert_eq!(scene().check_with(KEYED, busy(None)).decisions, [Decision::Park(lock())]);

    let overlapping = Scene::new("lock_key = 'k', on_locked = 'discard', overlap = 'queue'", 2).check();
    assert_eq!(overlapping.decisions[1], Decision::Park(GateName::overlap("a", None)));
}

#[test]
fn a_job_takes_all_of_its_gates_or_none() {
    let mut scene = Scene::new("lock_key = 'k', max_running = 1", 1);
    scene.facts.running.insert(limit(), 1);
    let checked = scene.check();
    assert_eq!(checked.decisions, [Decision::Park(limit())]);
    assert_eq!(checked.gate(lock()).gate.token(), None);
}

#[test]
fn max_running_counts_the_jobs_that_run_and_those_that_start() {
    let mut scene = Scene::new("max_running = 3", 3);
    scene.facts.running.insert(limit(), 1);
    let checked = scene.check();
    assert_eq!(checked.started(), [true, true, false]);
    assert_eq!(checked.gate(limit()).gate.unpark_at, Some(after(5000)));
}

#[test]
fn a_spent_rate_limit_unparks_when_its_oldest_start_no_longer_counts() {
    let first = Scene::new("rate_limit = '2/10s'", 3).check();
    assert_eq!(first.started(), [true, true, false]);
    let spent = &first.gate(limit()).gate;
    let unpark_at = spent.unpark_at.unwrap();
    assert!((after(10_000)..after(10_200)).contains(&unpark_at), "{unpark_at:?}");

    for (now, starts) in [(Time(unpark_at.0 - 1), false), (unpark_at, true)] {
        let mut scene = Scene::new("rate_limit = '2/10s'", 1);
        *scene.gate(limit()) = spent.clone();
        scene.facts.now = now;
        assert_eq!(scene.check().started(), [starts]);
    }
}

#[test]
fn a_limit_with_room_unparks_about_twice_as_many_as_started() {
    for (most, unparked) in [(100, 5), (3, 1), (2, 0)] {
        let mut scene = Scene::new(&format!("max_running = {most}"), 2);
        scene.gate(limit()).unpark_at = Some(NOW);
        assert_eq!(scene.check().gate(limit()).unpark, unparked);
    }
    assert_eq!(Scene::new("max_running = 100", 2).check().gate(limit()).unpark, 0, "none is parked");
}

#[test]
fn a_fence_is_above_every_earlier_one() {
    const AHEAD: Fence = Fence(1 << 52);
    let starts_above = [Decision::Start(AHEAD.next())];
    let scene = || Scene::new("lock_key = 'k'", 1);

    let mut after_holder = scene();
    after_holder.gate(lock()).fence = AHEAD;
    assert_eq!(after_holder.check().decisions, starts_above);
    let mut after_pruning = scene();
    after_pruning.facts.fence_floor = AHEAD;
    assert_eq!(after_pruning.check().decisions, starts_above);
    assert_eq!(scene().check_with(JobFacts { fence: AHEAD, ..KEYED }, GRANTED).decisions, starts_above);
    assert_eq!(scene().check_with(KEYED, RedisGrant::Granted(Some(AHEAD.next()))).decisions, starts_above);
}

#[test]
fn only_a_first_start_can_be_too_late() {
    let late = JobFacts { start_by: Some(after(-1)), ..KEYED };
    let scene = || Scene::new("lock_key = 'k'", 1);
    assert_eq!(scene().check_with(late, GRANTED).decisions, [Decision::End(JobEnd::TooLate("start_within"))]);
    assert_eq!(scene().check_with(JobFacts { attempts: 1, ..late }, GRANTED).started(), [true]);
}

#[test]
fn a_job_from_before_its_type_had_a_key_is_admitted_again() {
    for keys in ["lock_key = 'k'", "max_running = 1, limit_key = 'k'"] {
        assert_eq!(
            Scene::new(keys, 1).check_with(JobFacts::default(), GRANTED).decisions,
            [Decision::Readmit]
        );
    }
}
