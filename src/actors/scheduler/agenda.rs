//! When each of this node's cursors next needs attention.

use crate::domain::ticking::{Cursor, Handled};
use crate::domain::time::Time;
use std::collections::{BTreeSet, HashMap};

/// Keeps one transaction short.
const MOST_AT_ONCE: usize = 256;
const AT_ONCE: Time = Time(0);

#[derive(Default)]
pub struct Agenda {
    cursors: HashMap<String, Cursor>,
    due: BTreeSet<(Time, String)>,
    /// Cursors on which another node's newer definition is in force.
    yielded: Vec<String>,
}

impl Agenda {
    pub fn new(cursors: Vec<Cursor>) -> Self {
        let mut agenda = Self {
            cursors: cursors.into_iter().map(|it| (it.name.clone(), it)).collect(),
            ..Self::default()
        };
        agenda.review(true);
        agenda
    }

    pub fn next(&self) -> Option<Time> {
        self.due.first().map(|(at, _)| *at)
    }

    pub fn count_due(&self, now: Time) -> usize {
        self.due.iter().take_while(|(at, _)| *at <= now).count()
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Cursor> {
        let is_due = |due: &BTreeSet<(Time, String)>| due.first().is_some_and(|(at, _)| *at <= now);
        let names = std::iter::from_fn(|| if is_due(&self.due) { self.due.pop_first() } else { None });
        names.take(MOST_AT_ONCE).filter_map(|(_, name)| self.cursors.get(&name).cloned()).collect()
    }

    pub fn make_due(&mut self, names: Vec<String>) {
        self.due.extend(names.into_iter().map(|name| (AT_ONCE, name)));
    }

    pub fn reschedule(&mut self, name: String, handled: Handled) {
        let next = match handled {
            Handled::Yielded => return self.yielded.push(name),
            Handled::Partly => Some(AT_ONCE),
            Handled::Until(time) => self.cursors.get(&name).and_then(|cursor| cursor.schedule()?.next(time)),
        };
        self.due.extend(next.map(|next| (next, name)));
    }

    /// Looks again at the cursors that yielded, in case the newer node has left; after an edit, at all of them.
    pub fn review(&mut self, all: bool) {
        let mut names = std::mem::take(&mut self.yielded);
        if all {
            self.due.clear();
            names = self.cursors.keys().cloned().collect();
        }
        self.make_due(names);
    }
}
