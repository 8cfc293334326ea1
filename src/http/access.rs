//! Who may do what. A handler is guarded by taking a [`Caller`], or one of the guards beside it.

use super::{problem::ProblemDocument, state::Data};
use crate::domain::access::{AccessToken, Right, Scope};
use crate::domain::secret::Secret;
use crate::ops::{Operator, Ops};
use actix_web::http::{Method, StatusCode};
use actix_web::{FromRequest, HttpRequest, dev::Payload};
use aws_lc_rs::{constant_time, digest, hmac};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use std::future::{Ready, ready};
use std::net::IpAddr;

const COOKIE: &str = "cronce_session";
const SESSION_SECONDS: i64 = 7 * 86_400;
/// In the audit trail, where the node has no tokens.
const NAMELESS: &str = "a local HTTP client";

/// Someone who may do what the request's method asks: read for GET, operate for any other.
pub struct Caller {
    /// It keeps to the types of the caller's token.
    pub ops: Ops,
    pub may_act: bool,
    pub may_enqueue: bool,
    pub has_session: bool,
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
            type Future = Ready<Result<Self, ProblemDocument>>;

            fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
                let needed: &[Right] = if request.method() == Method::GET { $to_get } else { $to_act };
                ready(identify(request, needed).map($wrap))
            }
        }
    };
}

guard!(Caller, |caller| caller, get: &[Right::Read], other: &[Right::Operate]);
guard!(Producer, Producer, get: &[Right::Enqueue], other: &[Right::Enqueue]);
guard!(ScheduleKeeper, ScheduleKeeper, get: &[Right::Read, Right::Schedule], other: &[Right::Schedule]);
guard!(AnyToken, |_| AnyToken, get: Right::ALL, other: Right::ALL);

fn identify(request: &HttpRequest, needs_one_of: &[Right]) -> Result<Caller, ProblemDocument> {
    let ops = request.app_data::<Data>().ok_or_else(ProblemDocument::no_route)?.ops();
    let config = ops.config.clone();
    let tokens = &config.http.tokens;
    if tokens.is_empty() {
        check_host(request)?;
        check_origin(request)?;
        let ops = ops.for_operator(Operator { name: NAMELESS.into(), scope: Scope::All });
        return Ok(Caller { ops, may_act: true, may_enqueue: true, has_session: false });
    }
    let bearer = header(request, "authorization").and_then(|value| value.split_once(' '));
    let bearer =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let token = match bearer {
        Some(given) => matching_token(tokens, given),
        None => check_origin(request).map(|()| session_token(request, tokens))?,
    };
    let AccessToken { name, can, scope, .. } = token.ok_or_else(|| {
        ProblemDocument::new(StatusCode::UNAUTHORIZED, "send a valid token, as `Authorization: Bearer TOKEN`")
    })?;
    if !needs_one_of.iter().any(|right| can.contains(right)) {
        return Err(lacking(can, needs_one_of));
    }
    Ok(Caller {
        ops: ops.for_operator(Operator { name: name.as_str().into(), scope: scope.clone() }),
        may_act: can.contains(&Right::Operate),
        may_enqueue: can.contains(&Right::Enqueue),
        has_session: bearer.is_none(),
    })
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
    let is_ours = match (header(request, "sec-fetch-site"), header(request, "origin")) {
        (Some(site), _) => is_link || matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == header(request, "host"),
        (None, None) => true,
    };
    if is_ours { Ok(()) } else { Err(forbidden("requests from another site's pages are refused")) }
}

/// Digests are compared, so that not even a token's length shows in the timing.
pub fn matching_token<'a>(tokens: &'a [AccessToken], given: &str) -> Option<&'a AccessToken> {
    let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
    tokens.iter().find(|token| {
        constant_time::verify_slices_are_equal(hash(token.secret.expose()).as_ref(), hash(given).as_ref())
            .is_ok()
    })
}

fn session_key(token: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes())
}

/// An expiry signed with the token: it works on every node, does not reveal the token, and ends when that changes.
pub fn session_cookie(token: Option<&Secret>, is_https: bool) -> String {
    let expiry = (jiff::Timestamp::now().as_second() + SESSION_SECONDS).to_string();
    let value = token.map(|token| {
        format!("{expiry}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&session_key(token), expiry.as_bytes())))
    });
    let (age, secure) =
        (if token.is_some() { SESSION_SECONDS } else { 0 }, if is_https { "; Secure" } else { "" });
    format!("{COOKIE}={}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}", value.unwrap_or_default())
}

fn session_token<'a>(request: &HttpRequest, tokens: &'a [AccessToken]) -> Option<&'a AccessToken> {
    let mut cookies = request
        .headers()
        .get_all("cookie")
        .filter_map(|value| value.to_str().ok())
        .flat_map(|it| it.split(';'));
    let (expiry, signature) =
        cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='))?.split_once('.')?;
    let (signature, is_current) = (
        URL_SAFE_NO_PAD.decode(signature).ok()?,
        expiry.parse::<i64>().ok()? > jiff::Timestamp::now().as_second(),
    );
    tokens.iter().find(|token| {
        is_current && hmac::verify(&session_key(&token.secret), expiry.as_bytes(), &signature).is_ok()
    })
}
