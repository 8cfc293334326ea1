//! The numbers that belong to the whole store.

use super::error::Result;
use super::session::Session;
use crate::domain::time::Time;
use entity::meta::{Column, Entity as Meta, MetaKey};
use sea_orm::sea_query::Expr;
use sea_orm::{ColumnTrait, FromQueryResult, QueryFilter, QuerySelect, QueryTrait, Select};

/// A number, with the database's clock, which most callers need as well.
#[derive(FromQueryResult)]
pub struct MetaReading {
    pub now: Time,
    pub number: i64,
}

pub fn meta_row(db: &Session, key: MetaKey) -> Select<Meta> {
    db.select(Meta).filter(Column::Name.eq(key))
}

pub async fn read_meta(db: &Session, key: MetaKey) -> Result<MetaReading> {
    db.fetch_one(meta_row(db, key).column(Column::Number).column_as(db.dialect.now(), "now").as_query()).await
}

/// `number` may refer to the present value, as `meta::Column::Number`.
pub async fn set_meta(db: &Session, key: MetaKey, number: impl Into<Expr>) -> Result<()> {
    db.run(db.update(Meta).col_expr(Column::Number, number.into()).filter(Column::Name.eq(key)))
        .await
        .map(drop)
}
