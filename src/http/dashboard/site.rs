//! The dashboard's addresses. Code deals in routes such as `/jobs/7`, and the base path is added last.

use crate::http::state::{base_path, route};
use actix_web::{HttpRequest, HttpResponse};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::fmt::Display;
use url::form_urlencoded::{Serializer, parse};

const ESCAPED_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Site {
    base_path: String,
    route: String,
    query: String,
}

impl Site {
    pub fn of(request: &HttpRequest) -> Self {
        Self {
            base_path: base_path(request).to_owned(),
            route: route(request).filter(|route| !route.is_empty()).unwrap_or("/").to_owned(),
            query: request.query_string().to_owned(),
        }
    }

    pub fn url(&self, route: impl Display) -> String {
        format!("{}{route}", self.base_path)
    }

    pub fn link(&self, route: &str, pairs: &[(&str, &str)]) -> String {
        self.url(with_query(route, pairs))
    }

    pub fn redirect(&self, route: &str) -> HttpResponse {
        HttpResponse::SeeOther().insert_header(("location", self.url(route))).finish()
    }

    /// Without its query.
    pub fn route(&self) -> &str {
        &self.route
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        parse(self.query.as_bytes()).find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
    }

    /// The route and query that were asked for.
    pub fn here(&self) -> String {
        if self.query.is_empty() { self.route.clone() } else { format!("{}?{}", self.route, self.query) }
    }

    /// A link to this page with one parameter changed. An empty value removes it.
    pub fn here_with(&self, name: &str, value: impl Display) -> String {
        let (given, value): (Vec<_>, _) = (parse(self.query.as_bytes()).collect(), value.to_string());
        let others =
            given.iter().map(|(name, value)| (&**name, &**value)).filter(|(other, _)| *other != name);
        self.link(&self.route, &Vec::from_iter(others.chain([(name, &*value)])))
    }
}

/// `route` with a query of those pairs that have a value.
pub fn with_query(route: &str, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    let query = Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { route.to_owned() } else { format!("{route}?{query}") }
}

/// An inserted row may give its type any name. One that cannot be a segment of a path leads to its row in the list.
pub fn type_route(name: &str) -> String {
    if matches!(name, "" | "." | "..") {
        return with_query("/types", &[("q", name)]);
    }
    format!("/types/{}", utf8_percent_encode(name, ESCAPED_IN_A_SEGMENT))
}

/// A route that a form has sent, unless a browser would take it for another site's address.
pub fn own_route(text: &str) -> Option<&str> {
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    (is_plain && text.starts_with('/') && !text.starts_with("//")).then_some(text)
}
