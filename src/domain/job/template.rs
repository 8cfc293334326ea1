//! Text with `{a.b}` fields of a payload, for keys and request bodies.

use super::payload::Payload;
use serde_json::Value;

pub const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Field(String),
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
        Ok(Self(parts))
    }

    /// Renders the key for config key `setting`. `7` and `"7"` give the same key.
    pub fn key(&self, setting: &str, payload: &Payload) -> Result<String, String> {
        let key = self.render(setting, payload, |path, json| match json.as_bytes().first() {
            Some(b'n') => Err(format!("the payload's field `{path}` is null, but {setting} needs it")),
            Some(b'{' | b'[') => {
                Err(format!("the payload's field `{path}` must be a string or a number for {setting}"))
            }
            _ => Ok(json.to_owned()),
        })?;
        if key.len() > MAX_KEY_BYTES {
            return Err(format!("{setting} would be {} bytes, past the limit of 1 KiB", key.len()));
        }
        Ok(key)
    }

    fn render(
        &self,
        setting: &str,
        payload: &Payload,
        non_string: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<String, String> {
        let render_part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Field(path) => match payload.field(path) {
                None => Err(format!("the payload has no field `{path}`, which {setting} needs")),
                Some(json) if json.starts_with('"') => serde_json::from_str(json)
                    .map_err(|error| format!("the payload's field `{path}` is not valid text: {error}")),
                Some(json) => non_string(path, json),
            },
        };
        self.0.iter().map(render_part).collect()
    }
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

    fn key(template: &str, payload: &str) -> Result<String, String> {
        Template::parse(template)?.key("lock_key", &Payload::parse(payload.as_bytes()).unwrap())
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
