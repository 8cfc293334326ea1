//! Reads a TOML table so that every error names its file, line and key.

use super::error::ConfigError;
use super::files::absolute;
use crate::domain::text::line_of;
use crate::domain::words::{printable, suggestion};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use toml::de::{DeTable, DeValue};

/// What other tools call our keys. Spelling alone would suggest the wrong one.
const OTHER_NAMES: [(&str, &[&str]); 4] = [
    ("schedule", &["cron", "crontab", "every", "interval"]),
    ("max_attempts", &["retries", "retry", "tries", "attempts", "max_retries"]),
    ("command", &["cmd", "run", "script", "exec"]),
    ("timezone", &["tz"]),
];

pub struct Source<'a> {
    text: &'a str,
    path: &'a Path,
    folder: PathBuf,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str, path: &'a Path) -> Self {
        Self { text, path, folder: absolute(path).parent().unwrap_or(Path::new("/")).to_owned() }
    }

    /// The line itself is never quoted, since it may hold a password.
    pub fn parse(&self) -> Result<DeTable<'a>, ConfigError> {
        DeTable::parse(self.text).map(toml::Spanned::into_inner).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(line_of(self.text.as_bytes(), offset) - 1).unwrap_or_default();
            let is_key = |key: &&str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c));
            let key = line
                .split('=')
                .next()
                .map(str::trim)
                .filter(is_key)
                .filter(|key| key.starts_with('[') || line.contains('='));
            let lookalike = line.chars().find(|c| "“”‘’＝，［］\u{A0}\u{3000}\u{200B}\u{FEFF}".contains(*c));
            let hint = lookalike
                .map(|c| format!("; the line has {c:?} (U+{:04X}), which TOML does not read", c as u32));
            self.error(
                offset,
                key.unwrap_or("syntax"),
                &format!("{}{}", error.message(), hint.unwrap_or_default()),
            )
        })
    }

    fn error(&self, offset: usize, key: &str, problem: &str) -> ConfigError {
        ConfigError(printable(&format!("{}: {key}: {problem}", self.place(offset))))
    }

    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), line_of(self.text.as_bytes(), offset))
    }
}

/// A table of the config. One that is absent reads as empty.
#[derive(Clone)]
pub struct Table<'a> {
    source: &'a Source<'a>,
    /// Dotted, with a trailing dot unless it is the root.
    path: String,
    offset: usize,
    entries: Option<&'a DeTable<'a>>,
}

impl<'a> Table<'a> {
    pub fn root(source: &'a Source<'a>, entries: &'a DeTable<'a>) -> Self {
        Self { source, path: String::new(), offset: 0, entries: Some(entries) }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries.into_iter().flat_map(|entries| entries.keys()).map(|key| &**key.get_ref())
    }

    /// That of its file, which its paths are relative to.
    pub fn folder(&self) -> &'a Path {
        &self.source.folder
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.is_some_and(|entries| entries.contains_key(key))
    }

    /// Refuses any key but these.
    pub fn only(self, known: &[&str]) -> Result<Self, ConfigError> {
        let Some(key) = self.keys().find(|key| !known.contains(key)) else { return Ok(self) };
        let ours = OTHER_NAMES.iter().find(|(ours, others)| known.contains(ours) && others.contains(&key));
        let hint = match suggestion(ours.map_or(key, |(ours, _)| ours), known) {
            _ if ["timezone", "include", "env_file"].contains(&key) => {
                "; write it at the top of the file, above the first [table]".to_owned()
            }
            hint if hint.is_empty() => format!("; the keys here are {}", known.join(", ")),
            hint => hint,
        };
        Err(self.error(key, &format!("unknown key{hint}")))
    }

    pub fn get<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a DeValue<'a>) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let value = self.entries.and_then(|entries| entries.get(key));
        value.map(|value| read(value.get_ref()).map_err(|problem| self.error(key, &problem))).transpose()
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        Ok(self.get(key, super::values::path)?.map(|path| self.folder().join(path)))
    }

    pub fn table(&self, key: &str) -> Result<Self, ConfigError> {
        let entries =
            self.get(key, |value| value.as_table().ok_or_else(|| super::values::expected("a table", value)))?;
        Ok(Self {
            source: self.source,
            path: format!("{}{key}.", self.path),
            offset: self.offset_of(key),
            entries,
        })
    }

    /// An error at `key`, or at the table's header if the key is absent.
    pub fn error(&self, key: &str, problem: &str) -> ConfigError {
        self.source.error(self.offset_of(key), &self.name_of(key), problem)
    }

    /// As in `database.url`.
    pub fn name_of(&self, key: &str) -> String {
        format!("{}{key}", self.path).trim_end_matches('.').to_owned()
    }

    fn offset_of(&self, key: &str) -> usize {
        self.entries
            .and_then(|entries| entries.get_key_value(key))
            .map_or(self.offset, |(key, _)| key.span().start)
    }
}

/// The tables under one heading, such as `[jobs]`, in all of the files. Each name maps to its file's heading.
pub struct NamedTables<'a>(BTreeMap<&'a str, Table<'a>>);

impl<'a> NamedTables<'a> {
    pub fn collect(files: &[Table<'a>], heading: &str) -> Result<Self, ConfigError> {
        let mut all = BTreeMap::new();
        for file in files {
            let parent = file.table(heading)?;
            for name in parent.keys() {
                if let Some(first) = all.insert(name, parent.clone()) {
                    let place = first.source.place(first.offset_of(name));
                    return Err(parent.error(name, &format!("it is already defined at {place}")));
                }
            }
        }
        Ok(Self(all))
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    pub fn table(&self, name: &str) -> Result<Table<'a>, ConfigError> {
        self.0.get(name).ok_or_else(|| ConfigError(format!("there is no table {name:?}")))?.table(name)
    }

    /// Refuses any of `names`, which the `key` of `table` lists, that is not one of these types.
    pub fn check_types_exist(&self, table: &Table, key: &str, names: &[String]) -> Result<(), ConfigError> {
        let Some(unknown) = names.iter().find(|name| !self.0.contains_key(name.as_str())) else {
            return Ok(());
        };
        Err(table
            .error(key, &format!("there is no job type {unknown:?}{}", suggestion(unknown, self.names()))))
    }
}
