//! Logging in and out.

use super::site::{Site, own_route};
use super::{Page, frame::Document};
use crate::domain::access::{Right, Scope};
use crate::domain::secret::Secret;
use crate::http::state::Data;
use crate::http::{access, problem::ProblemDocument, session};
use actix_web::{HttpRequest, HttpResponse, http::header::SET_COOKIE, web::Form};
use maud::html;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
    /// The page that was asked for.
    #[serde(default)]
    next: String,
}

pub async fn page(request: HttpRequest) -> HttpResponse {
    form(&Site::of(&request), "/", None)
}

pub fn form(site: &Site, next: &str, error: Option<&str>) -> HttpResponse {
    let mut response = HttpResponse::Unauthorized();
    response.insert_header(("www-authenticate", "Bearer"));
    let content = html! { div.card.narrow { form method="post" action=(site.url("/login")) {
        h1 { "Log in" }
        input type="hidden" name="next" value=(next);
        label {
            "A token from this node's config"
            input name="token" type="password" autocomplete="current-password" required autofocus;
        }
        @if let Some(error) = error { p.failed role="alert" { (error) } }
        button.primary { "Log in" }
    } } };
    Document { has_navigation: false, ..Document::new("Log in", content) }.respond(site, response)
}

pub async fn log_in(request: HttpRequest, state: Data, credentials: Form<Credentials>) -> Page {
    access::check_origin(&request)?;
    let next = own_route(&credentials.next).unwrap_or("/");
    let refuse = |error| Ok(form(&Site::of(&request), next, Some(error)));
    match access::matching_token(&state.ops().config.http.tokens, credentials.token.trim()) {
        Some(token) if token.can.contains(&Right::Read) && token.scope == Scope::All => {
            with_cookie(&request, next, Some(&token.secret))
        }
        Some(_) => refuse("The dashboard needs a token that can read all types."),
        None => refuse("That is not a token of this node."),
    }
}

pub async fn log_out(request: HttpRequest, state: Data) -> Page {
    access::check_origin(&request)?;
    let ops = state.ops();
    if let Some((_, ticket)) = session::find(&request, &ops.config.http.tokens) {
        let unended = |error| ProblemDocument::unavailable(format!("you are still logged in: {error}"));
        ops.spend(ticket).await.map_err(unended)?;
    }
    with_cookie(&request, "/", None)
}

fn with_cookie(request: &HttpRequest, next: &str, token: Option<&Secret>) -> Page {
    let (mut response, cookie) = (Site::of(request).redirect(next), session::cookie(request, token));
    response.headers_mut().insert(SET_COOKIE, cookie.try_into().map_err(ProblemDocument::bad_request)?);
    Ok(response)
}
