//! Sends requests, directly or through a proxy, and keeps their connections for as long as reuse is safe.
//!
//! This is built on hyper's own client, because reqwest costs a busy node about an eighth of its jobs a second.

use crate::domain::job::action::{Proxy, UrlAction};
use crate::domain::uptime::Uptime;
use bytes::Bytes;
use http::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use std::collections::{HashMap, hash_map::Entry};
use std::{cell::RefCell, error::Error, io, sync::Arc, time::Duration};
use tokio::sync::OnceCell;
use tower_service::Service;

/// A request that crosses the server's closing of an idle connection fails, and cannot be sent again, since it may
/// have arrived. Servers wait a second or more (gunicorn two), so this leaves half a second for the round trip.
const IDLE_LIMIT: Duration = Duration::from_millis(500);

/// A host name is looked up only for a new connection, so a busy job would otherwise never follow it elsewhere.
const MAX_AGE: Duration = Duration::from_secs(15);

pub type Request = http::Request<Full<Bytes>>;
type Response = http::Response<hyper::body::Incoming>;
pub type AnyError = Box<dyn Error + Send + Sync>;
/// Uses TLS if the address begins with `https`.
type Connector = HttpsConnector<HttpConnector>;

#[derive(Default)]
pub struct Connections {
    /// Each pool has the time at which it was begun.
    pools: RefCell<HashMap<Route, (Uptime, Pool)>>,
    /// Read at its first use, because the root certificates cost memory.
    system_trust: OnceCell<Arc<ClientConfig>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Route {
    proxy: Option<Proxy>,
    uses_tls: bool,
}

enum Pool {
    Direct(Client<Connector, Full<Bytes>>),
    Tunnelled(Client<HttpsConnector<Tunnel<Connector>>, Full<Bytes>>),
}

/// A failure before any of the request was sent.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect")]
pub struct NotConnected(#[source] AnyError);

impl Connections {
    /// Returns once the head of the reply has come.
    pub async fn send(&self, action: &UrlAction, request: Request) -> Result<Response, AnyError> {
        let has_https_proxy = action.proxy.as_ref().is_some_and(|it| it.uri.scheme_str() == Some("https"));
        let trust =
            if action.is_https() || has_https_proxy { Some(self.system_trust().await?) } else { None };
        if let Some(proxy) = action.proxy.as_ref().filter(|_| !action.is_https()) {
            return Box::pin(forward(proxy, connector(trust)?, request)).await;
        }
        let sending = {
            let mut pools = self.pools.borrow_mut();
            // Requests that are under way keep their connections, which close afterwards.
            pools.retain(|_, (begun, _)| begun.elapsed() < MAX_AGE);
            let pool = match pools.entry(Route { proxy: action.proxy.clone(), uses_tls: trust.is_some() }) {
                Entry::Occupied(kept) => kept.into_mut(),
                Entry::Vacant(none) => none.insert((Uptime::now(), Pool::new(action.proxy.as_ref(), trust)?)),
            };
            match &pool.1 {
                Pool::Direct(client) => client.request(request),
                Pool::Tunnelled(client) => client.request(request),
            }
        };
        sending.await.map_err(|error| {
            if error.is_connect() { NotConnected(error.into()).into() } else { error.into() }
        })
    }

    /// The root certificates are read from files, so that happens on another thread.
    async fn system_trust(&self) -> io::Result<&Arc<ClientConfig>> {
        let read = || Ok(Arc::new(tls_builder()?.with_native_roots()?.with_no_client_auth()));
        self.system_trust.get_or_try_init(async || tokio::task::spawn_blocking(read).await?).await
    }
}

impl Pool {
    fn new(proxy: Option<&Proxy>, trust: Option<&Arc<ClientConfig>>) -> io::Result<Self> {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT);
        let Some((proxy, trust)) = proxy.zip(trust) else {
            return Ok(Self::Direct(builder.build(connector(trust)?)));
        };
        let mut tunnel = Tunnel::new(proxy.uri.clone(), connector(Some(trust))?);
        if let Some(authorization) = &proxy.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Ok(Self::Tunnelled(builder.build((tunnel, trust.clone()).into())))
    }
}

/// Hands an `http://` request to a proxy, on a connection of its own: tinyproxy closes it after each reply, and
/// does not say that it will.
async fn forward(
    proxy: &Proxy,
    mut connector: Connector,
    mut request: Request,
) -> Result<Response, AnyError> {
    let host = HeaderValue::from_str(request.uri().authority().map_or("", |authority| authority.as_str()))?;
    request.headers_mut().entry(HOST).or_insert(host);
    request.headers_mut().extend(proxy.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
    let stream = connector.call(proxy.uri.clone()).await.map_err(NotConnected)?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

/// Without `trust`, it is only good for `http://`.
fn connector(trust: Option<&Arc<ClientConfig>>) -> io::Result<Connector> {
    let trust = match trust {
        Some(trust) => trust.clone(),
        None => Arc::new(tls_builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth()),
    };
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.enforce_http(false);
    Ok((tcp, trust).into())
}

fn tls_builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)
}
