//! What the dashboard's buttons do, and the pages that ask first.

mod bulk;
pub mod job;
mod locks;
pub mod once;
mod types;

use actix_web::web::{self, resource};

/// Forms are sent to the routes under this path. An older node has those at the root, where it would act on a form
/// without regard to its ticket or what was shown.
pub const FORMS: &str = "/once";

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/jobs/all/{action}").get(bulk::ask).post(bulk::change))
        .service(resource("/jobs/{id}/retry").get(job::ask_before_retry).post(job::retry))
        .service(resource("/jobs/{id}/cancel").post(job::cancel))
        .service(resource("/types/{type}/run").post(types::run))
        .service(resource("/types/{type}/enqueue").post(types::enqueue))
        .service(resource("/types/{type}/pause").post(types::pause))
        .service(resource("/types/{type}/resume").post(types::resume))
        .service(resource("/schedules/runtime/pause").post(types::pause_schedule))
        .service(resource("/unlock").get(locks::ask).post(locks::unlock));
}
