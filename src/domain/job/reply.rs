//! What an attempt says of itself: JSON objects, whose later fields replace earlier ones. Only `enqueue` adds up.

use super::payload::Payload;
use crate::domain::words::{shortened, suggestion};
use crate::domain::{ids::JobId, time::parse_duration};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use std::{collections::BTreeMap, time::Duration};

pub const MOST_OBJECT_BYTES: usize = 1 << 20;
const MOST_RESULT_BYTES: usize = 64 << 10;
/// Longer text is cut rather than refused, since a refusal would hide the exception that it tells of.
const MOST_ERROR_CHARACTERS: usize = 2000;
const MOST_MESSAGE_CHARACTERS: usize = 500;
const MOST_QUOTED_CHARACTERS: usize = 60;
const MOST_ENQUEUED: usize = 50_000;
const MOST_ENQUEUED_BYTES: usize = 16 << 20;
const FIELDS: [&str; 12] = [
    "progress", "message", "result", "error", "retry", "snooze", "hold", "enqueue", "id", "done", "ready",
    "decline",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub progress: Progress,
    /// JSON, exactly as it was written.
    pub result: Option<String>,
    pub error: Option<String>,
    pub retry: Option<Retry>,
    pub snooze: Option<Duration>,
    pub hold: bool,
    pub enqueue: AskedJobs,
    /// Whether a worker gives its job back.
    pub decline: bool,
    /// The first thing that was wrong with the reply. It fails the attempt.
    pub fault: Option<String>,
}

/// The jobs that a reply asks for. Only the node, which knows the types, can tell whether they are valid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AskedJobs {
    /// The JSON of each.
    pub requests: Vec<String>,
    bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// From 0 to 1.
    pub progress: Option<f64>,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retry {
    After(Duration),
    Never,
}

/// What one object says of a worker's process, rather than of its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cues {
    pub done: bool,
    pub ready: bool,
}

