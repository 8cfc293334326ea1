//! `cronce migrate`.

use super::args::Format;
use super::log::begin_log;
use super::output::{print, print_json};
use crate::app::{AppError, Backend, Result, Tables};
use crate::config::{Config, absolute};
use crate::domain::{settings::DatabaseUrl, words::counted};
use serde_json::json;
use std::path::PathBuf;

pub async fn run(config: Config, from: Option<PathBuf>, format: Format) -> Result {
    begin_log(&config.log, &config.url_warnings);
    if from.is_some() && matches!(config.database.url, DatabaseUrl::Sqlite(_)) {
        let problem = "--from moves jobs to a database server; first put that server's URL in [database]";
        return Err(AppError::Usage(problem.to_owned()));
    }
    if let Some(file) = from.as_ref().filter(|file| !file.is_file()) {
        return Err(AppError::Usage(format!(
            "--from takes the path of a file, and there is none at {}",
            file.display()
        )));
    }
    let backend = Backend::open(&config, Tables::Upgrade).await?;
    let moved = match &from {
        Some(file) => Some(backend.move_from(&absolute(file), &config.database.table_prefix).await),
        None => None,
    };
    backend.close().await;
    let store = config.database.url.to_string();
    match (format.json, moved.transpose()?) {
        (true, None) => print_json(&json!({ "store": store, "up_to_date": true })),
        (true, Some(jobs)) => print_json(&json!({ "store": store, "up_to_date": true, "moved": jobs })),
        (false, None) => print(format!("The tables in {store} are up to date.\n")),
        (false, Some(jobs)) => {
            print(format!("Moved {} to {store}, with all else that the file held.\n", counted(jobs, "job")))
        }
    }
}
