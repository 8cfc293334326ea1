//! Text with `{a.b}` fields of a payload, for keys, arguments and requests.

use super::payload::Payload;
use serde_json::Value;

pub const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Field(String),
}

/// A part of a template, filled in.
pub enum Piece<'a> {
    Literal(&'a str),
    Value { field: &'a str, text: String },
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(at);
            parts.push(Part::Text(before.to_owned()));
            if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
                parts.push(Part::Text(from_brace[..1].to_owned()));
                rest = &from_brace[2..];
                continue;
            }
            let field = from_brace.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let Some((path, after)) =
                field.filter(|(path, _)| !path.contains('{') && !path.trim().split('.').any(str::is_empty))
            else {
                return Err("a field is written {name} or {a.b}, and a literal brace {{ or }}".to_owned());
            };
            parts.push(Part::Field(path.trim().to_owned()));
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self { text: text.to_owned(), parts })
    }

    /// As the config spells it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it is exactly `{name?}`, so that a job without that field has no key.
    pub fn is_optional(&self) -> bool {
        self.optional_field().is_some()
    }

    /// Whether it looks meant to be optional, but is not. Its `?` is then part of a field's name.
    pub fn has_stray_question_mark(&self) -> bool {
        !self.is_optional()
            && self.parts.iter().any(|part| matches!(part, Part::Field(path) if path.ends_with('?')))
    }

    /// Whether a field follows a `$`, as in a shell or in JavaScript. That `$` stays in the text.
    pub fn has_dollar_before_field(&self) -> bool {
        self.parts
            .windows(2)
            .any(|pair| matches!(pair, [Part::Text(text), Part::Field(_)] if text.ends_with('$')))
    }

    pub fn is_constant(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    fn optional_field(&self) -> Option<&str> {
        match &*self.parts {
            [Part::Text(before), Part::Field(path), Part::Text(after)]
                if before.is_empty() && after.is_empty() =>
            {
                path.strip_suffix('?')
            }
            _ => None,
        }
    }

    /// Renders the key for config key `setting`. `7` and `"7"` give the same key.
    pub fn key(&self, setting: &str, payload: &Payload) -> Result<Option<String>, String> {
        match self.text_of(setting, payload)? {
            Some(key) if key.len() > MAX_KEY_BYTES => {
                Err(format!("{setting} would be {} bytes, past the limit of 1 KiB", key.len()))
            }
            key => Ok(key),
        }
    }

    /// Like [`Self::key`], of any length.
    pub fn text_of(&self, setting: &str, payload: &Payload) -> Result<Option<String>, String> {
        let scalar = |path: &str, json: &str| scalar_text(setting, path, json);
        let Some(path) = self.optional_field() else {
            return self.render(setting, payload, scalar).map(Some);
        };
        payload
            .field(path)
            .filter(|json| *json != "null")
            .map(|json| field_text(path, json, scalar))
            .transpose()
    }

    /// For a caller that treats the payload's values otherwise than the config's own text.
    pub fn pieces(&self, setting: &str, payload: &Payload) -> Result<Vec<Piece<'_>>, String> {
        self.fill_in(setting, payload, |path, json| scalar_text(setting, path, json))
    }

    fn render(
        &self,
        setting: &str,
        payload: &Payload,
        non_string: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<String, String> {
        let pieces = self.fill_in(setting, payload, non_string)?;
        let texts = pieces.iter().map(|piece| match piece {
            Piece::Literal(text) => *text,
            Piece::Value { text, .. } => text,
        });
        Ok(texts.collect())
    }

    fn fill_in<'a>(
        &'a self,
        setting: &str,
        payload: &Payload,
        non_string: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<Vec<Piece<'a>>, String> {
        let fill_part = |part: &'a Part| match part {
            Part::Text(text) => Ok(Piece::Literal(text)),
            Part::Field(path) => match payload.field(path) {
                Some(json) => Ok(Piece::Value { field: path, text: field_text(path, json, &non_string)? }),
                None if path.ends_with('?') => Err(format!(
                    "the payload has no field `{path}`, which {setting} needs; `?` makes a field optional only \
                     in a key, label or argument that has nothing else"
                )),
                None => Err(format!("the payload has no field `{path}`, which {setting} needs")),
            },
        };
        self.parts.iter().map(fill_part).collect()
    }
}

