//! What hosts with no shared database keep in Redis: the time, the schedules' cursors and last successes.

use super::{Redis, RedisError};
use crate::domain::gate::GateName;
use crate::domain::ticking::{Cursor, Share};
use crate::domain::{state::Reason, time::Time};
use serde_json::json;

/// Advances each cursor to now, and gives the caller the span in between. The span is remembered until the
/// caller's own cursor has passed it, so a crash or a lost reply drops no tick. A newer definition takes a
/// cursor over; an older one only when the tick that the cursor expects is ten seconds overdue. Until
/// then its host gets an empty span at the cursor, since what lies beyond is nobody's yet.
const ADVANCE: &str = "
    local answers = {}
    local from_field, to_field = 'from:' .. request.me, 'to:' .. request.me
    for _, cursor in ipairs(request.cursors) do
        local stored = redis.call('HMGET', cursor.key,
            'until', 'definition', 'loaded_at', 'expected', 'winner', from_field, to_field)
        local from, to = tonumber(stored[1]) or now, now
        local is_same = stored[2] == cursor.definition
        if stored[7] and tonumber(stored[7]) > cursor.handled then
            from, to = tonumber(stored[6]), tonumber(stored[7])
        else
            local is_newer = not stored[1] or cursor.loaded_at > tonumber(stored[3])
            local yields = false
            if not is_same and not is_newer then
                local expected = tonumber(stored[4])
                yields = now <= expected + 10000
                if not yields then from = math.max(from, expected - 1) end
            end
            if not yields and from <= now then
                local loaded_at = is_same and stored[3] or cursor.loaded_at
                redis.call('HSET', cursor.key, 'until', now, 'definition', cursor.definition, 'loaded_at', loaded_at,
                    'expected', cursor.expected, from_field, from, to_field, now)
                if stored[1] and (not is_same or tonumber(stored[4]) <= now) then
                    redis.call('HSET', cursor.key, 'winner', request.host)
                end
            else
                from = math.min(from, now)
                to = from
            end
        end
        answers[#answers + 1] = {from, to, now, stored[5], is_same and 1 or 0, redis.call('EXISTS', cursor.overlap)}
    end
    return answers";

const MERGE_SUCCESS: &str = "
    local latest = math.max(tonumber(redis.call('GET', request.key)) or 0, request.at)
    redis.call('SET', request.key, latest)
    return latest";

const WIN_ALERT: &str = "
    local stored = redis.call('HMGET', request.key, 'since', 'by')
    if stored[1] == request.since then return stored[2] == request.me end
    redis.call('HSET', request.key, 'since', request.since, 'by', request.me)
    return true";

type Answer = (i64, i64, i64, Option<String>, bool, bool);

pub struct CursorRequest<'a> {
    pub cursor: &'a Cursor,
    /// How far this host's own cursor has come.
    pub handled_until: Option<Time>,
    pub loaded_at: Time,
}

impl Redis {
    pub async fn now(&self) -> Result<Time, RedisError> {
        self.script("return now", ()).await.map(Time)
    }

    /// `me` names the asking host's database. `now` is its estimate of Redis's clock.
    pub async fn advance(
        &self,
        me: &str,
        host: &str,
        now: Time,
        requests: &[CursorRequest<'_>],
    ) -> Result<Vec<Share>, RedisError> {
        let encode = |CursorRequest { cursor, handled_until, loaded_at }: &CursorRequest| {
            json!({
                "key": self.key(format_args!("cursor:{}", cursor.name)),
                "overlap": self.key(GateName::overlap(&cursor.type_name, None).as_str()),
                "definition": cursor.definition,
                "loaded_at": loaded_at.0,
                "handled": handled_until.unwrap_or_default().0,
                "expected": cursor.schedule().and_then(|it| it.next(now)).unwrap_or(now).0,
            })
        };
        let request =
            json!({ "me": me, "host": host, "cursors": requests.iter().map(encode).collect::<Vec<_>>() });
        let answers: Vec<Answer> = self.script(ADVANCE, request).await?;
        let share = |(from, until, now, winner, is_continued, is_running): Answer| Share {
            from: Time(from),
            until: Time(until),
            now: Time(now),
            excuse: match winner {
                Some(host) => (Reason::Elsewhere, format!("{host} won it")),
                None => (Reason::Missed, "Redis had no record of this schedule then".to_owned()),
            },
            is_continued,
            is_running,
        };
        Ok(answers.into_iter().map(share).collect())
    }

    /// Offers this host's last success of a type, and returns the latest of any host.
    pub async fn merge_success(&self, job_type: &str, at: Time) -> Result<Time, RedisError> {
        let key = self.key(format_args!("success:{job_type}"));
        self.script(MERGE_SUCCESS, json!({ "key": key, "at": at.0 })).await.map(Time)
    }

    /// Whether `me` is the host to raise the alert for a type that has been quiet since `since`.
    pub async fn win_alert(&self, me: &str, job_type: &str, since: Time) -> Result<bool, RedisError> {
        let key = self.key(format_args!("alert:{job_type}"));
        self.script(WIN_ALERT, json!({ "key": key, "me": me, "since": since.0.to_string() })).await
    }
}
