//! This node's figures for each job type: attempts by outcome, and histograms of run time and wait.

use crate::domain::job::{job_type::JobTypes, state::Outcome};
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts};
use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

/// Types past this many, and any that the config does not define, share one label.
const MOST_TYPE_LABELS: usize = 200;
const SHARED_LABEL: &str = "(other)";
/// In seconds: from a quick request to a nightly job.
const BUCKETS: [f64; 11] = [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0];

#[derive(Default)]
pub struct ByType {
    labelled: RwLock<HashSet<String>>,
    families: Families,
}

/// Each is `None` only if its fixed name or labels are not valid, which the tests rule out.
struct Families {
    attempts: Option<IntCounterVec>,
    run: Option<HistogramVec>,
    wait: Option<HistogramVec>,
}

impl Default for Families {
    fn default() -> Self {
        let histogram = |name, help| {
            HistogramVec::new(HistogramOpts::new(name, help).buckets(BUCKETS.into()), &["type"]).ok()
        };
        let attempts = Opts::new("cronce_attempts_total", "Attempts that ended on this node");
        Self {
            attempts: IntCounterVec::new(attempts, &["type", "outcome"]).ok(),
            run: histogram("cronce_run_seconds", "How long attempts ran on this node"),
            wait: histogram(
                "cronce_wait_seconds",
                "The time from when a job was due until this node claimed it",
            ),
        }
    }
}

impl ByType {
    /// Counters start at zero, so that Prometheus sees a type's first attempt as an increase.
    pub fn load(&self, types: &JobTypes) {
        let Families { attempts: Some(attempts), run: Some(run), wait: Some(wait) } = &self.families else {
            return;
        };
        let mut labelled = self.labelled.write().unwrap_or_else(PoisonError::into_inner);
        let before =
            std::mem::replace(&mut *labelled, types.keys().take(MOST_TYPE_LABELS).cloned().collect());
        // A removal fails only for a series that was never used.
        for gone in before.difference(&labelled).map(String::as_str) {
            let _ = (run.remove_label_values(&[gone]), wait.remove_label_values(&[gone]));
            for outcome in Outcome::ALL {
                let _ = attempts.remove_label_values(&[gone, outcome.as_str()]);
            }
        }
        for name in labelled.iter() {
            for outcome in Outcome::ALL {
                attempts.with_label_values(&[name.as_str(), outcome.as_str()]);
            }
        }
    }

    pub fn label<'a>(&self, job_type: &'a str) -> &'a str {
        let labelled = self.labelled.read().unwrap_or_else(PoisonError::into_inner);
        if labelled.contains(job_type) { job_type } else { SHARED_LABEL }
    }

    pub fn record_wait(&self, job_type: &str, waited: Duration) {
        if let Some(wait) = &self.families.wait {
            wait.with_label_values(&[self.label(job_type)]).observe(waited.as_secs_f64());
        }
    }

    pub fn record_attempt(&self, job_type: &str, outcome: Outcome, took: Duration) {
        if let Families { attempts: Some(attempts), run: Some(run), .. } = &self.families {
            let label = self.label(job_type);
            attempts.with_label_values(&[label, outcome.as_str()]).inc();
            run.with_label_values(&[label]).observe(took.as_secs_f64());
        }
    }

    pub fn collectors(&self) -> impl Iterator<Item = Box<dyn Collector>> {
        let Families { attempts, run, wait } = &self.families;
        let histograms = run.iter().chain(wait).map(|family| Box::new(family.clone()) as _);
        attempts.iter().map(|family| Box::new(family.clone()) as _).chain(histograms)
    }
}
