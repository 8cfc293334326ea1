//! Reads a crontab as Debian's cron does, and more kindly where cron would fail silently.

use crate::domain::{schedule::timetable::Timetable, time::parse_zone};
use jiff::tz::TimeZone;

#[derive(Debug, Default)]
pub struct Crontab {
    pub entries: Vec<Entry>,
    /// Comments after the last entry.
    pub comments: Vec<String>,
}

#[derive(Debug)]
pub struct Entry {
    pub line: usize,
    /// The comments between the previous entry and this one.
    pub comments: Vec<String>,
    pub schedule: String,
    /// Not for a date such as February 31, by which people switch a line off.
    pub ever_fires: bool,
    pub user: Option<String>,
    pub command: String,
    pub stdin: Option<String>,
    /// The latest `CRON_TZ` above the line.
    pub timezone: Option<String>,
    /// Every assignment above the line, unexpanded.
    pub env: Vec<(String, String)>,
}

impl Entry {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn is_at_reboot(&self) -> bool {
        self.schedule.eq_ignore_ascii_case("@reboot")
    }

    /// The shell, unless it is the usual `/bin/sh`.
    pub fn shell(&self) -> Option<&str> {
        self.variable("SHELL").filter(|shell| !shell.is_empty() && *shell != "/bin/sh")
    }
}

/// `system` crontabs have a user column. Returns every unreadable line, by number.
pub fn parse(text: &str, system: bool) -> Result<Crontab, Vec<String>> {
    let mut crontab = Crontab::default();
    let mut env: Vec<(String, String)> = Vec::new();
    let mut errors = Vec::new();
    for (line, text) in (1..).zip(text.lines().map(str::trim_start)).filter(|(_, text)| !text.is_empty()) {
        if text.starts_with('#') {
            crontab.comments.push(text.trim_end().to_owned());
        } else if let Some((name, value)) = assignment(text) {
            if let ("CRON_TZ", false, Err(problem)) = (name, value.is_empty(), parse_zone(value)) {
                errors.push(format!("line {line}: CRON_TZ: {problem}"));
            }
            env.retain(|(known, _)| known != name);
            env.push((name.to_owned(), value.to_owned()));
        } else {
            match entry(line, text, system, &env) {
                Ok(entry) => {
                    crontab.entries.push(Entry { comments: std::mem::take(&mut crontab.comments), ..entry })
                }
                Err(problem) => errors.push(format!("line {line}: {problem}")),
            }
        }
    }
    if errors.is_empty() { Ok(crontab) } else { Err(errors) }
}

fn assignment(text: &str) -> Option<(&str, &str)> {
    fn unquoted(text: &str) -> &str {
        let text = text.trim();
        ['"', '\'']
            .into_iter()
            .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
            .unwrap_or(text)
    }
    let (name, value) = text.split_once('=')?;
    let name = unquoted(name);
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| (name, unquoted(value)))
}

fn entry(line: usize, mut rest: &str, system: bool, env: &[(String, String)]) -> Result<Entry, String> {
    if rest.starts_with("export ") {
        return Err("a crontab sets a variable as NAME=value, without `export`".to_owned());
    }
    let fields = if rest.starts_with('@') { 1 } else { 5 };
    let mut word = || {
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        rest = after.trim_start();
        word
    };
    let schedule = (0..fields).map(|_| word()).collect::<Vec<_>>().join(" ");
    if schedule.split(' ').any(|field| field.starts_with(['/', '~', '.'])) {
        return Err("a crontab line has five time fields, but this has fewer".to_owned());
    }
    let ever_fires = schedule.eq_ignore_ascii_case("@reboot")
        || Timetable::parse_even_if_it_never_fires(&schedule, TimeZone::UTC)?.ever_fires();
    let user = system.then(|| word().to_owned());
    if let Some(user) =
        user.as_ref().filter(|user| user.contains(['/', '=']) || ["cd", "["].contains(&user.as_str()))
    {
        return Err(format!(
            "{user:?} is not a user name; if this crontab has no user column, leave out --system"
        ));
    }
    for word in user.as_deref().into_iter().chain(rest.split_whitespace().next()) {
        check_is_no_field_or_option(word)?;
    }
    let (command, stdin) = split_at_percent(rest);
    if command.is_empty() {
        return Err("there is no command after the schedule".to_owned());
    }
    let mut entry = Entry {
        line,
        comments: Vec::new(),
        schedule,
        ever_fires,
        user,
        command,
        stdin,
        timezone: None,
        env: env.to_vec(),
    };
    entry.timezone = entry.variable("CRON_TZ").filter(|zone| !zone.is_empty()).map(str::to_owned);
    Ok(entry)
}

/// Other crons take more before the command, which would otherwise become a part of it.
fn check_is_no_field_or_option(word: &str) -> Result<(), String> {
    let is_numeric = word.starts_with(|c: char| c.is_ascii_digit() || "*?".contains(c))
        && word.chars().all(|c| c.is_ascii_digit() || "*?/,-#L".contains(c));
    // A program or a user may well be called `mon`, but not `MON` or `mon-fri`.
    if is_numeric || (is_weekday_field(word) && !word.chars().all(|c| c.is_ascii_lowercase())) {
        Err(format!("a crontab line has five time fields, but this has more: {word:?} follows them"))
    } else if word.starts_with('-') {
        Err(format!("{word:?} is an option of another cron, such as cronie's -n for mail; remove it"))
    } else {
        Ok(())
    }
}

pub fn is_weekday_field(word: &str) -> bool {
    Timetable::parse(&format!("* * * * {word}"), TimeZone::UTC).is_ok()
}

/// Returns the command and its stdin, which begins at the first `%` that no backslash escapes. In the command, a
/// backslash also escapes a backslash.
fn split_at_percent(text: &str) -> (String, Option<String>) {
    let (mut command, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next().filter(|c| *c != '%') {
        match c {
            '\\' => match chars.next() {
                Some(escaped @ ('%' | '\\')) => command.push(escaped),
                other => command.extend(std::iter::once('\\').chain(other)),
            },
            _ => command.push(c),
        }
    }
    (command.trim_end().to_owned(), Some(chars.as_str()).filter(|rest| !rest.is_empty()).map(as_stdin))
}

/// Here a backslash escapes only a `%`, and any other `%` ends a line.
fn as_stdin(text: &str) -> String {
    let between_escapes: Vec<String> = text.split("\\%").map(|piece| piece.replace('%', "\n")).collect();
    let stdin = between_escapes.join("%");
    if stdin.ends_with('\n') { stdin } else { stdin + "\n" }
}
