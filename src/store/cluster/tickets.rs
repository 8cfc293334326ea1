//! Spends tickets, each once in the whole cluster, and keeps what came of them.

use crate::domain::access::LOGIN_LASTS;
use crate::domain::ids::{Ticket, Token};
use crate::domain::time::Time;
use crate::store::db::batch::{delete_each, insert_all};
use crate::store::db::{error::Result, session::MOST_LISTED, session::Session, transaction::Tx};
use crate::store::parts::OpsStore;
use entity::tickets::{self, Column, Entity as Tickets};
use sea_orm::{ActiveValue::Set, ColumnTrait, DerivePartialModel, QueryFilter, QuerySelect};

#[derive(DerivePartialModel)]
#[sea_orm(entity = "Tickets")]
pub struct SpentTicket {
    pub spent_at: Time,
    token: Token,
    pub effect: Option<String>,
}

impl OpsStore {
    /// Returns whether this call was the first. It also prunes, so that nodes do no work for a dashboard that nobody
    /// uses. A ticket is kept for as long as the login with which it could be sent again.
    pub async fn spend(&self, ticket: Ticket) -> Result<bool> {
        let token = Token::random();
        let spend = async |tx: &Tx| {
            let old = tx.select(Tickets).filter(Column::SpentAt.lt(tx.now - LOGIN_LASTS));
            let old: Vec<i64> = tx.column(old.limit(MOST_LISTED as u64), Column::Id).await?;
            delete_each(tx, Tickets, Column::Id, old).await?;
            let row = tickets::ActiveModel {
                id: Set(ticket.0),
                spent_at: Set(tx.now.0),
                token: Set(token.0),
                effect: Set(None),
            };
            insert_all(tx, [row], tx.dialect.lock_existing(Column::Id)).await?;
            Ok(read(tx, ticket).await?.is_some_and(|spent| spent.token == token))
        };
        self.db.write(spend).await
    }

    pub async fn save_effect(&self, ticket: Ticket, effect: &str) -> Result<()> {
        let save = async |db: &Session| {
            db.run(db.update(Tickets).col_expr(Column::Effect, effect.into()).filter(Column::Id.eq(ticket.0)))
                .await
        };
        self.db.write_each(save).await.map(drop)
    }

    pub async fn spent(&self, ticket: Ticket) -> Result<Option<SpentTicket>> {
        self.db.read(async |db| read(db, ticket).await).await
    }
}

async fn read(db: &Session, ticket: Ticket) -> Result<Option<SpentTicket>> {
    Ok(db.rows(db.select_via_primary_key(Tickets).filter(Column::Id.eq(ticket.0))).await?.pop())
}
