//! The rows of `job_types`: each type's stored policy, its pause, and its last success.

use crate::domain::job::policy::Policy;
use crate::domain::time::Time;
use crate::store::db::batch::insert_all;
use crate::store::db::{
    dialect::literal, error::Result, session::Session, transaction::Tx, values::BinaryText,
};
use entity::Flag;
use entity::job_types::{self, Column, Entity as Types};
use sea_orm::sea_query::Expr;
use sea_orm::{ActiveValue::Set, ColumnTrait, DerivePartialModel, QueryFilter, QuerySelect, QueryTrait};
use std::collections::{BTreeSet, HashMap, HashSet};

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Types")]
pub struct TypeRow {
    pub name: BinaryText,
    policy: Option<String>,
    pub paused: Flag,
    pub paused_at: Option<Time>,
    pub resumed_at: Option<Time>,
    pub last_success: Option<Time>,
    pub alerted_for: Option<Time>,
}

impl TypeRow {
    /// `None` if no node has loaded the type, or this release cannot read what one stored.
    pub fn policy(&self) -> Option<Policy> {
        serde_json::from_str(self.policy.as_ref()?).ok()
    }
}

/// The rows of those of these types that have one, by name.
pub async fn read_types(
    db: &Session,
    names: impl IntoIterator<Item = &str>,
) -> Result<HashMap<String, TypeRow>> {
    let names: BTreeSet<&[u8]> = names.into_iter().map(str::as_bytes).collect();
    let rows: Vec<TypeRow> = db.rows_among(db.select_via_primary_key(Types), Column::Name, names).await?;
    Ok(rows.into_iter().map(|row| (row.name.0.clone(), row)).collect())
}

pub async fn create_and_lock_types(tx: &Tx, names: BTreeSet<&str>) -> Result<HashMap<String, TypeRow>> {
    let rows = names
        .iter()
        .map(|name| job_types::ActiveModel { name: Set(name.as_bytes().to_vec()), ..Default::default() });
    insert_all(tx, rows, tx.dialect.lock_existing(Column::Name)).await?;
    read_types(tx, names).await
}

pub async fn stored_policies(
    db: &Session,
    names: impl IntoIterator<Item = &str>,
) -> Result<HashMap<String, Policy>> {
    Ok(read_types(db, names)
        .await?
        .into_iter()
        .filter_map(|(name, row)| Some((name, row.policy()?)))
        .collect())
}

pub async fn paused_types(db: &Session) -> Result<HashSet<String>> {
    let names: Vec<BinaryText> =
        db.column(db.select(Types).filter(Column::Paused.eq(Flag::Yes)), Column::Name).await?;
    Ok(names.into_iter().map(|name| name.0).collect())
}

pub fn none_is_paused<'a>(db: &Session, types: impl IntoIterator<Item = &'a str>) -> Expr {
    none_has(db, types, Column::Paused.eq(Flag::Yes))
}

pub fn none_was_ever_paused<'a>(db: &Session, types: impl IntoIterator<Item = &'a str>) -> Expr {
    none_has(db, types, Column::PausedAt.is_not_null())
}

fn none_has<'a>(db: &Session, types: impl IntoIterator<Item = &'a str>, condition: Expr) -> Expr {
    let named = db.select(Types).filter(db.is_among(Column::Name, types.into_iter().map(str::as_bytes)));
    Expr::not_exists(named.filter(condition).expr(literal(1)).into_query())
}

pub fn is_named(job_type: &str) -> Expr {
    Column::Name.eq(job_type.as_bytes())
}

/// `name` is a type's, or a scoped name for one host's share of it.
pub async fn note_success(db: &Session, name: &str, at: Time) -> Result<()> {
    db.run(db.update(Types).col_expr(Column::LastSuccess, at.into()).filter(is_named(name))).await.map(drop)
}
