//! The HTTP API and the dashboard. They run on a thread of their own, so that no request delays a tick or a renewal.

mod access;
mod api;
mod body;
mod changes;
mod clients;
mod dashboard;
mod fields;
mod flows;
mod monitoring;
mod openapi;
mod operating;
mod problem;
mod schedules;
mod session;
mod state;

pub use openapi::document as openapi_document;

use crate::config::Config;
use crate::domain::uptime::Uptime;
use crate::ops::OpsSource;
use crate::telemetry::Metrics;
use actix_web::dev::ServerHandle;
use actix_web::middleware::{DefaultHeaders, ErrorHandlers, from_fn};
use actix_web::{App, HttpRequest, HttpServer, http::StatusCode, web};
use problem::ProblemDocument;
use state::{Data, ServerState, base_path, route};
use std::net::{SocketAddr, TcpListener};
use std::{io, sync::Arc, time::Duration};
use tokio::sync::{Semaphore, watch};

/// A predecessor frees the port as soon as it is told to drain.
const BIND_PATIENCE: Duration = Duration::from_secs(3);
const CONTENT_POLICY: &str =
    "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'";

pub struct Server {
    handle: ServerHandle,
    address: SocketAddr,
}

impl Server {
    pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
        let give_up = Uptime::now() + BIND_PATIENCE;
        loop {
            match TcpListener::bind(address) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && !give_up.has_passed() => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                bound => {
                    let hint = "change `listen` in [http], or pass --listen";
                    return bound.map_err(|error| {
                        io::Error::other(format!("cannot listen on {address}: {error}; {hint}"))
                    });
                }
            }
        }
    }

    pub fn start(
        listener: TcpListener,
        most_clients: usize,
        source: OpsSource,
        config: watch::Receiver<Arc<Config>>,
        metrics: &Arc<Metrics>,
    ) -> io::Result<Self> {
        let (address, metrics) = (listener.local_addr()?, metrics.clone());
        let app = move || {
            let ops = source.open(config.borrow().clone());
            let base_path = ops.config.http.base_path.clone();
            let body_budget = Semaphore::new(body::BUDGET);
            let state = ServerState { ops, config: config.clone(), metrics: metrics.clone(), body_budget };
            let headers = DefaultHeaders::new()
                .add(("content-security-policy", CONTENT_POLICY))
                .add(("x-content-type-options", "nosniff"))
                .add(("cache-control", "no-store"));
            App::new()
                .app_data(Data::new(state))
                .app_data(
                    web::QueryConfig::default()
                        .error_handler(|error, _| ProblemDocument::bad_query(&error).into()),
                )
                .app_data(
                    web::FormConfig::default()
                        .error_handler(|error, _| ProblemDocument::bad_request(error).into()),
                )
                .app_data(
                    web::PathConfig::default()
                        .error_handler(|_, request| ProblemDocument::no_route(request).into()),
                )
                .wrap(
                    ErrorHandlers::new()
                        .handler(StatusCode::METHOD_NOT_ALLOWED, problem::explain_wrong_method),
                )
                .wrap(from_fn(clients::turn_away_extra))
                .wrap(from_fn(dashboard::show_errors_as_pages))
                .wrap(headers)
                .service(web::scope(&base_path).configure(routes))
                .default_service(web::to(no_route))
        };
        let places = Arc::new(Semaphore::new(most_clients));
        let server = HttpServer::new(app)
            .on_connect(move |_, connection| clients::give_place(&places, connection))
            .workers(1)
            .max_connections(2 * most_clients)
            .keep_alive(Duration::from_secs(30))
            .shutdown_timeout(5)
            .tcp_nodelay(true)
            .disable_signals()
            .listen(listener)?
            .run();
        let handle = server.handle();
        actix::spawn(server);
        Ok(Self { handle, address })
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Frees the port at once, and lets requests that are under way finish.
    pub async fn stop(self) {
        self.handle.stop(true).await;
    }
}

fn routes(app: &mut web::ServiceConfig) {
    // This comes first, or `/v1/jobs/{id}` would take `retry` and `cancel` for ids.
    app.configure(changes::routes)
        .configure(api::routes)
        .configure(flows::routes)
        .configure(operating::routes)
        .configure(schedules::routes)
        .configure(openapi::routes)
        .configure(monitoring::routes)
        .configure(dashboard::routes);
}

async fn no_route(request: HttpRequest) -> Result<String, ProblemDocument> {
    let base_path = base_path(&request);
    if route(&request).is_some() {
        return Err(ProblemDocument::no_route(&request));
    }
    let hint = "a proxy must pass that part on (in nginx, with no path in `proxy_pass`)";
    Err(ProblemDocument::not_found(format!(
        "this node serves everything under {base_path}/, by its http.base_path; {hint}"
    )))
}
