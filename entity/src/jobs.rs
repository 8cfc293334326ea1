//! One row of work, with its running or successful attempt.

use crate::{Flag, Stage, Status, Text};
use sea_orm::entity::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, DeriveEntityModel)]
#[sea_orm(table_name = "jobs")]
pub struct Model {
    #[sea_orm(primary_key)]
    pub id: i64,
    #[sea_orm(column_name = "type")]
    pub job_type: Text,
    pub payload: Option<Text>,
    /// Unix seconds. Applications write it; `ready_at` is its exact form.
    pub run_at: Option<i64>,
    pub priority: Option<i64>,
    pub idempotency_key: Option<Text>,
    pub label: Option<Text>,
    pub status: Status,
    pub attempts: i64,
    /// Unix seconds: the end of the running attempt's lease.
    pub locked_until: Option<i64>,

    pub stage: Stage,
    /// The order within a stage: by due time, by priority and then due time, or by finishing time. It is 0 in
    /// the stages that go by id, and goes by `root_id` in a line of runs.
    pub place: i64,
    pub created_at: Option<i64>,
    /// Null until the row has been admitted.
    pub ready_at: Option<i64>,
    pub finished_at: Option<i64>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    /// Attempts that do not count towards `max_attempts`: those before an operator's last retry, and snoozes.
    pub attempts_forgiven: i64,
    /// How often the job has snoozed since it was enqueued or an operator retried it, and when it first did.
    pub snoozes: Option<i64>,
    pub snoozed_since: Option<i64>,
    pub cancel_requested: Flag,
    /// Set if the job's success must do more than update this row, such as enqueue a hook or make room under a limit.
    /// A lock that was taken directly needs none, since its node frees it with that update.
    /// Any transaction may set it, also while the job runs, and none clears it.
    pub has_follow_up: Flag,

    pub tick: Option<i64>,
    /// How many ticks a skipped row stands for.
    pub ticks: Option<i64>,
    /// The latest time for the first start, under `start_within` or `expire_after`.
    pub start_by: Option<i64>,
    /// The only host that may run this job.
    pub host: Option<String>,
    /// The key of the run-time schedule that made this job.
    pub schedule_key: Option<Vec<u8>>,
    /// This flag and the two below are null for no.
    pub is_backfill: Option<Flag>,
    /// Whether the job joins the line of its lock key when it is due.
    pub is_ordered: Option<Flag>,
    /// Whether the job has had a follow-up job or was one, and so stands in the line of its unique key.
    pub in_unique_line: Option<Flag>,
    /// A hash of the job's fair key.
    pub fair_key: Option<i64>,
    /// A job that has this also has `has_follow_up`, and a row in `cronce_steps`.
    pub flow_id: Option<i64>,
    /// Set if the job is in a run, which the `overlap` of a declared flow covers: the run's root, and a hash that names
    /// the runs which must not overlap.
    pub root_id: Option<i64>,
    pub overlap_scope: Option<i64>,

    /// The type's name and the producer's idempotency key, under a unique index.
    pub idempotency_slot: Option<Vec<u8>>,
    /// Set for a `url` job whose idempotency key is the producer's, and so need not be unique. Older nodes do not write it.
    pub webhook_id: Option<String>,
    pub unique_key: Option<Vec<u8>>,
    /// `unique_key` for as long as this job owns it, under a unique index.
    pub unique_slot: Option<Vec<u8>>,
    pub unique_expires_at: Option<i64>,
    pub unique_until_started: Flag,
    /// The names of the job's `cron_locks` rows.
    pub lock_key: Option<Vec<u8>>,
    pub limit_key: Option<Vec<u8>>,
    /// `lock_key` while the job is due and waits. Its index gives the order in which jobs get that lock.
    #[sea_orm(column_name = "line")]
    pub awaited_lock: Option<Vec<u8>>,
    /// The `cron_locks` row at which the job is parked. In the stage `Behind` it names the job's line instead, and in
    /// `Gated` the lane of its fair key.
    #[sea_orm(column_name = "gate")]
    pub parked_at: Option<Vec<u8>>,

    pub token: Option<i64>,
    pub fence: i64,
    pub node_id: Option<i64>,
    pub node: Option<String>,
    pub started_at: Option<i64>,
    /// JSON: the rules by which the last attempt is judged if its node is lost. Older nodes do not write it.
    pub started_under: Option<String>,
    pub exit_code: Option<i64>,
    pub http_status: Option<i64>,
    pub output: Option<Vec<u8>>,
    /// How much was printed, which may be more than `output` keeps.
    pub output_bytes: i64,
    /// JSON: the `progress` and `message` that the last attempt replied.
    pub progress: Option<String>,
    /// JSON: the `result` that the successful attempt replied.
    pub result: Option<String>,
    /// JSON: the CPU time and peak memory of each attempt of a command.
    pub attempt_usage: Option<String>,
}

#[derive(Clone, Copy, DeriveIden)]
pub enum Index {
    /// On `stage`, `type`, `place` and `id`.
    ByStage,
    /// On `unique_slot`.
    ByUnique,
    /// On `idempotency_slot`.
    ByIdempotency,
    /// On `awaited_lock`, `ready_at` and `id`.
    #[sea_orm(iden = "by_line")]
    ByAwaitedLock,
    /// On `parked_at`, `place` and `id`.
    #[sea_orm(iden = "by_gate")]
    ByParkedAt,
    /// On `start_by`.
    ByStart,
    /// These three are each on the column that they name.
    ByUniqueKey,
    ByLockKey,
    ByScheduleKey,
}

#[derive(Copy, Clone, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}

impl ActiveModelBehavior for ActiveModel {}
