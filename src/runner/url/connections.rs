//! Keeps the connections of `url` jobs for reuse, for as long as that is safe.

use crate::domain::{job::job_type::UrlAction, uptime::Uptime};
use hyper_rustls::ConfigBuilderExt;
use reqwest::{Client, Proxy, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use std::{cell::RefCell, collections::HashMap, error::Error, io, sync::Arc, time::Duration};
use tokio::sync::OnceCell;

/// A request that crosses the server's closing of an idle connection fails, and cannot be sent again, since it may
/// have arrived. Servers close after one second at the soonest (gunicorn after two), which leaves time for the way.
const IDLE_LIMIT: Duration = Duration::from_millis(500);

/// A host name is looked up only for a new connection, so a busy job would otherwise never follow it elsewhere.
const MAX_AGE: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Route {
    proxy: Option<Url>,
    is_https: bool,
}

#[derive(Default)]
pub struct Connections {
    /// Each client has a pool of connections, and the time at which that was begun.
    clients: RefCell<HashMap<Route, (Uptime, Client)>>,
    /// Read at its first use, because the root certificates cost memory.
    system_trust: OnceCell<ClientConfig>,
}

impl Connections {
    pub async fn client_for(&self, action: &UrlAction) -> Result<Client, Box<dyn Error>> {
        let route = Route { proxy: action.proxy.clone(), is_https: action.url.scheme() == "https" };
        let uses_tls = route.is_https || route.proxy.as_ref().is_some_and(|proxy| proxy.scheme() == "https");
        let trust = if uses_tls { Some(self.system_trust().await?) } else { None };
        let mut clients = self.clients.borrow_mut();
        // Requests that are under way keep their connections, which close afterwards.
        clients.retain(|_, (begun, _)| begun.elapsed() < MAX_AGE);
        if let Some((_, client)) = clients.get(&route) {
            return Ok(client.clone());
        }
        let client = new_client(&route, trust)?;
        clients.insert(route, (Uptime::now(), client.clone()));
        Ok(client)
    }

    /// The root certificates are read from files, so that happens on another thread.
    async fn system_trust(&self) -> io::Result<&ClientConfig> {
        let read = || Ok(tls_builder().map_err(io::Error::other)?.with_native_roots()?.with_no_client_auth());
        self.system_trust.get_or_try_init(async || tokio::task::spawn_blocking(read).await?).await
    }
}

fn new_client(route: &Route, trust: Option<&ClientConfig>) -> Result<Client, Box<dyn Error>> {
    let trust = match trust {
        Some(trust) => trust.clone(),
        None => tls_builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
    };
    let builder = Client::builder()
        .tls_backend_preconfigured(trust)
        .redirect(redirect::Policy::none())
        .pool_idle_timeout(IDLE_LIMIT)
        // Only the job's own `timeout` may end a request to a server that is slow to read or answer.
        .tcp_keepalive(None)
        .tcp_user_timeout(None);
    let builder = match &route.proxy {
        Some(proxy) if route.is_https => builder.proxy(Proxy::all(proxy.clone())?),
        // Outside a tunnel, tinyproxy closes the connection after each reply, and does not say that it will.
        Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?).pool_max_idle_per_host(0),
        None => builder.no_proxy(),
    };
    Ok(builder.build()?)
}

fn tls_builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>, rustls::Error> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()
}
