//! Errors as RFC 9457 problem documents.

use super::state::base_path;
use crate::domain::job::{new_job::InvalidJob, payload::PayloadError};
use crate::ops::OpsError;
use crate::store::StoreError;
use actix_web::http::StatusCode;
use actix_web::http::header::{ALLOW, HeaderValue};
use actix_web::middleware::ErrorHandlerResponse;
use actix_web::{HttpRequest, HttpResponse, ResponseError, dev::ServiceResponse, error::QueryPayloadError};
use serde::Serialize;
use std::fmt::Display;

#[derive(Debug, thiserror::Error, Serialize, utoipa::ToSchema)]
#[error("{detail}")]
pub struct ProblemDocument {
    #[serde(rename = "type")]
    kind: &'static str,
    pub title: &'static str,
    status: u16,
    pub detail: String,
    /// Set if the address is no route, which the dashboard explains without pointing at the API.
    #[serde(skip)]
    pub is_no_route: bool,
}

impl ProblemDocument {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            kind: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.to_string(),
            is_no_route: false,
        }
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// serde calls the parameters of a query fields, so its message is reworded.
    pub fn bad_query(error: &QueryPayloadError) -> Self {
        let cause =
            error.to_string().replace("Query deserialize error: ", "").replace(" field", " parameter");
        Self::bad_request(format!("the query is not valid: {cause}"))
    }

    pub fn too_large(detail: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn no_route(request: &HttpRequest) -> Self {
        let detail = format!("there is no such route; {}/openapi.json lists them", base_path(request));
        Self { is_no_route: true, ..Self::not_found(detail) }
    }
}

impl From<OpsError> for ProblemDocument {
    fn from(error: OpsError) -> Self {
        let status = match error {
            OpsError::Invalid(_) => StatusCode::BAD_REQUEST,
            OpsError::NotFound(_) => StatusCode::NOT_FOUND,
            OpsError::Refused(_) => StatusCode::CONFLICT,
            OpsError::Store(StoreError::WouldStarveLeases(_)) => StatusCode::PAYLOAD_TOO_LARGE,
            OpsError::Forbidden(_) => StatusCode::FORBIDDEN,
            OpsError::Store(_) | OpsError::Redis(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<InvalidJob> for ProblemDocument {
    fn from(invalid: InvalidJob) -> Self {
        match invalid {
            InvalidJob::Payload(PayloadError::TooLarge) => Self::too_large(invalid),
            _ => Self::bad_request(invalid),
        }
    }
}

impl ResponseError for ProblemDocument {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.status_code() {
            StatusCode::UNAUTHORIZED => response.insert_header(("www-authenticate", "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => response.insert_header(("retry-after", "1")),
            _ => &mut response,
        };
        response.content_type("application/problem+json").json(self)
    }
}

/// Puts a problem document in the router's empty 405, which has the `Allow` header.
pub fn explain_wrong_method<B>(refusal: ServiceResponse<B>) -> actix_web::Result<ErrorHandlerResponse<B>> {
    let allowed = refusal.headers().get(ALLOW).cloned().unwrap_or(HeaderValue::from_static(""));
    let detail = format!("this route takes only {}", allowed.to_str().unwrap_or_default());
    let mut explained = refusal.error_response(ProblemDocument::new(StatusCode::METHOD_NOT_ALLOWED, detail));
    explained.headers_mut().insert(ALLOW, allowed);
    Ok(ErrorHandlerResponse::Response(explained.map_into_right_body()))
}
