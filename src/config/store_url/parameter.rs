//! One `name=value` of a URL's query.

use crate::domain::words::{printable, shortened};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// These three lists hold parts of names.
const ABOUT_SECURITY: [&str; 12] = [
    "ssl",
    "tls",
    "cert",
    "crypt",
    "secure",
    "gssenc",
    "channelbinding",
    "keystore",
    "truststore",
    "requirepeer",
    "requireauth",
    "rejectunauthorized",
];
const ABOUT_PASSWORDS: [&str; 2] = ["pass", "auth"];
/// The values of these may hold any character.
const FREE_TEXT: [&str; 11] =
    ["user", "pass", "auth", "name", "option", "host", "sock", "cert", "key", "sslca", "prefix"];

pub struct Parameter {
    pub name: String,
    pub value: String,
}

impl Parameter {
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.to_owned(), value: value.to_owned() }
    }

    /// The name without what differs between `sslMode`, `ssl-mode` and `ssl_mode`.
    pub fn plain_name(&self) -> String {
        plain(&self.name)
    }

    pub fn plain_value(&self) -> String {
        self.value.trim().to_lowercase().replace('_', "-")
    }

    /// The value as it must be written before the `@` of a URL.
    pub fn value_for_login(&self) -> String {
        utf8_percent_encode(&self.value, NON_ALPHANUMERIC).to_string()
    }

    pub fn as_boolean(&self) -> Option<bool> {
        match &*self.plain_value() {
            "true" | "1" | "yes" | "on" => Some(true),
            "false" | "0" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// Whether this seems to be the end of a password with an unescaped character, as in `app:12?x=y@db/app` or
    /// `?password=a&b`. A warning would show it.
    pub fn is_rest_of_password(&self, previous: Option<&Self>) -> bool {
        let follows_password = previous.is_some_and(|previous| mentions(&previous.name, &ABOUT_PASSWORDS));
        self.name.contains('@')
            || (self.value.contains('@') && !mentions(&self.name, &FREE_TEXT))
            || (self.value.is_empty() && follows_password)
    }

    /// Whether a wrong separator hides something that matters in the value, as in `?pool=5;sslmode=require`.
    pub fn hides_another(&self) -> bool {
        let mut hidden = self.value.split(['?', ';']).skip(1).filter_map(|piece| piece.split_once('='));
        !mentions(&self.name, &ABOUT_PASSWORDS)
            && hidden.any(|(name, _)| is_about_security(name) || mentions(name, &ABOUT_PASSWORDS))
    }

    /// A sentence about this parameter.
    pub fn says(&self, rest: &str) -> String {
        format!("`{}` {rest}", printable(&shortened(&self.name, 80)))
    }

    pub fn has_no_effect(&self) -> String {
        self.says("has no effect on cronce; remove it")
    }
}

pub fn is_about_security(name: &str) -> bool {
    mentions(name, &ABOUT_SECURITY)
}

fn mentions(name: &str, words: &[&str]) -> bool {
    let name = plain(name);
    words.iter().any(|word| name.contains(word))
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}
