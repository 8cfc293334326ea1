//! Writes a crontab as a config that behaves as cron did.

mod crontab;
mod mail;
mod name;
#[cfg(test)]
mod tests;
mod warnings;

use crate::domain::job::job_type::check_name;
use crate::domain::{text, words::printable};
use crontab::Entry;
use mail::{Mail, MailType};
use std::collections::HashSet;

/// The first two become a `mail` type, and cron lets no crontab change `LOGNAME`.
const DROPPED_VARIABLES: [&str; 3] = ["MAILTO", "MAILFROM", "LOGNAME"];
const MOST_PREFIX_BYTES: usize = 12;

pub struct Options<'a> {
    pub system: bool,
    pub timezone: &'a str,
    /// Whether it is for `include`, and so can have no settings of the node.
    pub is_included: bool,
    /// For the name of each type.
    pub prefix: &'a str,
}

pub struct Imported {
    pub config: String,
    pub warnings: Vec<String>,
}

pub fn import(bytes: &[u8], options: &Options) -> Result<Imported, String> {
    if options.prefix.len() > MOST_PREFIX_BYTES || check_name(&format!("{}a", options.prefix)).is_err() {
        return Err("--prefix is up to 12 characters of A-Z a-z 0-9 _ . : -".to_owned());
    }
    let text = text::decode(bytes).map_err(|error| error.to_string())?;
    let crontab = crontab::parse(&text, options.system).map_err(|errors| errors.join("\n"))?;
    let jobs = || crontab.entries.iter().filter(|entry| !entry.is_at_reboot());
    let mut writer = Writer {
        lines: vec![header(options)],
        warnings: warnings::of_file(bytes, &text),
        names: HashSet::new(),
        prefix: options.prefix,
    };
    let mail = Mail::of(jobs(), |name| writer.unused_name(name));
    let common = Setting::common_to(jobs(), &mail);
    writer.settings(&common);
    let mut previous = None;
    for entry in &crontab.entries {
        writer.comments(&entry.comments);
        for warning in warnings::of_entry(entry, previous.replace(entry)) {
            writer.warn(entry, &warning);
        }
        if !entry.is_at_reboot() {
            writer.job(entry, &common, &mail);
        }
    }
    writer.mail(&mail, options.is_included);
    if crontab.entries.is_empty() {
        writer.warnings.push("the crontab has no jobs".to_owned());
    }
    if !crontab.comments.is_empty() {
        writer.comments(&crontab.comments);
    }
    Ok(Imported { config: writer.lines.join("\n") + "\n", warnings: writer.warnings })
}

fn header(options: &Options) -> String {
    let (node, defaults, overlap) = match options.is_included {
        // It cannot raise the node's `concurrency`, so a line that piled up would take the slots of the others.
        true => (
            "",
            "# Unlike under cron, a tick is skipped while its line still runs. The first four keep cron's behaviour.\n\
             # Remove them one by one to get retries and catch-up.",
            "",
        ),
        false => (
            "# As under cron, jobs that pile up must not take the slots of the others.\n[node]\nconcurrency = 100000\n\n",
            "# The first five keep cron's behaviour. Remove them one by one to get retries, catch-up and no overlaps.",
            "overlap = \"allow\"\n",
        ),
    };
    format!(
        "# Imported from a crontab. Each line now runs on one host per tick, not on every host.
# For a job that belongs to each machine, such as log clean-up, add `per_host = true`.
timezone = {}

{node}{defaults}
[defaults]
max_attempts = 1
catch_up = \"none\"
{overlap}keep_children = true
lease = \"1h\"",
        quoted(options.timezone)
    )
}

/// What a job takes from the variables above its line, and so may have in common with the other jobs.
#[derive(PartialEq)]
enum Setting<'a> {
    Key(&'static str, &'a str),
    Variable(&'a str, &'a str),
    /// The type that mails its output.
    OnOutput(&'a str),
}

impl<'a> Setting<'a> {
    fn of(entry: &'a Entry, mail: &'a Mail) -> Vec<Self> {
        let cwd = entry.variable("HOME").filter(|home| home.starts_with('/')).unwrap_or("~");
        let mut settings = Vec::from_iter(entry.shell().map(|shell| Self::Key("shell", shell)));
        settings.push(Self::Key("cwd", cwd));
        settings.extend(mail.type_for(entry).map(Self::OnOutput));
        // A job with no `user` would inherit the node's `SHELL`, which may be `nologin`.
        if entry.user.is_none() && entry.variable("SHELL").is_none() {
            settings.push(Self::Variable("SHELL", "/bin/sh"));
        }
        let variables = entry.env.iter().filter(|(name, _)| !DROPPED_VARIABLES.contains(&name.as_str()));
        settings.extend(variables.map(|(name, value)| Self::Variable(name, value)));
        settings
    }

    fn common_to(entries: impl Iterator<Item = &'a Entry>, mail: &'a Mail) -> Vec<Self> {
        let shared = |mut common: Vec<Self>, of_next: Vec<Self>| {
            common.retain(|setting| of_next.contains(setting));
            common
        };
        entries.map(|entry| Self::of(entry, mail)).reduce(shared).unwrap_or_default()
    }
}

struct Writer<'a> {
    lines: Vec<String>,
    warnings: Vec<String>,
    names: HashSet<String>,
    prefix: &'a str,
}

impl Writer<'_> {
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
                Setting::OnOutput(name) => self.lines.push(format!("on_output = [{}]", quoted(name))),
                Setting::Variable(name, value) => {
                    variables.push(format!("{} = {}", key(name), quoted(&value.replace("${", "$${"))))
                }
            }
        }
        if !variables.is_empty() {
            self.lines.push(format!("env = {{ {} }}", variables.join(", ")));
        }
    }

    fn job(&mut self, entry: &Entry, common: &[Setting], mail: &Mail) {
        let name = self.unused_name(&name::readable_name(&entry.command));
        self.heading(&name);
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
        let mut own = Setting::of(entry, mail);
        own.retain(|setting| !common.contains(setting));
        self.settings(&own);
    }

    fn heading(&mut self, name: &str) {
        self.lines.push(format!(
            "[jobs.{}]",
            if name.contains(['.', ':']) { quoted(name) } else { name.to_owned() }
        ));
    }

    fn mail(&mut self, mail: &Mail, is_included: bool) {
        for MailType { name, recipients } in &mail.types {
            self.comments(&[
                "# From MAILTO. It goes through sendmail, unless [mail] in the main config has a `url`."
                    .to_owned(),
            ]);
            self.heading(name);
            self.lines.push(format!(
                "mail = [{}]",
                Vec::from_iter(recipients.iter().map(|it| quoted(it))).join(", ")
            ));
            self.lines.push("max_attempts = 10".to_owned());
        }
        if let Some(MailType { name, .. }) = mail.type_for_all() {
            self.comments(&[
                "# A job that fails sends one mail with its output, and one more when it works again."
                    .to_owned(),
                "# To get a mail for each failure that prints something, as from cron, remove this table."
                    .to_owned(),
            ]);
            self.lines.push(format!("[alerts]\nnotify = [{}]\nafter = \"10s\"", quoted(name)));
        }
        match &mail.from {
            Some(from) if is_included => {
                self.warnings.push(printable(&format!(
                    "for MAILFROM, put `from = {}` in [mail] of the main config",
                    quoted(from)
                )));
            }
            Some(from) => self.lines.push(format!("\n[mail]\nfrom = {}", quoted(from))),
            None => {}
        }
    }

    fn unused_name(&mut self, name: &str) -> String {
        let base = format!("{}{name}", self.prefix);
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
