//! Acts on a form once, however often and to whichever node it is sent.
//!
//! Each form has a random ticket. The first request to spend it does the work, and stores the effect. Any repeat gets
//! that effect. A request with no ticket, as from a script, is done as it comes.

use crate::domain::ids::Ticket;
use crate::domain::uptime::Uptime;
use crate::http::dashboard::site::{Site, own_route};
use crate::http::dashboard::{Page, frame::Document, frame::Section, view::View};
use crate::http::{body, problem::ProblemDocument, state::Data};
use crate::ops::Ops;
use actix_web::web::{self, Path, Query};
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError, dev::Payload, http::StatusCode};
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::time::Duration;

/// Work that takes longer goes on, while its page says so. A proxy would give up on the request.
const WAIT_FOR_OWN_WORK: Duration = Duration::from_secs(8);
const WAIT_FOR_AN_EFFECT: Duration = Duration::from_secs(2);

/// A form that has been sent.
pub struct Sent<F = NoFields> {
    pub fields: F,
    pub once: Once,
}

#[derive(Deserialize)]
pub struct NoFields {}

pub struct Once {
    ticket: Option<Ticket>,
    site: Site,
    back: Option<String>,
}

#[derive(Deserialize)]
struct CommonFields {
    ticket: Option<String>,
    back: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Effect {
    /// A route whose page shows the effect.
    See(String),
    Receipt {
        title: String,
        notes: Vec<String>,
        back: String,
    },
    Refused {
        status: u16,
        detail: String,
    },
}

impl<F: DeserializeOwned> FromRequest for Sent<F> {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (stream, request) = (web::Payload::from_request(request, payload), request.clone());
        Box::pin(async move {
            let (state, site) = (Data::extract(&request).await?, Site::of(&request));
            let (bytes, _permit) = body::read(&request, stream.await?, &state).await?;
            let text = String::from_utf8_lossy(&bytes);
            let CommonFields { ticket, back } = fields(&text)?;
            // With the rest of the request in it, a form that was corrected is not taken for a repeat.
            let of_form = |_| Ticket::of(&format!("form {} {text}", site.here()));
            let ticket = ticket.map(of_form);
            let back = back.filter(|back| own_route(back).is_some());
            Ok(Self { fields: fields(&text)?, once: Once { ticket, site, back } })
        })
    }
}

fn fields<F: DeserializeOwned>(form: &str) -> Result<F, ProblemDocument> {
    Query::from_query(form).map(Query::into_inner).map_err(|error| ProblemDocument::bad_query(&error))
}

impl Once {
    /// The page that the form was on, or else `otherwise`.
    pub fn back(&self, otherwise: &str) -> Effect {
        Effect::See(self.back.as_deref().unwrap_or(otherwise).to_owned())
    }

    pub async fn run<W>(self, ops: Ops, work: W) -> Page
    where
        W: AsyncFnOnce(&Ops) -> Result<Effect, ProblemDocument> + 'static,
    {
        let Some(ticket) = self.ticket else { return respond(&self.site, work(&ops).await?) };
        // On a task of its own, it is finished even if the browser leaves.
        let doing = actix::spawn(async move {
            if !ops.spend(ticket).await? {
                return Ok(None);
            }
            let effect = work(&ops).await.unwrap_or_else(Effect::refused);
            let stored = serde_json::to_string(&effect).map_err(ProblemDocument::unavailable)?;
            match (ops.save_effect(ticket, &stored).await, &effect) {
                (Err(error), Effect::Receipt { title, .. }) => {
                    Err(ProblemDocument::unavailable(format!("{title}, and then: {error}")))
                }
                _ => Ok(Some(effect)),
            }
        });
        let effect = match tokio::time::timeout(WAIT_FOR_OWN_WORK, doing).await {
            Ok(done) => done.map_err(ProblemDocument::unavailable)??,
            Err(_) => None,
        };
        match effect {
            // A receipt has an address of its own, so that a reload sends nothing again.
            Some(Effect::Receipt { .. }) | None => Ok(self.site.redirect(&format!("/actions/{}", ticket.0))),
            Some(effect) => respond(&self.site, effect),
        }
    }
}

impl Effect {
    fn refused(problem: ProblemDocument) -> Self {
        let status = problem.status_code();
        let doubt = if status.is_server_error() {
            "; it may have been done, or a part of it, so reload the page before you try again"
        } else {
            ""
        };
        Self::Refused { status: status.as_u16(), detail: problem.detail + doubt }
    }
}

fn respond(site: &Site, effect: Effect) -> Page {
    match effect {
        Effect::See(route) => Ok(site.redirect(&route)),
        Effect::Refused { status, detail } => {
            Err(ProblemDocument::new(StatusCode::from_u16(status).unwrap_or(StatusCode::CONFLICT), detail))
        }
        Effect::Receipt { title, notes, back } => {
            Ok(Document::new(&title, receipt(site, &title, html! {}, &notes, &back))
                .respond(site, HttpResponse::Ok()))
        }
    }
}

fn receipt(site: &Site, title: &str, when: Markup, notes: &[String], back: &str) -> Markup {
    html! { section.card.narrow {
        h1 { (title) }
        (when)
        @for note in notes { p { (note) } }
        div.buttons { a.button href=(site.url(back)) { "Continue" } }
    } }
}

pub async fn effect_page(view: View, ticket: Path<Ticket>) -> Page {
    let give_up = Uptime::now() + WAIT_FOR_AN_EFFECT;
    let spent = loop {
        let spent = view.ops().spent(*ticket).await?;
        if give_up.has_passed() || spent.as_ref().is_some_and(|spent| spent.effect.is_some()) {
            break spent
                .ok_or_else(|| ProblemDocument::not_found("no such action was begun in the last week"))?;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let (title, notes, back) = match spent.effect.and_then(|json| serde_json::from_str(&json).ok()) {
        Some(Effect::Receipt { title, notes, back }) => (title, notes, back),
        Some(other) => return respond(&view.site, other),
        None => {
            let doubt = "If its node has stopped meanwhile, only a part was done, and it will not go on.";
            ("Under way".to_owned(), vec![doubt.to_owned()], "/jobs".to_owned())
        }
    };
    let when = html! { p.faint { "Begun " (view.moment(spent.spent_at)) "." } };
    view.live(Section::Jobs, &title, receipt(&view.site, &title, when, &notes, &back))
}
