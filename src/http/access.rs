//! Who may look and who may act. A handler that takes a [`Caller`] is guarded by it.

use super::{problem::ProblemDocument, state::Data};
use crate::config::HttpSettings;
use crate::domain::secret::Secret;
use crate::ops::Ops;
use actix_web::http::{Method, StatusCode};
use actix_web::{FromRequest, HttpRequest, dev::Payload};
use aws_lc_rs::{constant_time, digest, hmac};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use std::future::{Ready, ready};
use std::net::IpAddr;

const COOKIE: &str = "cronce_session";
const SESSION_SECONDS: i64 = 7 * 86_400;

/// Someone who may do what the request's method asks: look for GET, act for any other.
pub struct Caller {
    pub ops: Ops,
    pub may_act: bool,
    pub has_session: bool,
}

impl FromRequest for Caller {
    type Error = ProblemDocument;
    type Future = Ready<Result<Self, ProblemDocument>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(
            request
                .app_data::<Data>()
                .ok_or_else(ProblemDocument::no_route)
                .and_then(|state| identify(request, state)),
        )
    }
}

fn identify(request: &HttpRequest, state: &Data) -> Result<Caller, ProblemDocument> {
    let (settings, acts) = (&state.settings, request.method() != Method::GET);
    let bearer = header(request, "authorization").and_then(|value| value.split_once(' '));
    let bearer =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let token = match (&settings.token, bearer) {
        (None, _) => {
            check_host(request)?;
            check_origin(request)?;
            return Ok(Caller { ops: state.ops(), may_act: true, has_session: false });
        }
        (Some(_), Some(given)) => matching_token(settings, given),
        (Some(_), None) => {
            check_origin(request)?;
            session_token(request, settings)
        }
    };
    let unknown = || {
        ProblemDocument::new(StatusCode::UNAUTHORIZED, "send a valid token, as `Authorization: Bearer TOKEN`")
    };
    let may_act =
        settings.token.as_ref().is_some_and(|full| token.is_some_and(|token| std::ptr::eq(token, full)));
    match token.ok_or_else(unknown)? {
        _ if acts && !may_act => Err(forbidden("this token may look, but not act")),
        _ => Ok(Caller { ops: state.ops(), may_act, has_session: bearer.is_none() }),
    }
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn forbidden(detail: &str) -> ProblemDocument {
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

fn tokens(settings: &HttpSettings) -> impl Iterator<Item = &Secret> {
    settings.token.iter().chain(&settings.read_token)
}

/// Digests are compared, so that not even a token's length shows in the timing.
pub fn matching_token<'a>(settings: &'a HttpSettings, given: &str) -> Option<&'a Secret> {
    let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
    tokens(settings).find(|token| {
        constant_time::verify_slices_are_equal(hash(token.expose()).as_ref(), hash(given).as_ref()).is_ok()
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

fn session_token<'a>(request: &HttpRequest, settings: &'a HttpSettings) -> Option<&'a Secret> {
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
    tokens(settings)
        .find(|token| is_current && hmac::verify(&session_key(token), expiry.as_bytes(), &signature).is_ok())
}
