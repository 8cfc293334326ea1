//! What hosts with no shared database keep in Redis to fire each tick once: the time, and a cursor for each schedule.

use super::client::{Redis, RedisError};
use super::script::{Keys, Lua};
use crate::domain::gate::name::GateName;
use crate::domain::schedule::cursor::{Cursor, WonTicks};
use crate::domain::{schedule::skip::SkipReason, time::Time};
use serde_json::json;

/// Moves each cursor to now, and gives the caller the span in between.
///
/// - The span is remembered, and offered again, until the caller's own cursor has passed it. So a crash or a
///   lost reply drops no tick.
/// - A newer version of the schedule takes the cursor over at once.
/// - An older version takes it over only when the tick that the cursor expects is ten seconds overdue, which
///   means that no host holds the newer one any more. Until then it gets an empty span at the cursor.
///
/// Each answer is a [`ScriptAnswer`].
static WIN_TICKS: Lua = Lua::storing(
    "
    local answers = {}
    local from_field, to_field = 'from:' .. request.me, 'to:' .. request.me
    for _, cursor in ipairs(request.cursors) do
        local key = KEYS[cursor.key]
        local stored = redis.call('HMGET', key,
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
                redis.call('HSET', key, 'until', now, 'definition', cursor.definition, 'loaded_at', loaded_at,
                    'expected', cursor.expected, from_field, from, to_field, now)
                if stored[1] and (not is_same or tonumber(stored[4]) <= now) then
                    redis.call('HSET', key, 'winner', request.host)
                end
            else
                from = math.min(from, now)
                to = from
            end
        end
        local is_running = redis.call('EXISTS', KEYS[cursor.overlap])
        answers[#answers + 1] = {from, to, now, stored[5], is_same and 1 or 0, is_running}
    end
    return answers",
);

/// Every field but `definition` and `winner` is a time.
static REWIND: Lua = Lua::storing(
    "
    for _, key in ipairs(KEYS) do
        local fields = redis.call('HGETALL', key)
        for at = 1, #fields, 2 do
            local is_time = fields[at] ~= 'definition' and fields[at] ~= 'winner'
            if is_time and tonumber(fields[at + 1]) > now then redis.call('HSET', key, fields[at], now) end
        end
    end",
);

static NOW: Lua = Lua::new("return now");

/// The fields of [`WonTicks`] in their order, with the host that won the last tick in place of a skip reason.
type ScriptAnswer = (i64, i64, i64, Option<String>, bool, bool);

pub struct CursorRequest<'a> {
    pub cursor: &'a Cursor,
    /// How far this host's own cursor has come.
    pub handled_until: Option<Time>,
    /// When this host first loaded its version of the schedule.
    pub loaded_at: Time,
}

impl Redis {
    pub async fn now(&self) -> Result<Time, RedisError> {
        self.run(&NOW, Keys::default(), ()).await.map(Time)
    }

    /// Moves these cursors back to now, after Redis's clock was set back.
    pub async fn rewind_cursors(&self, names: impl Iterator<Item = &String>) -> Result<(), RedisError> {
        let keys = names.map(|name| self.key(format_args!("cursor:{name}"))).collect();
        self.run(&REWIND, keys, ()).await
    }

    /// One answer for each request. `me` names the asking host's database, and `now` is Redis's time as last read.
    pub async fn win_ticks(
        &self,
        me: &str,
        host: &str,
        now: Time,
        requests: &[CursorRequest<'_>],
    ) -> Result<Vec<WonTicks>, RedisError> {
        let mut keys = Keys::default();
        let encode = |CursorRequest { cursor, handled_until, loaded_at }: &CursorRequest| {
            json!({
                "key": keys.declare(self.key(format_args!("cursor:{}", cursor.name))),
                "overlap": keys.declare(self.key(GateName::overlap(&cursor.type_name, None).stored())),
                "definition": cursor.spec().stored(),
                "loaded_at": loaded_at.0,
                "handled": handled_until.unwrap_or_default().0,
                "expected": cursor.timetable().and_then(|it| it.next(now)).unwrap_or(now).0,
            })
        };
        let request =
            json!({ "me": me, "host": host, "cursors": requests.iter().map(encode).collect::<Vec<_>>() });
        let answers: Vec<ScriptAnswer> = self.run(&WIN_TICKS, keys, request).await?;
        let won = answers.into_iter().map(|(from, until, now, winner, is_same_spec, is_running)| WonTicks {
            from: Time(from),
            until: Time(until),
            now: Time(now),
            skip_reason: winner.map_or(SkipReason::UnknownToRedis, SkipReason::WonBy),
            is_same_spec,
            is_running,
        });
        Ok(won.collect())
    }
}
