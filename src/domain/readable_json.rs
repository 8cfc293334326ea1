//! JSON for people: indented, and with its strings unescaped.
//!
//! It works on the text, because a parsed value would lose the digits of a large number and the order of keys.

use crate::domain::{job::payload::Payload, words::shortened};

/// Deep nesting could make a payload sixty times as large. From here on, the rest is not indented.
const MOST_INDENTED_BYTES: usize = 4 << 20;
const MOST_PREVIEWED: usize = 80;

/// Whether a text, such as a server's answer, is one JSON object or array.
pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

pub fn indented(json: &str) -> String {
    let (mut text, mut depth, mut previous) = (String::new(), 0usize, "");
    for token in tokens(json) {
        let (follows_opening, closes) = (matches!(previous, "{" | "["), matches!(token, "}" | "]"));
        depth = (depth + usize::from(follows_opening)).saturating_sub(usize::from(closes));
        if previous == ":" {
            text.push(' ');
        } else if (previous == "," || follows_opening != closes) && text.len() < MOST_INDENTED_BYTES {
            text.push('\n');
            text.extend(std::iter::repeat_n("  ", depth));
        }
        text += &unescaped(token);
        previous = token;
    }
    text
}

pub fn on_one_line(json: &str) -> String {
    tokens(json).map(unescaped).collect()
}

/// The start of a payload. A list has a long payload cut off, and so as a string.
pub fn preview(json: &Payload) -> String {
    let cut_off =
        serde_json::from_str::<String>(json.as_str()).ok().filter(|text| text.starts_with(['{', '[', '"']));
    shortened(&on_one_line(cut_off.as_deref().unwrap_or(json.as_str())), MOST_PREVIEWED)
}

/// Each string whole, and all else but white space by the character.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match rest.chars().next()? {
            '"' => {
                let mut strings =
                    serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
                if matches!(strings.next(), Some(Ok(_))) { strings.byte_offset() } else { rest.len() }
            }
            other => other.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some(token)
    })
}

fn unescaped(token: &str) -> String {
    let rewritten = || serde_json::to_string(&serde_json::from_str::<String>(token).ok()?).ok();
    token.contains('\\').then(rewritten).flatten().unwrap_or_else(|| token.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_unescaped_while_numbers_and_order_stay_exact() {
        let json =
            r#"{"z":"\u5f20\u4e09 \/ \"{,}\"", "a":[12345678901234567890123,1.10,[],{}],"odd":"\ud800"}"#;
        let expected = r#"{
  "z": "张三 / \"{,}\"",
  "a": [
    12345678901234567890123,
    1.10,
    [],
    {}
  ],
  "odd": "\ud800"
}"#;
        assert_eq!(indented(json), expected);
    }

    #[test]
    fn a_payload_that_was_cut_off_is_previewed_as_it_began() {
        assert_eq!(
            preview(&Payload::lenient(Some(r#"{"name": "\u5f20", "b": "cu"#.into()))),
            r#"{"name":"张","b":"cu"#
        );
    }
}
