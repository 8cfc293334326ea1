//! The description of the API.

use super::problem::ProblemDocument;
use super::state::base_path;
use super::{access::AnyToken, api, changes, flows, monitoring, operating, schedules};
use actix_web::HttpRequest;
use actix_web::web::{self, Json, resource};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, Required, ResponseBuilder, Server, path::ParameterIn};

#[derive(OpenApi)]
#[openapi(
    info(title = "cronce"),
    paths(
        api::enqueue, api::list, api::show, changes::retry, changes::cancel, changes::retry_all, changes::cancel_all,
        flows::show_flow, api::list_types, api::show_type, operating::pause, operating::resume, operating::pause_all,
        operating::resume_all, operating::unlock, operating::audit, schedules::trigger, schedules::backfill,
        schedules::list_schedules, schedules::set_schedule, schedules::show_schedule, schedules::delete_schedule,
        schedules::pause_schedule, schedules::resume_schedule,
        api::status, monitoring::healthz, monitoring::readyz, monitoring::metrics,
    ),
    components(schemas(ProblemDocument)),
    security(("token" = [])),
)]
struct Api;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/openapi.json").get(served));
}

async fn served(_: AnyToken, request: HttpRequest) -> Json<utoipa::openapi::OpenApi> {
    let mut document = document();
    document.servers =
        Some(base_path(&request)).filter(|path| !path.is_empty()).map(|path| vec![Server::new(path)]);
    Json(document)
}

pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = Api::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    let content = Content::new(Some(Ref::from_schema_name("ProblemDocument")));
    let problem = ResponseBuilder::new()
        .description("Refused or failed")
        .content("application/problem+json", content)
        .build();
    let operations = document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [&mut item.get, &mut item.post, &mut item.put, &mut item.delete];
        methods.into_iter().flatten().map(move |operation| (path, operation))
    });
    for (path, operation) in operations {
        // Generated clients name their modules after the tag. utoipa would take it from the Rust
        // module, so that moving a handler would break them.
        let tag = if path.starts_with("/v1/") { "api" } else { "monitoring" };
        operation.tags = Some(vec![tag.to_owned()]);
        operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        // utoipa would describe an optional body as nullable, which generated clients cannot leave out.
        if let Some(body) = operation.request_body.as_mut().filter(|_| path.ends_with("/pause")) {
            body.required = Some(Required::False);
        }
        for parameter in operation.parameters.iter_mut().flatten() {
            if parameter.parameter_in == ParameterIn::Query {
                // utoipa has no field for this.
                parameter
                    .extensions
                    .get_or_insert_default()
                    .insert("allowEmptyValue".to_owned(), true.into());
            }
        }
    }
    document
}
