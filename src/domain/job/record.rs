//! A job as users see it.

use super::output::Output;
use super::payload::Payload;
use super::state::{Outcome, Reason, State};
use crate::domain::problem::Problem;
use crate::domain::{ids::FlowId, ids::JobId, time::Time, words::on_host, words::printable};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    #[serde(rename = "type")]
    pub job_type: String,
    /// The job's name in lists, logs and alerts.
    pub label: Option<String>,
    pub state: State,
    #[schema(value_type = Value)]
    pub payload: Payload,
    pub priority: i64,
    pub attempts: i64,
    /// The tick that made this job; the first one, if the row stands for several.
    pub tick: Option<Time>,
    /// How many ticks the row stands for.
    pub ticks: Option<i64>,
    /// The only host that may run it, under `per_host`.
    pub host: Option<String>,
    /// As the config's template gave it, and as the `key` filter takes it.
    pub unique_key: Option<String>,
    pub lock_key: Option<String>,
    /// The key of the run-time schedule that made it.
    pub schedule_key: Option<String>,
    /// The flow that it is in.
    pub flow: Option<FlowId>,
    pub run_at: Time,
    pub created_at: Time,
    pub finished_at: Option<Time>,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// From 0 to 1, as the job last replied.
    pub progress: Option<f64>,
    pub message: Option<String>,
    /// What a job that has succeeded replied. Otherwise null.
    #[schema(value_type = Value)]
    pub result: Payload,
    /// Oldest first. Left out of lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<Attempt>>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Attempt {
    pub attempt: i64,
    pub node: Option<String>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// Null while it runs.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i64>,
    pub http_status: Option<i64>,
    pub error: Option<String>,
    /// The CPU time of a command and its descendants. Null for other attempts, and while it runs.
    #[schema(value_type = Option<i64>)]
    pub cpu_ms: Option<u64>,
    /// Their peak resident memory, in bytes.
    #[schema(value_type = Option<i64>)]
    pub peak_memory: Option<u64>,
    #[schema(value_type = String)]
    pub output: Output,
}

impl Attempt {
    pub fn duration(&self) -> Option<std::time::Duration> {
        Some(self.finished_at?.since(self.started_at?))
    }
}

impl Job {
    /// The host or schedule, the reason and its detail, for a person. Empty if there is none of them.
    pub fn note(&self) -> String {
        let ticks = self.ticks.filter(|count| *count > 1).map(|count| format!("{count} ticks"));
        let host = self.host.as_ref().map(|host| format!("on {host}"));
        let schedule = self.schedule_key.as_ref().map(|key| format!("for {key}"));
        let labels: Vec<String> = host
            .into_iter()
            .chain(schedule)
            .chain(self.reason.map(|reason| reason.to_string()))
            .chain(ticks)
            .collect();
        let parts = [Some(labels.join(", ")).filter(|labels| !labels.is_empty()), self.detail.clone()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
    }

    /// `40%: reading orders`, or as much of that as the job has replied.
    pub fn progress_note(&self) -> Option<String> {
        let percent = self.progress.map(|share| format!("{}%", (share * 100.0 + 1e-9).floor()));
        Some(percent.into_iter().chain(self.message.clone()).collect::<Vec<_>>().join(": "))
            .filter(|it| !it.is_empty())
    }

    /// One readable line on how the job ended.
    pub fn summary(&self) -> String {
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let schedule = self.schedule_key.as_ref().map(|key| format!(" for {key}"));
        let place = schedule.unwrap_or_else(|| on_host(self.host.as_deref()));
        let label = self.label.as_ref().map(|label| format!(", {label}")).unwrap_or_default();
        printable(&format!("{} (job {}{label}) {}{place}{detail}", self.job_type, self.id, self.state))
    }

    pub fn has_printed(&self) -> bool {
        self.history.iter().flatten().any(|attempt| attempt.output.total() > 0)
    }

    /// The payload of a hook or an alert. The job is trimmed until it fits the limits of a payload, so that an alert is
    /// never refused.
    pub fn hook_payload(job: Option<Self>, event: &str, summary: &str, problem: Option<&Problem>) -> Payload {
        #[derive(Serialize)]
        struct Hook<'a> {
            event: &'a str,
            summary: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            problem: Option<&'a Problem>,
            job: &'a Option<Job>,
        }
        let encode = |job: &Option<Self>| {
            let json = serde_json::to_vec(&Hook { event, summary, problem, job });
            json.ok().and_then(|json| Payload::parse(&json).ok())
        };
        let last_attempt = |job: Self| Self {
            history: job.history.map(|all| all.into_iter().last().into_iter().collect()),
            ..job
        };
        let no_payload = |job: Self| Self { payload: Payload::none(), ..last_attempt(job) };
        let no_result = |job: Self| Self { result: Payload::none(), ..no_payload(job) };
        encode(&job)
            .or_else(|| encode(&job.clone().map(last_attempt)))
            .or_else(|| encode(&job.clone().map(no_payload)))
            .or_else(|| encode(&job.map(no_result)))
            .unwrap_or_else(Payload::none)
    }
}
