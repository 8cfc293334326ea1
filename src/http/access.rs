//! Who may do what. A handler is guarded by taking a [`Caller`], or one of the guards beside it.

use super::{problem::ProblemDocument, session, state::Data};
use crate::domain::access::{AccessToken, Right, Scope};
use crate::domain::ids::Ticket;
use crate::ops::{Operator, Ops};
use actix_web::http::{Method, StatusCode};
use actix_web::{FromRequest, HttpRequest, dev::Payload};
use aws_lc_rs::{constant_time, digest};
use futures_util::future::LocalBoxFuture;
use std::net::IpAddr;

/// In the audit trail, where the node has no tokens.
const NAMELESS: &str = "a local HTTP client";

/// Someone who may do what the request's method asks: read for GET, operate for any other.
pub struct Caller {
    /// It keeps to the types of the caller's token.
    pub ops: Ops,
    can: Vec<Right>,
    /// Set if the caller has logged in to the dashboard.
    pub login: Option<Ticket>,
}

impl Caller {
    pub fn can(&self, right: Right) -> bool {
        self.can.contains(&right)
    }
}

pub struct Producer(pub Caller);

/// Someone who may change the schedules that are made at run time, or for GET at least read them.
pub struct ScheduleKeeper(pub Caller);

pub struct AnyToken;

/// Makes `$guard` of a caller who has one of the rights that the request's method needs.
macro_rules! guard {
    ($guard:ty, $wrap:expr, get: $to_get:expr, other: $to_act:expr) => {
        impl FromRequest for $guard {
            type Error = ProblemDocument;
            type Future = LocalBoxFuture<'static, Result<Self, ProblemDocument>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                let needed: &[Right] = if request.method() == Method::GET { $to_get } else { $to_act };
                let request = request.clone();
                Box::pin(async move { identify(&request, needed).await.map($wrap) })
            }
        }
    };
}

guard!(Caller, |caller| caller, get: &[Right::Read], other: &[Right::Operate]);
guard!(Producer, Producer, get: &[Right::Enqueue], other: &[Right::Enqueue]);
guard!(ScheduleKeeper, ScheduleKeeper, get: &[Right::Read, Right::Schedule], other: &[Right::Schedule]);
guard!(AnyToken, |_| AnyToken, get: Right::ALL, other: Right::ALL);

async fn identify(request: &HttpRequest, needs_one_of: &[Right]) -> Result<Caller, ProblemDocument> {
    let ops = request.app_data::<Data>().ok_or_else(|| ProblemDocument::no_route(request))?.ops();
    let config = ops.config.clone();
    let tokens = &config.http.tokens;
    if tokens.is_empty() {
        check_host(request)?;
        check_origin(request)?;
        let ops = ops.for_operator(Operator { name: NAMELESS.into(), scope: Scope::All });
        return Ok(Caller { ops, can: Right::ALL.to_vec(), login: None });
    }
    let bearer = header(request, "authorization").and_then(|value| value.split_once(' '));
    let bearer =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let (token, login) = match bearer {
        Some(given) => (matching_token(tokens, given), None),
        None => check_origin(request).map(|()| session::find(request, tokens))?.unzip(),
    };
    let has_logged_out = match login {
        Some(ticket) => ops.spent(ticket).await?.is_some(),
        None => false,
    };
    let AccessToken { name, can, scope, .. } = token.filter(|_| !has_logged_out).ok_or_else(|| {
        ProblemDocument::new(StatusCode::UNAUTHORIZED, "send a valid token, as `Authorization: Bearer TOKEN`")
    })?;
    if !needs_one_of.iter().any(|right| can.contains(right)) {
        return Err(lacking(can, needs_one_of));
    }
    let ops = ops.for_operator(Operator { name: name.as_str().into(), scope: scope.clone() });
    Ok(Caller { ops, can: can.clone(), login })
}

fn lacking(can: &[Right], needs_one_of: &[Right]) -> ProblemDocument {
    let listed =
        |rights: &[Right], between| Vec::from_iter(rights.iter().map(|it| it.as_str())).join(between);
    forbidden(&format!("this token can {}, but not {}", listed(can, " and "), listed(needs_one_of, " or ")))
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

pub fn forbidden(detail: &str) -> ProblemDocument {
    ProblemDocument::new(StatusCode::FORBIDDEN, detail)
}

/// Another site can point its own name at 127.0.0.1, but cannot make the browser send ours.
fn check_host(request: &HttpRequest) -> Result<(), ProblemDocument> {
    let authority = header(request, "host").unwrap_or("localhost").parse::<http::uri::Authority>();
    let is_local = authority.is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    if is_local {
        Ok(())
    } else {
        Err(forbidden("with no token set, the Host must be localhost or a loopback address"))
    }
}

/// A link from another site may open a page. Nothing else from another site is answered.
pub fn check_origin(request: &HttpRequest) -> Result<(), ProblemDocument> {
    let is_link = request.method() == Method::GET && header(request, "sec-fetch-dest") == Some("document");
    let refusal = "requests from another site's pages are refused";
    match (header(request, "sec-fetch-site"), header(request, "origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => Ok(()),
        (Some(_), _) if is_link => Ok(()),
        (Some(_), _) => Err(forbidden(refusal)),
        // Over plain HTTP, browsers send only the origin. Another site's page cannot set `X-Forwarded-Host`.
        (None, Some(origin)) => {
            let (info, host) = (request.connection_info(), header(request, "host").unwrap_or_default());
            let is_ours =
                origin.split_once("://").is_some_and(|(_, from)| from == host || from == info.host());
            let hint = "if a proxy is in between, it must pass the Host header on (in nginx: `proxy_set_header Host $http_host;`)";
            is_ours.then_some(()).ok_or_else(|| {
                forbidden(&format!("{refusal}, and this one came from {origin} to the host {host}; {hint}"))
            })
        }
    }
}

/// Digests are compared, so that not even a token's length shows in the timing.
pub fn matching_token<'a>(tokens: &'a [AccessToken], given: &str) -> Option<&'a AccessToken> {
    let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
    tokens.iter().find(|token| {
        constant_time::verify_slices_are_equal(hash(token.secret.expose()).as_ref(), hash(given).as_ref())
            .is_ok()
    })
}
