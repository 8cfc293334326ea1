//! Health checks, and metrics for Prometheus.

use super::problem::{ProblemDocument, resource};
use super::{access::Caller, state::Data};
use crate::config::Config;
use crate::ops::{ProblemKind, Status};
use crate::telemetry::metrics::{Figure, Reading};
use actix_web::{HttpResponse, web};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use std::collections::HashMap;
use std::time::Duration;

/// Types past this many, and any that the config does not define, share one label.
const MOST_TYPE_LABELS: usize = 200;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/healthz").get(healthz).head(healthz))
        .service(resource("/readyz").get(readyz).head(readyz))
        .service(resource("/metrics").get(metrics));
}

/// Whether the process is alive
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive")))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the node is claiming and scheduling, and not draining
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "Ready")))]
pub async fn readyz(state: Data) -> Result<&'static str, ProblemDocument> {
    state.metrics.why_not_ready().map_or(Ok("ready\n"), |reason| Err(ProblemDocument::unavailable(reason)))
}

/// This node's actors and the cluster's jobs, for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "Prometheus's text format", body = String)))]
pub async fn metrics(caller: Caller, state: Data) -> Result<HttpResponse, ProblemDocument> {
    // The node's own figures matter most when the database is away.
    let status =
        tokio::time::timeout(Duration::from_secs(4), caller.ops.status()).await.ok().and_then(Result::ok);
    let mut families = Families::default();
    let encode = || {
        state.metrics.figures().try_for_each(|figure| families.figure(figure))?;
        families.gauge(
            "ready",
            "Whether /readyz is green",
            &[],
            state.metrics.why_not_ready().is_none().into(),
        )?;
        families.gauge(
            "database_up",
            "Whether the cluster's figures could be read",
            &[],
            status.is_some().into(),
        )?;
        status.iter().try_for_each(|status| families.cluster(status, &caller.ops.config))?;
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
    fn figure(&mut self, Figure { actor, name, help, reading }: Figure) -> prometheus::Result<()> {
        let labels = [("actor", actor)];
        match reading {
            Reading::Gauge(value) => self.gauge(&format!("actor_{name}"), help, &labels, value as f64),
            Reading::Milliseconds(ms) => {
                self.gauge(&format!("actor_{}", name.replace("_ms", "_seconds")), help, &labels, ms / 1000.0)
            }
            Reading::Counter(value) => {
                let name = format!("cronce_actor_{name}_total");
                if !self.counters.contains_key(&name) {
                    let family = CounterVec::new(Opts::new(&name, help), &["actor"])?;
                    self.registry.register(Box::new(family.clone()))?;
                    self.counters.insert(name.clone(), family);
                }
                self.counters[&name]
                    .get_metric_with_label_values(&[actor])
                    .map(|counter| counter.inc_by(value as f64))
            }
        }
    }

    fn cluster(&mut self, status: &Status, config: &Config) -> prometheus::Result<()> {
        self.gauge("nodes", "Live nodes", &[], status.nodes.len() as f64)?;
        for kind in ProblemKind::ALL {
            let count = status.problems.iter().filter(|problem| problem.kind == *kind).count();
            self.gauge(
                "problems",
                "What `cronce status` lists first",
                &[("kind", kind.as_str())],
                count as f64,
            )?;
        }
        let labelled: Vec<&String> = config.types.keys().take(MOST_TYPE_LABELS).collect();
        for of in &status.types {
            let has_label = labelled.binary_search(&&of.job_type).is_ok();
            let job_type = ("type", if has_label { of.job_type.as_str() } else { "(other)" });
            for (state, count) in of.counts.by_state() {
                self.gauge("jobs", "Stored jobs", &[job_type, ("state", state.as_str())], count as f64)?;
            }
            if has_label {
                let wait = of.oldest_due_at.map(|at| status.now.since(at)).unwrap_or_default();
                self.gauge(
                    "oldest_wait_seconds",
                    "How long the oldest due job has waited",
                    &[job_type],
                    wait.as_secs_f64(),
                )?;
            }
        }
        Ok(())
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
