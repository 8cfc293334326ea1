//! The filters of the list of jobs, as people type them. They are more lenient than the API's.

use super::site::with_query;
use super::view::View;
use crate::domain::access::Scope;
use crate::domain::ids::{FlowId, JobId};
use crate::domain::job::filter::{Filter, SearchText};
use crate::domain::job::state::State;
use crate::http::{fields::given, problem::ProblemDocument};
use crate::ops::FilterText;
use serde::Deserialize;

/// Offered beside the states: the pending jobs whose time has come.
pub const DUE: &str = "due";

/// An empty value is the same as none, as a form sends it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobFilter {
    /// A type's name, or a part of several.
    #[serde(rename = "type")]
    pub job_type: String,
    pub state: String,
    /// Unlike the API's, it also means older jobs that have run or ended since.
    pub since: String,
    pub key: String,
    pub search: String,
    pub flow: String,
    pub cause: String,
    pub before: String,
    pub limit: String,
}

impl JobFilter {
    pub fn of_type(name: &str) -> Self {
        Self { job_type: name.to_owned(), ..Self::default() }
    }

    pub fn of_flow(flow: FlowId) -> Self {
        Self { flow: flow.to_string(), ..Self::default() }
    }

    pub fn in_state(self, state: impl ToString) -> Self {
        Self { state: state.to_string(), ..self }
    }

    /// The first page of the list.
    pub fn list(&self) -> String {
        self.on("/jobs")
    }

    pub fn on(&self, route: &str) -> String {
        let Self { job_type, state, since, key, search, flow, cause, .. } = self;
        let pairs =
            [("type", job_type), ("state", state), ("since", since), ("key", key), ("search", search)];
        let pairs = pairs.into_iter().chain([("flow", flow), ("cause", cause)]);
        with_query(route, &Vec::from_iter(pairs.map(|(name, value)| (name, value.as_str()))))
    }

    pub async fn read(&self, view: &View) -> Result<Filter, ProblemDocument> {
        let id = |text: &str, what: &str| {
            let malformed = || ProblemDocument::bad_request(format!("{text:?} is not the id of a {what}"));
            given(text.trim()).map(|text| parse_id(text).ok_or_else(malformed)).transpose()
        };
        let is_due = self.state.trim() == DUE;
        let (job_type, scope) = self.types(view).await?;
        let text = FilterText {
            job_type: None,
            state: if is_due { Some(State::Pending.as_str()) } else { given(self.state.trim()) },
            since: given(self.since.trim()),
            key: given(self.key.trim()),
            search: given(self.search.trim()),
            flow: id(&self.flow, "flow")?.map(FlowId::of),
            before: id(&self.before, "job")?,
        };
        let filter = view.ops().filter(text).await?;
        let cause = given(self.cause.trim()).map(str::parse).transpose();
        let cause = cause.map_err(|_| ProblemDocument::bad_request("`cause` names no group of failures"))?;
        Ok(Filter { job_type, scope, is_due, cause, since: None, active_since: filter.since, ..filter })
    }

    /// The type of that name, or else those that have the text in theirs.
    async fn types(&self, view: &View) -> Result<(Option<String>, Scope), ProblemDocument> {
        let (ops, text) = (view.ops(), self.job_type.trim());
        let exactly = |name: Option<&str>| Ok((name.map(str::to_owned), ops.operator.scope.clone()));
        if text.is_empty() || ops.config.types.contains_key(text) {
            return exactly(given(text));
        } else if text.contains(char::is_control) {
            return Err(ProblemDocument::bad_request("no type has a control character in its name"));
        }
        let (mut names, part) = (ops.type_names().await?, SearchText::new(text));
        names.retain(|name| part.is_in(name));
        match names.is_empty() || names.contains(text) {
            true => exactly(Some(text)),
            false => Ok((None, Scope::Only(names.into()))),
        }
    }
}

/// `603` or `#603`.
pub fn parse_id(text: &str) -> Option<JobId> {
    text.trim().trim_start_matches('#').parse().ok().map(JobId)
}
