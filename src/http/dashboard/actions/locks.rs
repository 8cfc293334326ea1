//! Frees a lock that `cronce lock` has left behind.

use super::once::{Effect, Sent};
use crate::http::access::Caller;
use crate::http::dashboard::view::{Question, View};
use crate::http::dashboard::{Page, frame::Section};
use crate::http::problem::ProblemDocument;
use actix_web::web::Query;
use maud::html;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Lock {
    key: String,
}

#[derive(Deserialize)]
pub struct ShownLock {
    key: String,
    holder: Option<String>,
    #[serde(default)]
    force: bool,
}

pub async fn ask(view: View, lock: Query<Lock>) -> Page {
    view.require_right_to("unlock")?;
    let holder = view.ops().holder_of(&lock.key).await?;
    let fields = html! {
        p.quote { (lock.key) }
        input type="hidden" name="key" value=(lock.key);
        @if let Some(holder) = &holder {
            p { "It is held by " (holder) "." }
            input type="hidden" name="holder" value=(holder);
        } @else {
            p { "The database knows of no holder." @if view.ops().config.redis.is_some() { " Redis may." } }
        }
        label.check {
            input type="checkbox" name="force" value="true";
            "Force it, because I know that the holder is gone"
        }
    };
    let question = Question {
        title: "Unlock this key?",
        route: "/unlock",
        button: Some("Unlock"),
        back: "/nodes",
        fields,
    };
    view.ask(Section::Nodes, question)
}

pub async fn unlock(caller: Caller, Sent { fields, once }: Sent<ShownLock>) -> Page {
    once.run(caller.ops, async move |ops| {
        if let Some(other) =
            ops.holder_of(&fields.key).await?.filter(|now| Some(now) != fields.holder.as_ref())
        {
            return Err(ProblemDocument::conflict(format!(
                "the key has passed to {other} since, and stays locked"
            )));
        }
        ops.unlock(&fields.key, fields.force).await?;
        Ok(Effect::See("/nodes".to_owned()))
    })
    .await
}