fn scalar_text(setting: &str, path: &str, json: &str) -> Result<String, String> {
    match json.as_bytes().first() {
        Some(b'n') => Err(format!("the payload's field `{path}` is null, but {setting} needs it")),
        Some(b'{' | b'[') => {
            Err(format!("the payload's field `{path}` must be a string or a number for {setting}"))
        }
        _ => Ok(json.to_owned()),
    }
}

fn field_text(
    path: &str,
    json: &str,
    non_string: impl Fn(&str, &str) -> Result<String, String>,
) -> Result<String, String> {
    if !json.starts_with('"') {
        return non_string(path, json);
    }
    serde_json::from_str(json)
        .map_err(|error| format!("the payload's field `{path}` is not valid text: {error}"))
}

/// JSON whose strings are templates.
#[derive(Clone, Debug)]
pub struct BodyTemplate(Value);

impl BodyTemplate {
    pub fn new(body: Value) -> Result<Self, String> {
        map_strings(&body, &|text| Template::parse(text).map(|_| String::new()))?;
        Ok(Self(body))
    }

    /// Null renders as nothing, so that an alert still goes out when a detail is absent.
    pub fn render(&self, payload: &Payload) -> Result<String, String> {
        let as_text = |_: &str, json: &str| Ok(if json == "null" { String::new() } else { json.to_owned() });
        map_strings(&self.0, &|text| Template::parse(text)?.render("body", payload, as_text))
            .map(|body| body.to_string())
    }
}

fn map_strings(value: &Value, map: &dyn Fn(&str) -> Result<String, String>) -> Result<Value, String> {
    match value {
        Value::String(text) => map(text).map(Value::String),
        Value::Array(items) => items.iter().map(|item| map_strings(item, map)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, item)| Ok((name.clone(), map_strings(item, map)?))).collect()
        }
        other => Ok(other.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn optional_key(template: &str, payload: &str) -> Result<Option<String>, String> {
        Template::parse(template)?.key("lock_key", &Payload::parse(payload.as_bytes()).unwrap())
    }

    fn key(template: &str, payload: &str) -> Result<String, String> {
        optional_key(template, payload).map(Option::unwrap)
    }

    #[test]
    fn an_optional_key_is_absent_if_its_field_is_missing_or_null() {
        for payload in ["null", "{}", "[1]", r#"{"a":null}"#, r#"{"a":{"id":null}}"#] {
            assert_eq!(optional_key("{a.id?}", payload), Ok(None), "{payload}");
        }
        assert_eq!(key("{a.id?}", r#"{"a":{"id":7}}"#), Ok("7".into()));
        assert!(key("{a?}", r#"{"a":[]}"#).unwrap_err().contains("`a` must be a string or a number"));
        assert!(key("x:{a?}", r#"{"a":7}"#).unwrap_err().contains("has nothing else"));
    }

    #[test]
    fn numbers_and_strings_give_the_same_key() {
        assert_eq!(key("a:{a.id}", r#"{"a":{"id":7}}"#), Ok("a:7".into()));
        assert_eq!(key("a:{a.id}", r#"{"a":{"id":"7"}}"#), Ok("a:7".into()));
        assert_eq!(
            key("{{{n}}}", r#"{"n":123456789012345678901234567890}"#),
            Ok("{123456789012345678901234567890}".into())
        );
        assert_eq!(key("{items.1}", r#"{"items":[1,"\u00f6"]}"#), Ok("ö".into()));
    }

    #[test]
    fn refusals_name_the_field_or_the_limit() {
        for payload in ["{}", "null", r#"{"a":1}"#, r#"{"a":{"id":null}}"#, r#"{"a":{"id":[1]}}"#] {
            assert!(key("{a.id}", payload).unwrap_err().contains("`a.id`"), "{payload}");
        }
        assert!(key("{a}", &format!(r#"{{"a":"{}"}}"#, "x".repeat(1025))).unwrap_err().contains("1 KiB"));
        for template in ["{", "}", "{}", "{a..b}", "{a{b}"] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }

    #[test]
    fn text_in_a_body_stays_text() {
        let body = BodyTemplate::new(serde_json::json!({"text": ["{s}{job.type}"], "n": 1})).unwrap();
        let payload = Payload::parse(br#"{"s":"\",\"x\":\"{s}","job":null}"#).unwrap();
        let sent: Value = serde_json::from_str(&body.render(&payload).unwrap()).unwrap();
        assert_eq!(sent, serde_json::json!({"text": ["\",\"x\":\"{s}"], "n": 1}));
    }
}
