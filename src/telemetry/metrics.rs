//! Each actor's figures, for its log line and for `/metrics`.

use super::{by_type::ByType, troubles::Troubles, window::Window};
use crate::domain::uptime::Uptime;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Twice the longest pause of an idle Scheduler or Dispatcher.
const STALLED_AFTER: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub fn set(&self, count: usize) {
        self.0.store(count as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// When an actor last got its work done.
#[derive(Default)]
pub struct LastProgress(Mutex<Uptime>);

impl LastProgress {
    pub fn note(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Uptime::now();
    }

    pub fn is_stalled(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > STALLED_AFTER
    }
}

pub enum Reading {
    Counter(u64),
    Gauge(u64),
    Milliseconds(f64),
}

pub struct Figure {
    pub actor: &'static str,
    pub name: &'static str,
    pub help: &'static str,
    pub reading: Reading,
}

macro_rules! actor_metrics {
    ($name:ident $actor:literal
        counters { $($counter:ident $counter_help:literal),* }
        gauges { $($gauge:ident $gauge_help:literal),* }
        windows { $($window:ident $window_help:literal),* }
    ) => {
        actor_metrics!(@all $name $actor
            [handled "Units of work done", errors "Units of work that failed" $(, $counter $counter_help)*]
            [backlog "Work that waits in the actor" $(, $gauge $gauge_help)*]
            [p99_ms "The 99th percentile of the time that a unit of work took" $(, $window $window_help)*]
        );
    };
    (@all $name:ident $actor:literal
        [$($counter:ident $counter_help:literal),*] [$($gauge:ident $gauge_help:literal),*] [$($window:ident $window_help:literal),*]
    ) => {
        #[derive(Default)]
        pub struct $name {
            $(pub $counter: Count,)*
            $(pub $gauge: Count,)*
            $(pub $window: Window,)*
        }

        impl $name {
            /// Counts one unit of work.
            pub fn record(&self, began: Uptime, is_ok: bool) {
                self.handled.add(1);
                self.errors.add(usize::from(!is_ok));
                self.p99_ms.record(began.elapsed());
            }

            fn log(&self) {
                $(self.$window.rotate();)*
                tracing::info!(
                    actor = $actor,
                    $($counter = self.$counter.get(),)* $($gauge = self.$gauge.get(),)* $($window = self.$window.p99_ms(),)*
                    "actor metrics"
                );
            }

            fn figures(&self) -> Vec<Figure> {
                let figure = |name, help, reading| Figure { actor: $actor, name, help, reading };
                vec![
                    $(figure(stringify!($counter), $counter_help, Reading::Counter(self.$counter.get())),)*
                    $(figure(stringify!($gauge), $gauge_help, Reading::Gauge(self.$gauge.get())),)*
                    $(figure(stringify!($window), $window_help, Reading::Milliseconds(self.$window.p99_ms())),)*
                ]
            }
        }
    };
}

actor_metrics!(SchedulerMetrics "Scheduler"
    counters { ticks_fired "Ticks that became jobs", ticks_skipped "Ticks recorded as not run" }
    gauges {}
    windows { lateness_p99_ms "The 99th percentile of the time from a tick to its job" }
);
actor_metrics!(LockKeeperMetrics "LockKeeper"
    counters { locks_renewed "Renewals of leases and locks", locks_lost "Leases and locks lost while held" }
    gauges { locks_held "Leases and locks held now" }
    windows {}
);
actor_metrics!(DispatcherMetrics "Dispatcher"
    counters { jobs_claimed "Jobs claimed", jobs_admitted "Inserted rows admitted", jobs_parked "Jobs set aside at a lock or limit" }
    gauges {}
    windows {}
);
actor_metrics!(WorkerMetrics "Worker"
    counters {
        succeeded "Attempts that succeeded", failed "Attempts that failed", timed_out "Attempts that timed out",
        lost "Attempts that lost their lease", interrupted "Attempts stopped by a shutdown", cancelled "Attempts cancelled",
        snoozed "Attempts that snoozed their job"
    }
    gauges {}
    windows {}
);
actor_metrics!(ReaperMetrics "Reaper"
    counters { jobs_recovered "Attempts of dead nodes ended", jobs_pruned "Jobs deleted", overdue_alerts "Overdue alerts raised" }
    gauges {}
    windows {}
);

#[derive(Default)]
pub struct Metrics {
    pub scheduler: SchedulerMetrics,
    pub lock_keeper: LockKeeperMetrics,
    pub dispatcher: DispatcherMetrics,
    pub worker: WorkerMetrics,
    pub reaper: ReaperMetrics,
    pub scheduling: LastProgress,
    pub claiming: LastProgress,
    /// Noted by a timer on the actors' thread, whatever the stores do.
    pub actors_thread: LastProgress,
    pub is_draining: AtomicBool,
    pub is_redis_up: AtomicBool,
    /// How many slots the node can fill, or 0 if it can fill all.
    pub usable_slots: Count,
    pub by_type: ByType,
    pub troubles: Troubles,
}

impl Metrics {
    pub fn log(&self) {
        self.scheduler.log();
        self.lock_keeper.log();
        self.dispatcher.log();
        self.worker.log();
        self.reaper.log();
    }

    pub fn figures(&self) -> impl Iterator<Item = Figure> {
        let Self { scheduler, lock_keeper, dispatcher, worker, reaper, .. } = self;
        [scheduler.figures(), lock_keeper.figures(), dispatcher.figures(), worker.figures(), reaper.figures()]
            .into_iter()
            .flatten()
    }

    pub fn why_not_ready(&self) -> Option<&'static str> {
        let reasons = [
            (self.is_draining.load(Relaxed), "the node is draining"),
            (self.claiming.is_stalled(), "claiming has stalled"),
            (self.scheduling.is_stalled(), "scheduling has stalled"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}
