//! Bounds the number of clients. One too many is answered at once, rather than left to wait for a free place.

use super::{problem::ProblemDocument, state::route};
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{Extensions, ServiceRequest, ServiceResponse};
use actix_web::{Error, http::ConnectionType, middleware::Next};
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection's right to stay open. It is given back when the connection closes.
struct Place {
    _permit: OwnedSemaphorePermit,
}

pub fn give_place(places: &Arc<Semaphore>, connection: &mut Extensions) {
    if let Ok(_permit) = places.clone().try_acquire_owned() {
        connection.insert(Place { _permit });
    }
}

/// A client with no place gets one answer: a refusal, unless it asks for the node's health.
pub async fn turn_away_extra(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    let has_place = request.conn_data::<Place>().is_some();
    let mut response = match has_place || matches!(route(request.request()), Some("/healthz" | "/readyz")) {
        true => next.call(request).await?.map_into_boxed_body(),
        false => {
            request.error_response(ProblemDocument::unavailable("the node has too many open connections"))
        }
    };
    if !has_place {
        response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
    }
    Ok(response)
}
