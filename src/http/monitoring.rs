//! Health checks, and metrics for Prometheus.

use super::problem::ProblemDocument;
use super::{access::Caller, state::Data};
use crate::ops::{ProblemKind, Status};
use crate::telemetry::metrics::{Figure, Reading};
use crate::telemetry::{Metrics, logging};
use actix_web::HttpResponse;
use actix_web::web::{self, resource};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use std::collections::HashMap;
use std::{sync::atomic::Ordering, time::Duration};

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/healthz").get(healthz).head(healthz))
        .service(resource("/readyz").get(readyz).head(readyz))
        .service(resource("/metrics").get(metrics));
}

/// Whether the process is alive, and its actors are not stuck
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive", body = String)))]
pub async fn healthz(state: Data) -> Result<&'static str, ProblemDocument> {
    match state.metrics.actors_thread.is_stalled() {
        true => Err(ProblemDocument::unavailable("the actors' thread is stuck")),
        false => Ok("ok\n"),
    }
}

/// Whether the node is claiming and scheduling, and not draining
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "Ready", body = String)))]
pub async fn readyz(state: Data) -> Result<&'static str, ProblemDocument> {
    state.metrics.why_not_ready().map_or(Ok("ready\n"), |reason| Err(ProblemDocument::unavailable(reason)))
}

/// This node's actors and the cluster's jobs, for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "Prometheus's text format", body = String)))]
pub async fn metrics(caller: Caller, state: Data) -> Result<HttpResponse, ProblemDocument> {
    caller.ops.require_all_types()?;
    // The node's own figures matter most when the database is away.
    let status =
        tokio::time::timeout(Duration::from_secs(4), caller.ops.status()).await.ok().and_then(Result::ok);
    let mut families = Families::default();
    let encode = || {
        families.node(&state.metrics, caller.ops.config.redis.is_some())?;
        families.gauge(
            "database_up",
            "Whether the cluster's figures could be read",
            &[],
            status.is_some().into(),
        )?;
        status.iter().try_for_each(|status| families.cluster(status, &state.metrics))?;
        TextEncoder::new().encode_to_string(&families.registry.gather())
    };
    Ok(HttpResponse::Ok()
        .content_type(prometheus::TEXT_FORMAT)
        .body({ encode }().map_err(ProblemDocument::unavailable)?))
}

#[derive(Default)]
struct Families {
    registry: Registry,
    gauges: HashMap<String, GaugeVec>,
    counters: HashMap<String, CounterVec>,
}

type Labels<'a> = [(&'a str, &'a str)];

impl Families {
    fn node(&mut self, metrics: &Metrics, has_redis: bool) -> prometheus::Result<()> {
        metrics.figures().try_for_each(|figure| self.figure(figure))?;
        metrics.by_type.collectors().try_for_each(|collector| self.registry.register(collector))?;
        self.gauge("ready", "Whether /readyz is green", &[], metrics.why_not_ready().is_none().into())?;
        if has_redis {
            let is_up = metrics.is_redis_up.load(Ordering::Relaxed);
            self.gauge("redis_up", "Whether this node can take a lock in Redis", &[], is_up.into())?;
        }
        let help = "Log lines dropped because stderr was not read fast enough";
        self.counter("log_lines_dropped", help, &[], logging::dropped_lines() as f64)
    }

    fn figure(&mut self, Figure { actor, name, help, reading }: Figure) -> prometheus::Result<()> {
        let labels = [("actor", actor)];
        match reading {
            Reading::Gauge(value) => self.gauge(&format!("actor_{name}"), help, &labels, value as f64),
            Reading::Milliseconds(ms) => {
                self.gauge(&format!("actor_{}", name.replace("_ms", "_seconds")), help, &labels, ms / 1000.0)
            }
            Reading::Counter(value) => self.counter(&format!("actor_{name}"), help, &labels, value as f64),
        }
    }

    fn cluster(&mut self, status: &Status, metrics: &Metrics) -> prometheus::Result<()> {
        self.gauge("nodes", "Live nodes", &[], status.nodes.len() as f64)?;
        // To Prometheus an empty label is none. So each kind always has a series, which counts those with no type.
        let none = ProblemKind::ALL.iter().map(|kind| (kind, "", 0.0));
        let found = status.problems.iter().map(|problem| {
            (&problem.kind, problem.job_type.as_deref().map_or("", |name| metrics.by_type.label(name)), 1.0)
        });
        for (kind, job_type, count) in none.chain(found) {
            let labels = [("kind", kind.as_str()), ("type", job_type)];
            self.gauge("problems", "What `cronce status` lists first", &labels, count)?;
        }
        for of in &status.types {
            let job_type = ("type", metrics.by_type.label(&of.job_type));
            for (state, count) in of.counts.by_state() {
                self.gauge("jobs", "Stored jobs", &[job_type, ("state", state.as_str())], count as f64)?;
            }
            // Times cannot be added up under a shared label.
            if job_type.1 == of.job_type {
                let wait = of.oldest_due_at.map(|at| status.now.since(at)).unwrap_or_default();
                self.gauge(
                    "oldest_wait_seconds",
                    "How long the oldest due job has waited",
                    &[job_type],
                    wait.as_secs_f64(),
                )?;
                let success = of.last_success_at.unwrap_or_default().0 as f64 / 1000.0;
                let help = "When a job last succeeded, or 0 if no success is stored";
                self.gauge("last_success_timestamp_seconds", help, &[job_type], success)?;
            }
        }
        Ok(())
    }

    /// Adds to the counter with these labels.
    fn counter(&mut self, name: &str, help: &str, labels: &Labels, value: f64) -> prometheus::Result<()> {
        let (names, values): (Vec<&str>, Vec<&str>) = labels.iter().copied().unzip();
        if !self.counters.contains_key(name) {
            let family = CounterVec::new(Opts::new(format!("cronce_{name}_total"), help), &names)?;
            self.registry.register(Box::new(family.clone()))?;
            self.counters.insert(name.to_owned(), family);
        }
        self.counters[name].get_metric_with_label_values(&values).map(|counter| counter.inc_by(value))
    }

    /// Adds to the gauge with these labels.
    fn gauge(&mut self, name: &str, help: &str, labels: &Labels, value: f64) -> prometheus::Result<()> {
        let (names, values): (Vec<&str>, Vec<&str>) = labels.iter().copied().unzip();
        if !self.gauges.contains_key(name) {
            let family = GaugeVec::new(Opts::new(format!("cronce_{name}"), help), &names)?;
            self.registry.register(Box::new(family.clone()))?;
            self.gauges.insert(name.to_owned(), family);
        }
        self.gauges[name].get_metric_with_label_values(&values).map(|gauge| gauge.add(value))
    }
}
