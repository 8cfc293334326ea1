//! Reads the filters as people type them.

use super::error::{OpsError, Result};
use super::handle::Ops;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::filter::{Filter, KeyFilter, SearchText};
use crate::domain::job::{job_type::check_name, new_job::When, template::MAX_KEY_BYTES};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FilterText<'a> {
    pub job_type: Option<&'a str>,
    pub state: Option<&'a str>,
    /// A time, or a duration back from now.
    pub since: Option<&'a str>,
    pub key: Option<&'a str>,
    pub search: Option<&'a str>,
    pub flow: Option<FlowId>,
    pub before: Option<JobId>,
}

impl Ops {
    pub async fn filter(&self, text: FilterText<'_>) -> Result<Filter> {
        let FilterText { job_type, state, since, key, search, flow, before } = text;
        job_type.map(|name| self.require_type(name)).transpose()?;
        job_type.map(check_name).transpose().map_err(OpsError::Invalid)?;
        // An unset variable in a script must not widen a retry or a cancel.
        for (name, value) in [("key", key), ("search", search)] {
            if value.is_some_and(|value| value.is_empty() || value.len() > MAX_KEY_BYTES) {
                return Err(OpsError::Invalid(format!(
                    "`{name}` must not be empty, nor past the limit of 1 KiB"
                )));
            }
        }
        let since = since.map(|text| When::parse(text, &self.config.timezone)).transpose();
        let since = match since.map_err(OpsError::Invalid)? {
            None => None,
            Some(When::At(time)) => Some(time),
            Some(When::After(ago)) => Some(self.now().await? - ago),
        };
        let key = match key {
            Some(key) => {
                Some(KeyFilter { key: key.to_owned(), types: self.types_to_look_in(job_type).await? })
            }
            None => None,
        };
        Ok(Filter {
            job_type: job_type.map(str::to_owned),
            scope: self.operator.scope.clone(),
            state: state.map(str::parse).transpose().map_err(OpsError::Invalid)?,
            since,
            before,
            key,
            flow,
            search: search.map(SearchText::new),
            ..Filter::default()
        })
    }

    async fn types_to_look_in(&self, named: Option<&str>) -> Result<Vec<String>> {
        if let Some(name) = named {
            return Ok(vec![name.to_owned()]);
        }
        Ok(self.type_names().await?.into_iter().collect())
    }
}
