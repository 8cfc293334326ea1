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
    if !schedule.eq_ignore_ascii_case("@reboot") {
        Timetable::parse(&schedule, TimeZone::UTC)?;
    }
    let user = system.then(|| word().to_owned());
    if let Some(user) =
        user.as_ref().filter(|user| user.contains(['/', '=']) || ["cd", "["].contains(&user.as_str()))
    {
        return Err(format!(
            "{user:?} is not a user name; if this crontab has no user column, leave out --system"
        ));
    }
    if rest.starts_with("* ") || rest.starts_with("? ") {
        return Err("a crontab line has five time fields, but this has more".to_owned());
    }
    let mut pieces = split_at_percent(rest).into_iter();
    let command = pieces.next().unwrap_or_default().trim_end().to_owned();
    if command.is_empty() {
        return Err("there is no command after the schedule".to_owned());
    }
    let stdin = Some(pieces.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty());
    let mut entry = Entry {
        line,
        comments: Vec::new(),
        schedule,
        user,
        command,
        stdin: stdin.map(|text| if text.ends_with('\n') { text } else { text + "\n" }),
        timezone: None,
        env: env.to_vec(),
    };
    entry.timezone = entry.variable("CRON_TZ").filter(|zone| !zone.is_empty()).map(str::to_owned);
    Ok(entry)
}

/// Splits at each `%` that no backslash escapes, and turns `\%` into `%`.
fn split_at_percent(text: &str) -> Vec<String> {
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '%' => pieces.push(std::mem::take(&mut piece)),
            '\\' => match chars.next() {
                Some('%') => piece.push('%'),
                other => piece.extend(std::iter::once('\\').chain(other)),
            },
            _ => piece.push(c),
        }
    }
    pieces.push(piece);
    pieces
}
