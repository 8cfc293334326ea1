//! Why an operator's retry or cancel leaves a job as it is.

use super::state::State;
use crate::domain::ids::JobId;
use serde::{Serialize, Serializer, ser::SerializeStruct};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("job {id} {cause}")]
pub struct Refusal {
    pub id: JobId,
    pub cause: RefusalCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RefusalCause {
    #[error("is still {0}")]
    NotEnded(State),
    #[error("is still pending; a retry with `now` starts its next attempt at once")]
    AwaitsRetry,
    #[error("has already ended as {0}")]
    AlreadyEnded(State),
    #[error("cannot be retried while job {0} has its unique key")]
    UniqueKeyHeldBy(JobId),
    #[error(
        "has an older payload than job {0}, which has the same unique key; retry it by id to run it anyway"
    )]
    OutdatedBy(JobId),
    #[error("only records ticks that did not run; enqueue its type instead")]
    SkipRecord,
    #[error("waits for job {0}, which did not succeed; retry that one")]
    BlockedBy(JobId),
}

impl Serialize for Refusal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Refusal", 2)?;
        object.serialize_field("id", &self.id)?;
        object.serialize_field("detail", &self.to_string())?;
        object.end()
    }
}
