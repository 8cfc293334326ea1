//! Reads single TOML values.

use crate::domain::time::parse_duration;
use serde_json::Value;
use std::{ops::RangeInclusive, str::FromStr, time::Duration};
use toml::de::DeValue;

pub fn expected(what: &str, found: &DeValue) -> String {
    format!("expected {what}, found {}", found.type_str())
}

pub fn text<'a>(value: &'a DeValue) -> Result<&'a str, String> {
    let text = value.as_str().ok_or_else(|| expected("a string in quotes", value))?;
    if text.contains('\0') { Err("it must not contain a NUL character".to_owned()) } else { Ok(text) }
}

/// A name: not blank, on one line, without the spaces around it.
pub fn name(value: &DeValue) -> Result<String, String> {
    check_name(text(value)?)
}

pub fn check_name(text: &str) -> Result<String, String> {
    match text.trim() {
        name if name.is_empty() || name.len() > 255 || name.chars().any(char::is_control) => {
            Err("expected a name of 1 to 255 bytes on one line".to_owned())
        }
        name => Ok(name.to_owned()),
    }
}

pub fn word<T: FromStr<Err = String>>(value: &DeValue) -> Result<T, String> {
    text(value)?.parse()
}

pub fn boolean(value: &DeValue) -> Result<bool, String> {
    value.as_bool().ok_or_else(|| expected("true or false", value))
}

pub fn integer(value: &DeValue, range: RangeInclusive<i64>) -> Result<i64, String> {
    let integer = value.as_integer().ok_or_else(|| expected("a whole number", value))?;
    let number =
        i64::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be from {} to {}", range.start(), range.end()))
}

pub fn count(value: &DeValue) -> Result<u32, String> {
    integer(value, 1..=1_000_000_000).map(|count| count as u32)
}

pub fn duration(value: &DeValue) -> Result<Duration, String> {
    match value {
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::String(_) => parse_duration(&scalar(value)?),
        _ => Err(expected("a duration such as \"90s\"", value)),
    }
}

pub fn positive_duration(value: &DeValue) -> Result<Duration, String> {
    duration(value).and_then(|duration| match duration.as_millis() {
        0 => Err("it must be longer than zero".to_owned()),
        _ => Ok(duration),
    })
}

/// In bytes. A bare number is refused, since Laravel's would be megabytes and systemd's bytes.
pub fn memory(value: &DeValue) -> Result<u64, String> {
    let text = scalar(value)?;
    let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| text.contains(char::is_alphabetic));
    match size.map(|size| size.as_u64()) {
        None => Err(format!("{text:?} is not a size with a unit; write it like \"512MiB\" or \"2GB\"")),
        Some(bytes) if bytes < 1_000_000 => Err("it must be at least 1MB".to_owned()),
        Some(bytes) => Ok(bytes),
    }
}

/// An array, or one item standing for an array of one.
pub fn list<T>(value: &DeValue, item: impl Fn(&DeValue) -> Result<T, String>) -> Result<Vec<T>, String> {
    match value.as_array() {
        Some(items) => items.iter().map(|each| item(each.get_ref())).collect(),
        None => Ok(vec![item(value)?]),
    }
}

pub fn names(value: &DeValue) -> Result<Vec<String>, String> {
    let names = list(value, name)?;
    if names.is_empty() {
        Err("the list is empty; leave the key out to mean all".to_owned())
    } else {
        Ok(names)
    }
}

/// A string, number or boolean, as text.
pub fn scalar(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::Integer(_) | DeValue::Boolean(_) => json(value).map(|json| json.to_string()),
        DeValue::Float(float) => Ok(float.as_str().to_owned()),
        _ => text(value).map(str::to_owned),
    }
}

pub fn json(value: &DeValue) -> Result<Value, String> {
    Ok(match value {
        DeValue::String(text) => Value::from(&**text),
        DeValue::Integer(_) => integer(value, i64::MIN..=i64::MAX)?.into(),
        DeValue::Float(float) => float
            .as_str()
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .ok_or("JSON has no inf or nan")?
            .into(),
        DeValue::Boolean(boolean) => Value::from(*boolean),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| json(item.get_ref())).collect::<Result<_, _>>()?,
        DeValue::Table(fields) => {
            let fields =
                fields.iter().map(|(key, field)| Ok((key.get_ref().to_string(), json(field.get_ref())?)));
            fields.collect::<Result<_, String>>()?
        }
    })
}

/// As it is written. The caller joins it to the folder of its file.
pub fn path<'a>(value: &'a DeValue) -> Result<&'a str, String> {
    Some(text(value)?).filter(|path| !path.trim().is_empty()).ok_or_else(|| "the path is empty".to_owned())
}