impl AskedJobs {
    /// `value` is one job or a list of them.
    fn add(&mut self, value: &RawValue) -> Result<(), String> {
        let jobs: Option<Vec<&RawValue>> =
            serde_json::from_str(value.get()).unwrap_or_else(|_| Some(vec![value]));
        for job in jobs.into_iter().flatten() {
            self.bytes += job.get().len();
            if !job.get().starts_with('{') {
                return Err(must_be(r#"a list of jobs such as {"type": "report"}"#, job));
            } else if self.requests.len() == MOST_ENQUEUED {
                return Err("adds up to more than the limit of 50,000 jobs".to_owned());
            } else if self.bytes > MOST_ENQUEUED_BYTES {
                return Err("adds up to more than the limit of 16 MiB".to_owned());
            }
            self.requests.push(job.get().to_owned());
        }
        Ok(())
    }
}

impl Progress {
    /// For the `progress` column, which is null if nothing was said.
    pub fn stored(&self) -> Option<String> {
        (*self != Self::default()).then(|| serde_json::to_string(self).ok()).flatten()
    }

    pub fn from_stored(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

impl Reply {
    /// Takes in one object. `job` is the job that it may speak of, if there is one. After a fault it reads no more.
    pub fn read(&mut self, object: &[u8], job: Option<JobId>) -> Cues {
        if self.fault.is_some() || object.trim_ascii().is_empty() {
            return Cues::default();
        }
        self.read_fields(object, job).unwrap_or_else(|cause| {
            self.fault = Some(format!("bad reply: {cause}"));
            Cues::default()
        })
    }

    fn read_fields(&mut self, object: &[u8], job: Option<JobId>) -> Result<Cues, String> {
        if object.len() > MOST_OBJECT_BYTES {
            return Err("it is larger than the limit of 1 MiB".to_owned());
        }
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(object).map_err(|error| {
            format!("`{}` is not one JSON object ({error})", quoted(&String::from_utf8_lossy(object)))
        })?;
        let mut cues = Cues::default();
        for (name, value) in fields {
            self.read_field(&name, value, job, &mut cues)
                .map_err(|cause| format!("`{}` {cause}", quoted(&name)))?;
        }
        Ok(cues)
    }

    fn read_field(
        &mut self,
        name: &str,
        value: &RawValue,
        job: Option<JobId>,
        cues: &mut Cues,
    ) -> Result<(), String> {
        let flag = || read_as::<bool>(value, "true or false").map(Option::unwrap_or_default);
        match name {
            "progress" => self.progress.progress = fraction(value)?,
            "message" => {
                self.progress.message =
                    text(value, MOST_MESSAGE_CHARACTERS)?.map(|it| it.replace(['\r', '\n'], " "))
            }
            "result" => self.result = result(value)?,
            "error" => self.error = text(value, MOST_ERROR_CHARACTERS)?,
            "retry" if value.get() == "false" => self.retry = Some(Retry::Never),
            "retry" => self.retry = duration(value, "a duration or false")?.map(Retry::After),
            "snooze" => self.snooze = duration(value, "a duration")?,
            "hold" => self.hold = flag()?,
            "enqueue" => self.enqueue.add(value)?,
            "decline" => self.decline = flag()?,
            "done" => cues.done = flag()?,
            "ready" => cues.ready = flag()?,
            "id" => check_id(value, job)?,
            _ => return Err(format!("is no field of a reply{}", suggestion(name, FIELDS))),
        }
        Ok(())
    }
}

fn quoted(text: &str) -> String {
    shortened(text.trim(), MOST_QUOTED_CHARACTERS)
}

fn must_be(what: &str, value: &RawValue) -> String {
    format!("must be {what}, not {}", quoted(value.get()))
}

fn read_as<T: DeserializeOwned>(value: &RawValue, what: &str) -> Result<Option<T>, String> {
    serde_json::from_str(value.get()).map_err(|_| must_be(what, value))
}

fn fraction(value: &RawValue) -> Result<Option<f64>, String> {
    let what = "a number from 0 to 1";
    match read_as::<f64>(value, what)? {
        Some(number) if !(0.0..=1.0).contains(&number) => Err(must_be(what, value)),
        number => Ok(number),
    }
}

fn text(value: &RawValue, most_characters: usize) -> Result<Option<String>, String> {
    Ok(read_as::<String>(value, "text")?.map(|text| shortened(text.trim_end(), most_characters)))
}

fn result(value: &RawValue) -> Result<Option<String>, String> {
    let json = value.get();
    if json.len() > MOST_RESULT_BYTES {
        return Err(format!("is {} bytes, past the limit of 64 KiB", json.len()));
    }
    // The size is within a payload's, and the text is JSON, so only the depth can be refused.
    Payload::parse(json.as_bytes()).map_err(|_| "is nested deeper than the limit of 64 levels".to_owned())?;
    Ok((json != "null").then(|| json.to_owned()))
}

/// A string without its quotes, or any other value as it was written.
fn bare(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

fn duration(value: &RawValue, what: &str) -> Result<Option<Duration>, String> {
    let parse =
        |text: String| parse_duration(&quoted(&text)).map_err(|cause| format!("must be {what}: {cause}"));
    bare(value).map(parse).transpose()
}

fn check_id(value: &RawValue, job: Option<JobId>) -> Result<(), String> {
    match (bare(value), job) {
        (Some(said), Some(job)) if said != job.to_string() => {
            Err(format!("is {}, but the job is {job}", quoted(&said)))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> Reply {
        let mut reply = Reply::default();
        for line in lines.split('\n') {
            reply.read(line.as_bytes(), Some(JobId(7)));
        }
        reply
    }

    #[test]
    fn later_fields_replace_earlier_ones_and_a_result_keeps_its_text() {
        let reply = read(
            "{\"error\": \"no\", \"retry\": false, \"progress\": 0, \"id\": 7}\r\n\n\
             {\"error\": null, \"retry\": 1.5, \"snooze\": \"2m\", \"message\": \"größe\\n\", \"id\": \"7\"}\n\
             {\"result\": {\"b\": 1.10, \"a\": 123456789012345678901234567890}, \"progress\": 1}",
        );
        let expected = Reply {
            progress: Progress { progress: Some(1.0), message: Some("größe".into()) },
            result: Some(r#"{"b": 1.10, "a": 123456789012345678901234567890}"#.into()),
            retry: Some(Retry::After(Duration::from_millis(1500))),
            snooze: Some(Duration::from_secs(120)),
            ..Reply::default()
        };
        assert_eq!(reply, expected);
    }

    #[test]
    fn each_fault_names_its_cause_and_the_first_one_stands() {
        let sized = |bytes: usize| format!(r#"{{"result": "{}"}}"#, "x".repeat(bytes - 2));
        assert_eq!(read(&sized(MOST_RESULT_BYTES)).fault, None);
        for (line, cause) in [
            ("done", "`done` is not one JSON object"),
            ("[1]", "`[1]` is not one JSON object"),
            ("{} {}", "is not one JSON object"),
            (r#"{"progres": 1}"#, "`progres` is no field of a reply; did you mean `progress`?"),
            (r#"{"progress": 50}"#, "`progress` must be a number from 0 to 1, not 50"),
            (r#"{"error": {"code": 1}}"#, "`error` must be text"),
            (r#"{"retry": true}"#, "`retry` must be a duration or false"),
            (r#"{"snooze": -1}"#, "`snooze` must be a duration"),
            (r#"{"done": "yes"}"#, "`done` must be true or false"),
            (r#"{"id": 8}"#, "`id` is 8, but the job is 7"),
            (&sized(MOST_RESULT_BYTES + 1), "past the limit of 64 KiB"),
            (&sized(MOST_OBJECT_BYTES), "the limit of 1 MiB"),
            (&format!(r#"{{"result": {}{}}}"#, "[".repeat(65), "]".repeat(65)), "64 levels"),
        ] {
            let fault = read(&format!("{line}\n{{\"other\": 1}}")).fault.unwrap();
            assert!(fault.contains(cause) && fault.len() < 300, "{fault}");
        }
    }

    #[test]
    fn a_long_error_is_cut_and_not_refused() {
        let reply = read(&format!(r#"{{"error": "{}"}}"#, "é".repeat(100_000)));
        assert_eq!((reply.error.unwrap().chars().count(), reply.fault), (MOST_ERROR_CHARACTERS, None));
    }
}
