//! The cookie of a login to the dashboard.
//!
//! It is an expiry and a random number, signed with the token. So it works on every node, does not reveal the token,
//! and ends when that changes. Logging out spends its [`Ticket`].

use super::state::base_path;
use crate::domain::access::{AccessToken, LOGIN_LASTS};
use crate::domain::ids::{Ticket, random_id};
use crate::domain::secret::Secret;
use actix_web::HttpRequest;
use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;

const COOKIE: &str = "cronce_session";

/// A `Set-Cookie` header that begins a login with the token, or with none removes the cookie.
pub fn cookie(request: &HttpRequest, token: Option<&Secret>) -> String {
    let age = token.map_or(0, |_| LOGIN_LASTS.as_secs() as i64);
    let value = token.map(|token| {
        let terms = format!("{}.{}", Timestamp::now().as_second() + age, random_id());
        format!("{terms}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(&key(token), terms.as_bytes())))
    });
    let path = Some(base_path(request)).filter(|path| !path.is_empty()).unwrap_or("/");
    let secure = if request.connection_info().scheme() == "https" { "; Secure" } else { "" };
    format!(
        "{COOKIE}={}; Path={path}; Max-Age={age}; HttpOnly; SameSite=Lax{secure}",
        value.unwrap_or_default()
    )
}

/// A browser sends several cookies of one name if a host has dashboards under several paths.
pub fn find<'a>(request: &HttpRequest, tokens: &'a [AccessToken]) -> Option<(&'a AccessToken, Ticket)> {
    let headers = request.headers().get_all("cookie").filter_map(|value| value.to_str().ok());
    let mut cookies = headers.flat_map(|header| header.split(';'));
    cookies.find_map(|cookie| verify(cookie.trim().strip_prefix(COOKIE)?.strip_prefix('=')?, tokens))
}

/// The cookies of older nodes have no random number.
fn verify<'a>(value: &str, tokens: &'a [AccessToken]) -> Option<(&'a AccessToken, Ticket)> {
    let (terms, signature) = value.rsplit_once('.')?;
    let (expiry, signature) =
        (terms.split('.').next()?.parse::<i64>().ok()?, URL_SAFE_NO_PAD.decode(signature).ok()?);
    let token = tokens
        .iter()
        .find(|token| hmac::verify(&key(&token.secret), terms.as_bytes(), &signature).is_ok())?;
    (expiry > Timestamp::now().as_second()).then(|| (token, Ticket::of(&format!("login {signature:?}"))))
}

fn key(token: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.expose().as_bytes())
}
