//! What every page is drawn with: who is looking, when, and at which address.

use super::Page;
use super::actions::FORMS;
use super::frame::{Document, Section};
use super::site::{Site, type_route};
use crate::domain::access::Right;
use crate::domain::ids::{JobId, random_id};
use crate::domain::time::{Time, brief};
use crate::http::{access::Caller, access::forbidden, problem::ProblemDocument};
use crate::ops::Ops;
use actix_web::{FromRequest, HttpRequest, HttpResponse, dev::Payload};
use futures_util::future::LocalBoxFuture;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use std::time::Duration;

/// A reading that is older than this says so.
const CURRENT_FOR: Duration = Duration::from_secs(5);

pub struct View {
    pub caller: Caller,
    pub site: Site,
    /// By the database's clock, before the page read anything else.
    pub now: Time,
}

impl FromRequest for View {
    type Error = ProblemDocument;
    type Future = LocalBoxFuture<'static, Result<Self, ProblemDocument>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (caller, site) = (Caller::from_request(request, payload), Site::of(request));
        Box::pin(async move {
            let caller = caller.await?;
            Ok(Self { now: caller.ops.now().await?, caller, site })
        })
    }
}

/// Whole pages.
impl View {
    /// One that refreshes by itself.
    pub fn live(&self, section: Section, title: &str, content: Markup) -> Page {
        self.page(section, title, true, content)
    }

    fn page(&self, section: Section, title: &str, is_live: bool, content: Markup) -> Page {
        let can_change = [Right::Operate, Right::Enqueue, Right::Schedule].into_iter().any(|it| self.can(it));
        let account = html! {
            @if !can_change { span.badge { "read only" } }
            @if self.caller.login.is_some() {
                form method="post" action=(self.site.url("/logout")) { button.quiet { "Log out" } }
            }
        };
        let content = html! { (content) p.as-of { "As of " (self.local(self.now)) } };
        let search = self.site.parameter("q").filter(|_| self.site.route() == "/search").unwrap_or_default();
        let document =
            Document { section: Some(section), is_live, account, search, ..Document::new(title, content) };
        Ok(document.respond(&self.site, HttpResponse::Ok()))
    }
}

/// Their small parts.
impl View {
    pub fn ops(&self) -> &Ops {
        &self.caller.ops
    }

    pub fn can(&self, right: Right) -> bool {
        self.caller.can(right)
    }

    /// For a page that asks before an action, which `verb` names.
    pub fn require_right_to(&self, verb: &str) -> Result<(), ProblemDocument> {
        let refusal = || forbidden(&format!("this token can read, but not {verb}"));
        self.can(Right::Operate).then_some(()).ok_or_else(refusal)
    }

    pub fn zone(&self) -> &TimeZone {
        &self.ops().config.timezone
    }

    pub fn local(&self, time: Time) -> String {
        time.local(self.zone())
    }

    /// `format` is that of `strftime`.
    pub fn clock(&self, time: Time, format: &str) -> String {
        time.timestamp().to_zoned_datetime(self.zone().clone()).strftime(format).to_string()
    }

    /// `5m ago`, with the exact time as a tooltip.
    pub fn moment(&self, time: Time) -> Markup {
        let is_now = time.since(self.now).max(self.now.since(time)).as_secs() == 0;
        html! { time datetime=(time) title=(self.local(time)) {
            @if is_now { "now" } @else { (time.relative_to(self.now)) }
        } }
    }

    /// Nothing, unless the reading that was made `at` that time is old.
    pub fn age(&self, at: Time) -> Markup {
        let age = self.now.since(at);
        html! { @if age > CURRENT_FOR {
            span.badge.pending title="With a long history, this is not read again each time." { "as of " (brief(age)) " ago" }
        } }
    }

    pub fn type_link(&self, name: &str) -> Markup {
        html! { a.name href=(self.site.url(type_route(name))) { (name) } }
    }

    pub fn job_link(&self, id: JobId) -> Markup {
        html! { a.id href=(self.site.url(format_args!("/jobs/{id}"))) { "#" (id) } }
    }

    /// A form that is acted on once, however often it is sent.
    pub fn form(&self, route: &str, fields: Markup) -> Markup {
        html! { form method="post" action={ (self.site.url(FORMS)) (route) } data-action {
            input type="hidden" name="ticket" value=(random_id());
            input type="hidden" name="back" value=(self.site.here());
            (fields)
        } }
    }

    /// The page that asks before an action. It holds still, so that what is confirmed is what was read.
    pub fn ask(&self, section: Section, question: Question) -> Page {
        let Question { title, route, button, back, fields } = question;
        let form = self.form(
            route,
            html! {
                h1 { (title) }
                (fields)
                div.buttons {
                    @if let Some(label) = button { button.primary { (label) } }
                    a.button href=(self.site.url(back)) { "Back" }
                }
            },
        );
        self.page(section, title, false, html! { div.card.narrow { (form) } })
    }
}

pub struct Question<'a> {
    pub title: &'a str,
    pub route: &'a str,
    /// `None` if there is nothing to confirm.
    pub button: Option<&'a str>,
    pub back: &'a str,
    /// What the action concerns, in words and as hidden fields.
    pub fields: Markup,
}
