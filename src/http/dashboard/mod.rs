//! The dashboard: pages rendered on the server, with their assets inside the binary. maud escapes every value.
//!
//! [`pages`] only read, and [`actions`] are what their buttons do. Both work without a script. `refresh.js` keeps a
//! page current, and `forms.js` sends its forms without leaving it.

mod actions;
mod errors;
mod frame;
mod job_filter;
mod login;
mod pages;
mod parts;
mod site;
mod view;

pub use errors::show_errors_as_pages;

use super::problem::ProblemDocument;
use actix_web::HttpResponse;
use actix_web::web::{self, resource};

type Page = Result<HttpResponse, ProblemDocument>;

const ASSETS: [(&str, &str, &str); 5] = [
    ("/assets/dashboard.css", "text/css; charset=utf-8", include_str!("../assets/dashboard.css")),
    ("/assets/forms.js", "text/javascript", include_str!("../assets/forms.js")),
    ("/assets/refresh.js", "text/javascript", include_str!("../assets/refresh.js")),
    ("/assets/idiomorph.js", "text/javascript", include_str!("../assets/idiomorph/idiomorph.min.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(resource(["", "/"]).get(pages::overview::page))
        .service(resource("/problems").get(pages::problems::page))
        .service(resource("/search").get(pages::search::page))
        .service(resource("/jobs").get(pages::jobs::page))
        .service(resource("/jobs/{id}").get(pages::job::page))
        .service(resource("/flows/{id}").get(pages::flow::page))
        .service(resource("/types").get(pages::types::page))
        .service(resource("/types/{type}").get(pages::job_type::page))
        .service(resource("/schedules").get(pages::schedules::page))
        .service(resource("/schedules/runtime").get(pages::runtime_schedules::page))
        .service(resource("/timeline").get(pages::timeline::page))
        .service(resource("/nodes").get(pages::nodes::page))
        .service(resource("/audit").get(pages::audit::page))
        .service(resource("/actions/{ticket}").get(actions::once::effect_page))
        .service(resource("/login").get(login::page).post(login::log_in))
        .service(resource("/logout").post(login::log_out))
        .configure(actions::routes)
        .service(web::scope(actions::FORMS).configure(actions::routes));
    for (path, media_type, content) in ASSETS {
        app.service(
            resource(path)
                .get(move || async move { HttpResponse::Ok().content_type(media_type).body(content) }),
        );
    }
}
