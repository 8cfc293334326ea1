//! Writes a crontab as a config that behaves as cron did.

mod crontab;
mod name;
#[cfg(test)]
mod tests;
mod warnings;

use crate::domain::{text, words::printable};
use crontab::Entry;
use std::collections::HashSet;

/// cronce sends no mail, and cron lets no crontab change `LOGNAME`.
const DROPPED_VARIABLES: [&str; 3] = ["MAILTO", "MAILFROM", "LOGNAME"];

pub struct Options<'a> {
    pub system: bool,
    pub timezone: &'a str,
}

pub struct Imported {
    pub config: String,
    pub warnings: Vec<String>,
}

pub fn import(bytes: &[u8], options: &Options) -> Result<Imported, String> {
    let text = text::decode(bytes).map_err(|error| error.to_string())?;
    let crontab = crontab::parse(&text, options.system).map_err(|errors| errors.join("\n"))?;
    let common = Setting::common_to(crontab.entries.iter().filter(|entry| !entry.is_at_reboot()));
    let mut writer = Writer {
        lines: vec![header(options)],
        warnings: warnings::of_file(bytes, &text),
        names: HashSet::new(),
    };
    writer.settings(&common);
    let mut previous = None;
    for entry in &crontab.entries {
        writer.comments(&entry.comments);
        for warning in warnings::of_entry(entry, previous.replace(entry)) {
            writer.warn(entry, &warning);
        }
        if !entry.is_at_reboot() {
            writer.job(entry, &common);
        }
    }
    if crontab.entries.is_empty() {
        writer.warnings.push("the crontab has no jobs".to_owned());
    }
    if !crontab.comments.is_empty() {
        writer.comments(&crontab.comments);
    }
    Ok(Imported { config: writer.lines.join("\n") + "\n", warnings: writer.warnings })
}

fn header(options: &Options) -> String {
    format!(
        "# Imported from a crontab. Each line now runs on one host per tick, not on every host.
# For a job that belongs to each machine, such as log clean-up, add `per_host = true`.
timezone = {}

# As under cron, jobs that pile up must not take the slots of the others.
[node]
concurrency = 100000

# The first five keep cron's behaviour. Remove them one by one to get retries, catch-up and no overlaps.
[defaults]
max_attempts = 1
catch_up = \"none\"
overlap = \"allow\"
keep_children = true
lease = \"1h\"",
        quoted(options.timezone)
    )
}

/// What a job takes from the variables above its line, and so may have in common with the other jobs.
#[derive(PartialEq)]
enum Setting<'a> {
    Key(&'static str, &'a str),
    Variable(&'a str, &'a str),
}

impl<'a> Setting<'a> {
    fn of(entry: &'a Entry) -> Vec<Self> {
        let cwd = entry.variable("HOME").filter(|home| home.starts_with('/')).unwrap_or("~");
        let mut settings = Vec::from_iter(entry.shell().map(|shell| Self::Key("shell", shell)));
        settings.push(Self::Key("cwd", cwd));
        // A job with no `user` would inherit the node's `SHELL`, which may be `nologin`.
        if entry.user.is_none() && entry.variable("SHELL").is_none() {
            settings.push(Self::Variable("SHELL", "/bin/sh"));
        }
        let variables = entry.env.iter().filter(|(name, _)| !DROPPED_VARIABLES.contains(&name.as_str()));
        settings.extend(variables.map(|(name, value)| Self::Variable(name, value)));
        settings
    }

    fn common_to(entries: impl Iterator<Item = &'a Entry>) -> Vec<Self> {
        let shared = |mut common: Vec<Self>, of_next: Vec<Self>| {
            common.retain(|setting| of_next.contains(setting));
            common
        };
        entries.map(Self::of).reduce(shared).unwrap_or_default()
    }
}

struct Writer {
    lines: Vec<String>,
    warnings: Vec<String>,
    names: HashSet<String>,
}

impl Writer {
    fn comments(&mut self, comments: &[String]) {
        self.lines.push(String::new());
        self.lines.extend(comments.iter().map(|comment| printable(&comment.replace('\t', " "))));
    }

    fn warn(&mut self, entry: &Entry, warning: &str) {
        self.lines.push(printable(&format!("# Note: {warning}")));
        self.warnings.push(printable(&format!("line {}: {warning}", entry.line)));
    }

    fn set(&mut self, key: &str, value: &str) {
        self.lines.push(format!("{key} = {}", quoted(value)));
    }

    fn settings(&mut self, settings: &[Setting]) {
        let mut variables = Vec::new();
        for setting in settings {
            match setting {
                Setting::Key(key, value) => self.set(key, value),
                Setting::Variable(name, value) => {
                    variables.push(format!("{} = {}", key(name), quoted(&value.replace("${", "$${"))))
                }
            }
        }
        if !variables.is_empty() {
            self.lines.push(format!("env = {{ {} }}", variables.join(", ")));
        }
    }

    fn job(&mut self, entry: &Entry, common: &[Setting]) {
        let name = self.unused_name(&entry.command);
        self.lines.push(format!("[jobs.{name}]"));
        self.set("schedule", &entry.schedule);
        if !entry.ever_fires {
            self.lines.push("enabled = false".to_owned());
        }
        self.set("command", &entry.command);
        for (key, value) in [("timezone", &entry.timezone), ("user", &entry.user)] {
            if let Some(value) = value {
                self.set(key, value);
            }
        }
        // In [defaults], this would hide the payload from the types that are added later.
        self.set("stdin", entry.stdin.as_deref().unwrap_or_default());
        if entry.command.contains("schedule:run") {
            self.lines.push("# Laravel runs what is due in the current minute, so a late start would run the wrong tasks.".to_owned());
            self.set("start_within", "50s");
        }
        let mut own = Setting::of(entry);
        own.retain(|setting| !common.contains(setting));
        self.settings(&own);
    }

    fn unused_name(&mut self, command: &str) -> String {
        let base = name::readable_name(command);
        let numbered = (2..).map(|n| format!("{base}-{n}"));
        let name = std::iter::once(base.clone())
            .chain(numbered)
            .find(|name| !self.names.contains(name))
            .unwrap_or_default();
        self.names.insert(name.clone());
        name
    }
}

fn key(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.to_owned() } else { quoted(name) }
}

/// A TOML string on one line.
fn quoted(text: &str) -> String {
    if text.contains(['"', '\\']) && !text.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("'{text}'");
    }
    // JSON's escapes are valid in TOML, which also forbids a raw DEL.
    serde_json::Value::from(text).to_string().replace('\u{7F}', "\\u007F")
}
