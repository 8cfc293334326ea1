//! The route that shows a flow.

use super::{access::Caller, api::Answer, fields::given, problem::ProblemDocument};
use crate::domain::{flow::report::FlowReport, ids::FlowId};
use crate::ops::{DEFAULT_STEPS_SHOWN, MOST_STEPS_SHOWN};
use actix_web::web::{self, Json, Path, Query, resource};
use serde::Deserialize;
use utoipa::IntoParams;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/v1/flows/{id}").get(show_flow));
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FlowQuery {
    /// How many steps to list. The counts always cover all of them.
    #[param(value_type = i64, minimum = 0, maximum = 1000, default = 100)]
    limit: String,
}

/// Show a flow's counts, its progress and its first steps
#[utoipa::path(get, path = "/v1/flows/{id}", params(("id" = i64, Path), FlowQuery), responses((status = 200, description = "The flow", body = FlowReport)))]
pub async fn show_flow(caller: Caller, id: Path<FlowId>, query: Query<FlowQuery>) -> Answer<FlowReport> {
    let limit = given(query.limit.trim()).map_or(Some(DEFAULT_STEPS_SHOWN), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| *limit <= MOST_STEPS_SHOWN).ok_or_else(|| {
        ProblemDocument::bad_request(
            "`limit` is from 0 to the limit of 1,000; /v1/jobs?flow=ID pages through all steps",
        )
    })?;
    Ok(Json(caller.ops.flow(*id, limit).await?))
}
