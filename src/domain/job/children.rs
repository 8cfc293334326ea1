//! Makes jobs of what a reply asks for with `enqueue`.

use super::action::Action;
use super::job_type::{JobType, JobTypes};
use super::new_job::NewJob;
use super::request::{JobRequest, RequestReader};
use crate::domain::flow::links::Awaited;
use crate::domain::words::shortened;
use jiff::tz::TimeZone;

const MOST_ERROR_CHARACTERS: usize = 500;

/// `requests` has the JSON of each job. An error is that of the parent's attempt.
pub fn read_children(
    requests: &[String],
    parent: &JobType,
    types: &JobTypes,
    zone: &TimeZone,
) -> Result<Vec<NewJob>, String> {
    let mut reader = RequestReader::new(types, zone);
    let read = |(index, json): (usize, &String)| {
        read_child(json, parent, &mut reader).map_err(|cause| {
            let cause = shortened(&without_secrets(cause, parent), MOST_ERROR_CHARACTERS);
            format!("bad reply: `enqueue`, job at index {index}: {cause}")
        })
    };
    requests.iter().enumerate().map(read).collect()
}

fn read_child(json: &str, parent: &JobType, reader: &mut RequestReader) -> Result<NewJob, String> {
    let request: JobRequest = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let child = reader.read(request).map_err(|invalid| invalid.to_string())?;
    let name = &child.job_type.name;
    if parent.flow.may_enqueue.as_ref().is_some_and(|allowed| !allowed.contains(name)) {
        Err(format!("{} may not enqueue {name}; add that to its `may_enqueue`", parent.name))
    } else if child.after().iter().any(|awaited| matches!(awaited, Awaited::Stored(_))) {
        Err("in a reply, `after` may name only the refs of earlier jobs in that reply".to_owned())
    } else {
        Ok(child)
    }
}

/// The cause may quote a server's response.
fn without_secrets(cause: String, parent: &JobType) -> String {
    let Action::Url(action) = &parent.action else { return cause };
    action.masked.iter().fold(cause, |text, secret| secret.masked_in(&text))
}
