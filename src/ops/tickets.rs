//! Tickets, by which a form is acted on once and an ended login stays ended, whichever node is asked.

use super::{error::Result, handle::Ops};
use crate::domain::ids::Ticket;
use crate::store::SpentTicket;

impl Ops {
    /// Returns whether this call was the first.
    pub async fn spend(&self, ticket: Ticket) -> Result<bool> {
        Ok(self.store.spend(ticket).await?)
    }

    pub async fn spent(&self, ticket: Ticket) -> Result<Option<SpentTicket>> {
        Ok(self.store.spent(ticket).await?)
    }

    pub async fn save_effect(&self, ticket: Ticket, effect: &str) -> Result<()> {
        Ok(self.store.save_effect(ticket, effect).await?)
    }
}
