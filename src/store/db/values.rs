//! How the domain's types are bound to statements and read from rows.

use crate::domain::gate::name::GateName;
use crate::domain::ids::{ClaimId, Fence, FlowId, JobId, NodeId, Token};
use crate::domain::{flow::run::OverlapScope, queue::fair::FairKey, time::Time};
use entity::Flag;
use sea_orm::{ColIdx, QueryResult, TryGetError, TryGetable, Value};

macro_rules! stored_as_integer {
    ($($type:ident),+) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                value.0.into()
            }
        }

        impl TryGetable for $type {
            fn try_get_by<I: ColIdx>(row: &QueryResult, index: I) -> Result<Self, TryGetError> {
                i64::try_get_by(row, index).map($type)
            }
        }
    )+};
}

stored_as_integer!(ClaimId, FairKey, Fence, FlowId, JobId, NodeId, OverlapScope, Time, Token);

impl From<&GateName> for Value {
    fn from(name: &GateName) -> Self {
        gate_bytes(name).into()
    }
}

impl TryGetable for GateName {
    fn try_get_by<I: ColIdx>(row: &QueryResult, index: I) -> Result<Self, TryGetError> {
        BinaryText::try_get_by(row, index).map(|name| Self::from_stored(&name.0))
    }
}

pub fn gate_bytes(name: &GateName) -> Vec<u8> {
    name.stored().into_bytes()
}

/// For a flag that is stored as null when it is not set, so that most inserts can leave its column out.
pub fn flag_or_null(is_set: bool) -> Option<Flag> {
    is_set.then_some(Flag::Yes)
}

/// Text that is stored as bytes, so that it compares alike on every database.
#[derive(Clone, Debug)]
pub struct BinaryText(pub String);

impl TryGetable for BinaryText {
    fn try_get_by<I: ColIdx>(row: &QueryResult, index: I) -> Result<Self, TryGetError> {
        Vec::<u8>::try_get_by(row, index).map(|bytes| Self(String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// A whole number that an application wrote. SQLite also stores a fraction there, which is cut off.
#[derive(Clone, Copy)]
pub struct Number(pub i64);

impl TryGetable for Number {
    fn try_get_by<I: ColIdx>(row: &QueryResult, index: I) -> Result<Self, TryGetError> {
        match i64::try_get_by(row, index) {
            Err(TryGetError::DbErr(_)) => f64::try_get_by(row, index).map(|fraction| Self(fraction as i64)),
            whole => whole.map(Self),
        }
    }
}
