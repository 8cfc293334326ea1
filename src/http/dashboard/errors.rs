//! Turns the problem documents of the dashboard's routes into pages.

use super::{frame::Document, login, parts::text::sentence, site::Site};
use crate::http::{problem::ProblemDocument, state::route};
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{Method, StatusCode, header};
use actix_web::{Error, HttpRequest, HttpResponse, ResponseError, middleware::Next};
use maud::html;

pub async fn show_errors_as_pages(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    let answer = next.call(request).await?;
    let problem = answer.response().error().and_then(Error::as_error::<ProblemDocument>);
    let Some(problem) = problem.filter(|_| wants_a_page(answer.request())) else {
        return Ok(answer.map_into_boxed_body());
    };
    let page = error_page(answer.request(), problem);
    // The answer keeps its own status and other headers, such as `Allow`.
    Ok(answer.map_body(|head, _| {
        let (page, body) = page.into_parts();
        if let Some(media_type) = page.headers().get(header::CONTENT_TYPE) {
            head.headers_mut().insert(header::CONTENT_TYPE, media_type.clone());
        }
        body
    }))
}

/// An address that is no route at all may be a program's mistake or a person's.
fn wants_a_page(request: &HttpRequest) -> bool {
    let is_for_programs = route(request).is_some_and(|route| {
        route.starts_with("/v1/") || matches!(route, "/openapi.json" | "/metrics" | "/healthz" | "/readyz")
    });
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    !is_for_programs
        && (request.match_pattern().is_some() || accepted.is_some_and(|it| it.contains("text/html")))
}

fn error_page(request: &HttpRequest, problem: &ProblemDocument) -> HttpResponse {
    let (site, status, is_get) = (Site::of(request), problem.status_code(), request.method() == Method::GET);
    if status == StatusCode::UNAUTHORIZED {
        return login::form(&site, &if is_get { site.here() } else { "/".to_owned() }, None);
    }
    let cause = if problem.is_no_route { "there is no such page" } else { &problem.detail };
    let recovers =
        is_get && (status.is_server_error() || (status == StatusCode::NOT_FOUND && !problem.is_no_route));
    let content = html! { section.card.narrow {
        h1 { (problem.title) }
        p #cause { (sentence(cause)) }
        @if recovers && status.is_server_error() { p.faint { "This page tries again by itself." } }
        div.buttons { a.button href=(site.url("/")) { "Back to the overview" } }
    } };
    Document { is_live: recovers, ..Document::new(problem.title, content) }
        .respond(&site, HttpResponse::build(status))
}
