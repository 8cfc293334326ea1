use sea_orm::entity::prelude::*;

/// A boolean that is stored as a number, since the three databases share no boolean type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum)]
#[sea_orm(rs_type = "i64", db_type = "BigInteger")]
pub enum Flag {
    #[sea_orm(num_value = 0)]
    No,
    #[sea_orm(num_value = 1)]
    Yes,
}

impl From<bool> for Flag {
    fn from(is_set: bool) -> Self {
        if is_set { Self::Yes } else { Self::No }
    }
}
