//! When each of this node's cursors next needs attention.

use crate::domain::schedule::cursor::{Cursor, CursorProgress};
use crate::domain::time::{Time, earliest};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

/// The most cursors in one firing, which keeps its transaction short.
const MOST_AT_ONCE: usize = 256;
const AT_ONCE: Time = Time(0);
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Agenda {
    cursors: HashMap<String, Cursor>,
    due: BTreeSet<(Time, String)>,
    /// Cursors on which another node's newer version is in force.
    yielded: Vec<String>,
    /// Cursors that the database refused, and when to try them again. They are fired apart from the others, which
    /// would otherwise wait for their rows each time.
    refused: Vec<String>,
    retry_refused_at: Option<Time>,
}

impl Agenda {
    pub fn new(cursors: Vec<Cursor>) -> Self {
        let mut agenda = Self {
            cursors: cursors.into_iter().map(|it| (it.name.clone(), it)).collect(),
            ..Self::default()
        };
        agenda.make_all_due();
        agenda
    }

    pub fn next(&self) -> Option<Time> {
        earliest(self.due.first().map(|(at, _)| *at), self.retry_refused_at)
    }

    pub fn count_due(&self, now: Time) -> usize {
        self.due.iter().take_while(|(at, _)| *at <= now).count()
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Cursor> {
        let is_due = |due: &BTreeSet<(Time, String)>| due.first().is_some_and(|(at, _)| *at <= now);
        let names = std::iter::from_fn(|| if is_due(&self.due) { self.due.pop_first() } else { None });
        // A cursor that was made due while it was being fired is listed twice.
        let mut seen = HashSet::new();
        let names = names.take(MOST_AT_ONCE).filter(|(_, name)| seen.insert(name.clone()));
        names.filter_map(|(_, name)| self.cursors.get(&name).cloned()).collect()
    }

    /// The refused cursors, if their turn has come. Cursors that are due go first.
    pub fn take_refused(&mut self, now: Time) -> Option<Vec<Cursor>> {
        if self.retry_refused_at.is_none_or(|at| at > now) || self.count_due(now) > 0 {
            return None;
        }
        let names: BTreeSet<String> = self.refused.drain(..self.refused.len().min(MOST_AT_ONCE)).collect();
        self.retry_refused_at.take_if(|_| self.refused.is_empty());
        Some(names.iter().filter_map(|name| self.cursors.get(name).cloned()).collect())
    }

    pub fn make_due(&mut self, names: Vec<String>) {
        self.due.extend(names.into_iter().map(|name| (AT_ONCE, name)));
    }

    pub fn reschedule(&mut self, name: String, progress: CursorProgress, now: Time) {
        let next = match progress {
            CursorProgress::Yielded => return self.yielded.push(name),
            CursorProgress::Refused => {
                self.retry_refused_at = Some(now + WAIT_AFTER_REFUSAL);
                return self.refused.push(name);
            }
            CursorProgress::BehindEdit => Some(AT_ONCE),
            CursorProgress::HandledUntil(time) => {
                self.cursors.get(&name).and_then(|cursor| cursor.timetable()?.next(time))
            }
        };
        self.due.extend(next.map(|next| (next, name)));
    }

    /// The node whose version they yielded to may have left.
    pub fn make_yielded_due(&mut self) {
        let names = std::mem::take(&mut self.yielded);
        self.make_due(names);
    }

    pub fn make_all_due(&mut self) {
        self.yielded.clear();
        self.refused.clear();
        self.retry_refused_at = None;
        self.due = self.cursors.keys().map(|name| (AT_ONCE, name.clone())).collect();
    }
}
