//! What the dashboard's buttons do.

use super::layout::{Page, Visitor, link, login};
use crate::domain::access::{Right, Scope};
use crate::domain::job::new_job::EnqueueRequest;
use crate::domain::{ids::JobId, job::payload::Payload, pause::PauseTerms};
use crate::http::access::{self, Caller};
use crate::http::{api::JobQuery, problem::ProblemDocument, state::Data};
use crate::ops::{self, JobAction};
use actix_web::web::{Form, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TypeAction {
    Run,
    Pause,
    Resume,
}

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
}

fn see(path: &str) -> Page {
    Ok(HttpResponse::SeeOther().insert_header(("location", path)).finish())
}

pub async fn change_one(visitor: Visitor, path: Path<(JobId, JobAction)>) -> Page {
    let (id, action) = *path;
    visitor?.ops.apply_to_one(action, id).await?;
    see(&format!("/jobs/{id}"))
}

pub async fn change_all(visitor: Visitor, action: Path<JobAction>, query: Query<JobQuery>) -> Page {
    let caller = visitor?;
    let targets = caller.ops.targets(*action, &query.read(&caller).await?.0, None, false).await?;
    let changed = caller.ops.apply(*action, &targets, false, |_| ()).await?;
    super::jobs::outcome(&caller, *action, &changed, &link("/jobs", &[("type", &query.job_type)]))
}

pub async fn change_type(visitor: Visitor, path: Path<(String, TypeAction)>) -> Page {
    let (Caller { ops, may_enqueue, .. }, (name, action)) = (visitor?, path.into_inner());
    ops.require_type(&name)?;
    let schedule = ops.config.schedules.get(&name);
    if let TypeAction::Run = action {
        let ids: Vec<JobId> = match schedule {
            Some(_) => ops.trigger(&name).await?.jobs.iter().map(|job| job.id).collect(),
            None if !may_enqueue => return Err(access::forbidden("this token cannot enqueue").into()),
            None => {
                let job = ops::new_job(&ops.config, &name, EnqueueRequest::now(Payload::none()))?;
                ops.enqueue_in_batch(vec![job]).await?.iter().map(|job| job.id).collect()
            }
        };
        return see(&match *ids {
            [only] => format!("/jobs/{only}"),
            _ => link("/jobs", &[("type", &name)]),
        });
    }
    match action {
        TypeAction::Pause => ops.pause(&name, &PauseTerms::default()).await?,
        _ => ops.resume(&name).await?,
    };
    see(if schedule.is_some() { "/schedules" } else { "/" })
}

pub async fn log_in(request: HttpRequest, state: Data, credentials: Form<Credentials>) -> Page {
    access::check_origin(&request)?;
    match access::matching_token(&state.ops().config.http.tokens, credentials.token.trim()) {
        Some(token) if !token.can.contains(&Right::Read) || token.scope != Scope::All => {
            Ok(login(Some("The dashboard needs a token that can read all types.")))
        }
        Some(token) => with_cookie(access::session_cookie(
            Some(&token.secret),
            request.connection_info().scheme() == "https",
        )),
        None => Ok(login(Some("That is not a token of this node."))),
    }
}

pub async fn log_out(request: HttpRequest) -> Page {
    access::check_origin(&request)?;
    with_cookie(access::session_cookie(None, false))
}

fn with_cookie(cookie: String) -> Page {
    let mut response = see("/")?;
    response.headers_mut().insert(
        actix_web::http::header::SET_COOKIE,
        cookie.try_into().map_err(ProblemDocument::bad_request)?,
    );
    Ok(response)
}
