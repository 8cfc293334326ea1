//! The frame of every page, the error and login pages, and the parts that pages share.

use crate::domain::job::state::State;
use crate::domain::time::Time;
use crate::http::{access::Caller, problem::ProblemDocument};
use crate::ops::OpsError;
use actix_web::http::StatusCode;
use actix_web::{HttpResponse, HttpResponseBuilder, ResponseError};
use jiff::tz::TimeZone;
use maud::{DOCTYPE, Markup, html};

const SECTIONS: [(&str, &str); 4] =
    [("Overview", "/"), ("Schedules", "/schedules"), ("Jobs", "/jobs"), ("Nodes", "/nodes")];

pub type Page = Result<HttpResponse, ErrorPage>;
/// Taken as a result, so that a refusal is shown as a page.
pub type Visitor = Result<Caller, ProblemDocument>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ErrorPage(#[from] ProblemDocument);

impl From<OpsError> for ErrorPage {
    fn from(error: OpsError) -> Self {
        Self(error.into())
    }
}

impl ResponseError for ErrorPage {
    fn error_response(&self) -> HttpResponse {
        let Self(problem) = self;
        if problem.status_code() == StatusCode::UNAUTHORIZED {
            return login(None);
        }
        let content = html! { section.card.narrow { h1 { (problem.title) } p { (sentence(&problem.detail)) } a href="/" { "Back to the overview" } } };
        document(
            HttpResponse::build(problem.status_code()),
            problem.title,
            html! {},
            html! { main { (content) } },
        )
    }
}

fn document(
    mut response: HttpResponseBuilder,
    title: &str,
    navigation: Markup,
    main: Markup,
) -> HttpResponse {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · cronce" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/dashboard.css";
                script defer src="/assets/dashboard.js" {}
            }
            body {
                header { div.bar { a.brand href="/" { img src="/assets/icon.svg" alt=""; "cronce" } (navigation) } }
                p #stale hidden role="status" { "This page cannot refresh, so it may be out of date." }
                (main)
            }
        }
    };
    response.content_type("text/html; charset=utf-8").body(page.into_string())
}

/// A page that refreshes by itself.
pub fn live(caller: &Caller, section: &str, title: &str, content: Markup) -> Page {
    framed(caller, section, title, html! { main data-live { (content) } })
}

pub fn framed(caller: &Caller, section: &str, title: &str, main: Markup) -> Page {
    let navigation = html! {
        nav { @for (name, path) in SECTIONS { a href=(path) aria-current=[(name == section).then_some("page")] { (name) } } }
        div.account {
            @if !caller.may_act { span.badge { "read only" } }
            @if caller.has_session { (button("/logout", "Log out")) }
        }
    };
    Ok(document(HttpResponse::Ok(), title, navigation, main))
}

pub fn login(error: Option<&str>) -> HttpResponse {
    let mut response = HttpResponse::Unauthorized();
    response.insert_header(("www-authenticate", "Bearer"));
    let main = html! {
        main { form.card.narrow method="post" action="/login" {
            h1 { "Log in" }
            label for="token" { "A token from this node's config" }
            input #token name="token" type="password" autocomplete="current-password" required autofocus;
            @if let Some(error) = error { p.failed role="alert" { (error) } }
            button.primary { "Log in" }
        } }
    };
    document(response, "Log in", html! {}, main)
}

pub fn button(action: &str, label: &str) -> Markup {
    html! { form method="post" action=(action) { button { (label) } } }
}

/// `path` with a query of those pairs that have a value.
pub fn link(path: &str, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn type_link(name: &str) -> Markup {
    html! { a.name href=(link("/jobs", &[("type", name)])) { (name) } }
}

pub fn state_badge(state: State) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

pub fn moment(time: Time, now: Time, zone: &TimeZone) -> Markup {
    let text = if time.since(now).max(now.since(time)).as_secs() == 0 {
        "now".to_owned()
    } else {
        time.relative_to(now)
    };
    html! { time datetime=(time) title=(time.local(zone)) { (text) } }
}

/// `1,234,567`.
pub fn number(count: i64) -> String {
    let digits = count.to_string().into_bytes();
    digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// Ends with a full stop, and begins with a capital.
pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
