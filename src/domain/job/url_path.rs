//! `path`: fields of the payload in the URL of a request. A value stays within its segment or its parameter.

use super::payload::Payload;
use super::template::{Piece, Template};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Servers take a request line of about this length by default.
const MOST_BYTES: usize = 8 << 10;
/// All but the characters that mean nothing in any part of a URL.
const IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The config's own text keeps its meaning, and loses only what no URL may hold.
const IN_LITERAL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

#[derive(Clone, Debug)]
pub struct UrlPath(pub Template);

impl UrlPath {
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with(['/', '?']) {
            return Err("it must begin with / or ?, as in \"/orders/{id}/sync\"".to_owned());
        } else if text.contains('#') {
            return Err("a request has no # part; write %23 for that character".to_owned());
        }
        Template::parse(text).map(Self)
    }

    /// `base` with this path after its own, and this query after its own.
    pub fn render(&self, base: &http::Uri, payload: &Payload) -> Result<http::Uri, String> {
        let (mut text, mut fields) = (String::new(), Vec::new());
        for piece in self.0.pieces("path", payload)? {
            match piece {
                Piece::Literal(literal) => text.extend(utf8_percent_encode(literal, IN_LITERAL)),
                Piece::Value { field, text: value } => {
                    fields.push((text.len(), field));
                    text.extend(utf8_percent_encode(&value, IN_VALUE));
                }
            }
            if text.len() > MOST_BYTES {
                return Err("path would be past the limit of 8 KiB".to_owned());
            }
        }
        let (path, query) = text.split_once('?').unwrap_or((&text, ""));
        for (position, field) in fields.into_iter().filter(|(position, _)| *position <= path.len()) {
            let start = path[..position].rfind('/').map_or(0, |slash| slash + 1);
            // Java's servers drop what follows a semicolon before they resolve a path.
            let segment = path[start..].split(['/', ';']).next().unwrap_or_default();
            let segment = percent_decode_str(segment).decode_utf8_lossy();
            if matches!(&*segment, "" | "." | "..") {
                return Err(format!(
                    "the payload's field `{field}` would make {segment:?} a segment of path"
                ));
            }
        }
        let base_path = if path.is_empty() { base.path() } else { base.path().trim_end_matches('/') };
        let query: Vec<&str> = base.query().into_iter().chain([query]).filter(|it| !it.is_empty()).collect();
        let whole =
            format!("{base_path}{path}{}{}", if query.is_empty() { "" } else { "?" }, query.join("&"));
        http::uri::Builder::from(base.clone())
            .path_and_query(whole)
            .build()
            .map_err(|error| format!("path would not make a valid URL: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(base: &str, path: &str, value: &str) -> Result<String, String> {
        let payload = Payload::parse(serde_json::json!({ "v": value }).to_string().as_bytes()).unwrap();
        UrlPath::parse(path)?.render(&base.parse().unwrap(), &payload).map(|uri| uri.to_string())
    }

    #[test]
    fn a_value_stays_in_its_segment_or_parameter() {
        for (base, path, value, expected) in [
            ("http://h", "/orders/{v}/sync", "7", "http://h/orders/7/sync"),
            ("http://h/api/", "/{v}/", "../a?b#c", "http://h/api/..%2Fa%3Fb%23c/"),
            ("http://h", "/{v}", "/evil.example@ö %2e", "http://h/%2Fevil.example%40%C3%B6%20%252e"),
            ("http://h/a?key=1", "/b c?q={v}", "x&y=+", "http://h/a/b%20c?key=1&q=x%26y%3D%2B"),
            ("http://h/a/", "?q={v}", "", "http://h/a/?q="),
            ("http://h", "/v{v}?to={v}", "..", "http://h/v..?to=.."),
        ] {
            assert_eq!(render(base, path, value).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_segment_that_would_vanish_or_climb_is_refused() {
        for (path, value) in [
            ("/a/{v}/b", ""),
            ("/a/{v}", "."),
            ("/{v}?q", ".."),
            ("/{v}?q", ""),
            ("/{v}{v}", "."),
            ("/%2e{v}", "."),
            ("/{v};x=1", ".."),
        ] {
            assert!(render("http://h", path, value).unwrap_err().contains("`v`"), "{path} {value}");
        }
        assert!(render("http://h", "/{v}", &"ö".repeat(2000)).unwrap_err().contains("8 KiB"));
        assert!(UrlPath::parse("{v}/a").is_err() && UrlPath::parse("/a#b").is_err());
    }
}
