//! Enqueues the `on_failure` hooks of types that are overdue.

use super::setup::ReaperSetup;
use crate::domain::job::overdue::{WatchedType, to_judge};
use crate::domain::time::Time;
use crate::locks::BackendError;
use crate::redis::Redis;

/// The gap between Redis's clock and this host's is rounded to this, so that the same success always maps to
/// the same time on Redis's clock.
const CLOCK_GAP_STEP_MS: i64 = 30_000;

/// Returns whether any type is watched. An alert that fails does not stop the others.
pub async fn raise_alerts(setup: &ReaperSetup, now: Time) -> Result<bool, BackendError> {
    let watched_types = setup.store.watched_types().await?;
    let is_any_watched = !watched_types.is_empty();
    let is_news = |watched: &WatchedType| !watched.is_alerted && watched.is_overdue(now);
    if !watched_types.iter().any(|watched| is_news(watched) || setup.locks.redis_alone().is_some()) {
        return Ok(is_any_watched);
    }
    let (cluster, mut last_failure) = (setup.store.cluster().await?, Ok(()));
    for watched in to_judge(watched_types, |watched| watched.is_expected_by(&cluster)) {
        let mut must_alert = is_news(&watched);
        if let Some(redis) = setup.locks.redis_alone().filter(|_| watched.host.is_none()) {
            must_alert = agree_with_other_hosts(setup, redis, &watched, must_alert, now).await?;
        }
        if !must_alert {
            continue;
        }
        match setup.store.alert_overdue(&watched).await {
            Ok(true) => {
                setup.metrics.reaper.overdue_alerts.add(1);
                let WatchedType { name, host, last_success, .. } = watched;
                tracing::warn!(r#type = name, host, %last_success, "a job type is overdue");
            }
            Ok(false) => {}
            Err(error) if error.concerns_rows() => last_failure = Err(error),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(last_failure.map(|()| is_any_watched)?)
}

/// Where hosts share only Redis, a success on any of them counts, and only one of them alerts.
/// Returns whether this host is to.
async fn agree_with_other_hosts(
    setup: &ReaperSetup,
    redis: &Redis,
    watched: &WatchedType,
    is_overdue_here: bool,
    now: Time,
) -> Result<bool, BackendError> {
    let gap = redis.now().await?.0 - now.0;
    let gap = (gap + CLOCK_GAP_STEP_MS / 2).div_euclid(CLOCK_GAP_STEP_MS) * CLOCK_GAP_STEP_MS;
    let latest = redis.merge_success(&watched.name, Time(watched.last_success.0 + gap)).await?;
    let latest_here = Time(latest.0 - gap);
    if latest_here > watched.last_success {
        setup.store.note_success_elsewhere(&watched.name, latest_here).await?;
        return Ok(false);
    }
    Ok(is_overdue_here && redis.win_alert(&setup.store_name, &watched.name, latest).await?)
}
