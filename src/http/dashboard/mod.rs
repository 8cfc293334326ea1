//! The dashboard: pages rendered on the server, with their assets inside the binary. maud escapes every value.

mod actions;
mod job;
mod jobs;
mod layout;
mod nodes;
mod overview;
mod plot;
mod schedules;

use actix_web::HttpResponse;
use actix_web::web::{self, resource};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/dashboard.css", "text/css", include_str!("../assets/dashboard.css")),
    ("/assets/dashboard.js", "text/javascript", include_str!("../assets/dashboard.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource("/").get(overview::page))
        .service(resource("/schedules").get(schedules::page))
        .service(resource("/jobs").get(jobs::page))
        .service(resource("/jobs/all/{action}").get(jobs::confirmation).post(actions::change_all))
        .service(resource("/jobs/{id}").get(job::page))
        .service(resource("/jobs/{id}/{action}").post(actions::change_one))
        .service(resource("/types/{type}/{action}").post(actions::change_type))
        .service(resource("/nodes").get(nodes::page))
        .service(resource("/login").get(async || layout::login(None)).post(actions::log_in))
        .service(resource("/logout").post(actions::log_out));
    for (path, media_type, content) in ASSETS {
        app.service(
            resource(path)
                .get(move || async move { HttpResponse::Ok().content_type(media_type).body(content) }),
        );
    }
}
