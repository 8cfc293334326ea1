//! What this node cannot do at present. Its heartbeat carries the list, from which `status` makes `node` problems.

use crate::domain::{
    health::Trouble,
    uptime::Uptime,
    words::{printable, shortened},
};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt::Display, time::Duration};

/// A failure that is over by then was a blip, which retries exist to absorb.
const SHOWN_AFTER: Duration = Duration::from_secs(2);
/// These bound the size of a heartbeat.
const MOST_SHOWN: usize = 50;
const MOST_CAUSE_CHARACTERS: usize = 500;

/// What is being tried, as in "cannot claim jobs", and the job type if only one is affected.
type Subject = (&'static str, Option<String>);

#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<BTreeMap<Subject, Entry>>>);

struct Entry {
    since: Uptime,
    until: Uptime,
    cause: String,
}

impl Troubles {
    /// The entry stays until it is cleared.
    pub fn report(&self, activity: &'static str, job_type: Option<&str>, cause: impl Display) {
        self.insert((activity, job_type.map(str::to_owned)), cause, Duration::MAX);
    }

    /// For a trouble whose end nobody sees. The entry goes unless it is reported again within `lasts`.
    /// Returns whether it is new.
    pub fn report_for(&self, lasts: Duration, activity: &'static str, cause: impl Display) -> bool {
        self.insert((activity, None), cause, lasts)
    }

    pub fn clear(&self, activity: &'static str, job_type: Option<&str>) {
        let mut entries = self.entries();
        if !entries.is_empty() {
            entries.remove(&(activity, job_type.map(str::to_owned)));
        }
    }

    pub fn clear_for_all_types(&self, activity: &'static str) {
        self.entries().retain(|(other, _), _| *other != activity);
    }

    pub fn current(&self) -> Vec<Trouble> {
        let entries = self.entries();
        let mut lasting: Vec<_> =
            entries.iter().filter(|(_, entry)| entry.since.elapsed() >= SHOWN_AFTER).collect();
        // Those of single types may be many, and must not crowd out the node's own.
        lasting.sort_by_key(|((_, job_type), _)| job_type.is_some());
        let trouble = |((activity, job_type), entry): (&Subject, &Entry)| {
            let of_type = job_type.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
            Trouble {
                detail: format!("cannot {activity}{of_type}: {}", entry.cause),
                job_type: job_type.clone(),
            }
        };
        lasting.into_iter().take(MOST_SHOWN).map(trouble).collect()
    }

    fn insert(&self, subject: Subject, cause: impl Display, lasts: Duration) -> bool {
        let cause = shortened(&printable(&cause.to_string()), MOST_CAUSE_CHARACTERS);
        let (mut entries, now) = (self.entries(), Uptime::now());
        let since = entries.get(&subject).map_or(now, |entry| entry.since);
        entries.insert(subject, Entry { since, until: now + lasts, cause }).is_none()
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<Subject, Entry>> {
        let (mut entries, now) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), Uptime::now());
        entries.retain(|_, entry| entry.until > now);
        entries
    }
}
