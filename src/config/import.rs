//! Writes a crontab as a config that behaves as cron did.

use super::crontab::{self, Entry};
use crate::domain::{text, words::printable};
use std::collections::HashSet;

/// Variables that configure cron's mail, which cronce does not send.
const MAIL: [&str; 2] = ["MAILTO", "MAILFROM"];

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
    let mut writer = Writer {
        lines: vec![header(options)],
        warnings: file_warnings(bytes, &text),
        names: HashSet::new(),
        mail_to: None,
    };
    for entry in &crontab.entries {
        writer.entry(entry);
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

# These keep cron's behaviour. Remove them one by one to get retries, catch-up and no overlaps.
[defaults]
max_attempts = 1
catch_up = \"none\"
overlap = \"allow\"
keep_children = true
lease = \"1h\"",
        quoted(options.timezone)
    )
}

fn file_warnings(bytes: &[u8], text: &str) -> Vec<String> {
    let quirks = [
        (
            matches!(bytes, [0xEF, 0xBB, 0xBF, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]),
            "begins with a byte order mark (BOM)",
        ),
        (bytes.contains(&b'\r'), "has Windows (CRLF) line endings"),
        (!text.is_empty() && !text.ends_with('\n'), "has no newline after its last line"),
    ];
    let found = quirks.iter().filter(|(found, _)| *found);
    found
        .map(|(_, quirk)| {
            format!("the file {quirk}; cron misreads that, so a job that never ran may run now")
        })
        .collect()
}

struct Writer {
    lines: Vec<String>,
    warnings: Vec<String>,
    names: HashSet<String>,
    mail_to: Option<String>,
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

    fn entry(&mut self, entry: &Entry) {
        self.comments(&entry.comments);
        let mail_to = entry.variable("MAILTO").map(str::to_owned);
        if let Some(to) = mail_to.as_ref().filter(|to| !to.is_empty() && mail_to != self.mail_to) {
            self.warn(
                entry,
                &format!(
                    "this job's MAILTO={to} is not carried over; see `cronce jobs logs`, and `on_failure` for alerts"
                ),
            );
        }
        self.mail_to = mail_to;
        if entry.schedule.eq_ignore_ascii_case("@reboot") {
            return self.warn(
                entry,
                &format!("@reboot is not carried over; start this from systemd or PM2: {}", entry.command),
            );
        }
        let first_word = entry.command.split_whitespace().next().unwrap_or_default();
        if entry.user.is_none() && ["root", "www-data", "nobody"].contains(&first_word) {
            self.warn(
                entry,
                &format!("{first_word} is taken for the command; if it is the user, pass --system"),
            );
        }
        let shell = entry.variable("SHELL").filter(|shell| !shell.is_empty() && *shell != "/bin/sh");
        if shell.is_none() && entry.command.contains("&>") {
            self.warn(entry, "under /bin/sh, &> starts the command in the background; write >FILE 2>&1");
        }
        if entry.stdin.is_some() && is_cut_short(&entry.command) {
            self.warn(
                entry,
                "an unescaped % inside quotes or $(…) cuts this command short, as it did under cron",
            );
        }
        let name = self.unused_name(&entry.command);
        self.lines.push(format!("[jobs.{name}]"));
        self.set("schedule", &entry.schedule);
        self.set("command", &entry.command);
        let optional =
            [("timezone", entry.timezone.as_deref()), ("user", entry.user.as_deref()), ("shell", shell)];
        for (key, value) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            self.set(key, value);
        }
        self.set("cwd", entry.variable("HOME").filter(|home| home.starts_with('/')).unwrap_or("~"));
        self.set("stdin", entry.stdin.as_deref().unwrap_or_default());
        if entry.command.contains("schedule:run") {
            self.lines.push("# Laravel runs what is due in the current minute, so a late start would run the wrong tasks.".to_owned());
            self.set("start_within", "50s");
        }
        let variables = entry.env.iter().filter(|(name, _)| !MAIL.contains(&name.as_str()));
        let variables: Vec<String> = variables
            .map(|(name, value)| format!("{} = {}", key(name), quoted(&value.replace("${", "$${"))))
            .collect();
        if !variables.is_empty() {
            self.lines.push(format!("env = {{ {} }}", variables.join(", ")));
        }
    }

    fn unused_name(&mut self, command: &str) -> String {
        let base = readable_name(command);
        let numbered = (2..).map(|n| format!("{base}-{n}"));
        let name = std::iter::once(base.clone())
            .chain(numbered)
            .find(|name| !self.names.contains(name))
            .unwrap_or_default();
        self.names.insert(name.clone());
        name
    }
}

fn is_cut_short(command: &str) -> bool {
    let count = |c| command.matches(c).count();
    ['"', '\'', '`'].into_iter().any(|quote| count(quote) % 2 == 1) || count('(') > count(')')
}

/// The program that does the work, and its subcommand: `cd /app && php artisan report:daily` gives `artisan-report-daily`.
fn readable_name(command: &str) -> String {
    const PREAMBLES: [&str; 9] = ["cd", "sleep", "test", "[", ".", "source", "export", "command", "umask"];
    const WRAPPERS: [&str; 15] = [
        "flock", "nice", "ionice", "timeout", "nohup", "env", "sudo", "exec", "chronic", "sh", "bash", "php",
        "node", "python", "perl",
    ];
    let steps = command.split(['&', '|', ';']).map(|step| step.split(['>', '#']).next().unwrap_or(step));
    let mut steps = steps.map(|step| step.trim_matches([' ', '\t', '{', '}', '(', ')']).split_whitespace());
    let step = steps.find(|words| words.clone().next().is_some_and(|first| !PREAMBLES.contains(&first)));
    let stem = |word: &str| {
        word.rsplit('/').next().and_then(|file| file.split('.').next()).unwrap_or_default().to_owned()
    };
    let mut words =
        step.into_iter().flatten().map(|word| word.trim_matches(['"', '\''])).skip_while(|word| {
            let noise = word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || word.contains('=')
                || word.ends_with(".lock");
            noise || WRAPPERS.contains(&stem(word).trim_end_matches(|c: char| c.is_ascii_digit()))
        });
    let program = words.next().map(stem).unwrap_or_default();
    let is_subcommand =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains(['/', '=', '@']);
    let name = format!("{program} {}", words.next().filter(is_subcommand).unwrap_or_default()).to_lowercase();
    let parts: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|part| !part.is_empty())
        .collect();
    if parts.is_empty() { "job".to_owned() } else { parts.join("-").chars().take(48).collect() }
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
