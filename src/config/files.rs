//! The files that a config consists of: the main one, and those that it includes.

use super::{error::ConfigError, text_file};
use glob::{MatchOptions, Pattern};
use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// For all files together.
const MOST_MEBIBYTES: u64 = 16;
const MOST_INCLUDED: usize = 10_000;

pub struct ConfigFile {
    /// As errors name it.
    pub path: PathBuf,
    pub text: String,
}

/// Where a config came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub main: PathBuf,
    /// As they are written, relative to the main file.
    pub include: Vec<String>,
    pub env_file: Option<PathBuf>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = text_file::read(path, MOST_MEBIBYTES).map_err(|error| {
            let problem = match error.kind() {
                ErrorKind::NotFound => {
                    "no such config file; pass --config PATH, or write one with `cronce init`".to_owned()
                }
                _ => format!("cannot read the config: {error}"),
            };
            ConfigError(format!("{}: {problem}", path.display()))
        })?;
        Ok(Self { path: path.to_owned(), text })
    }
}

impl Origin {
    /// `main_bytes` is the size of the main file.
    pub fn read_included(&self, main_bytes: usize) -> Result<Vec<ConfigFile>, String> {
        let (mut files, mut bytes) = (Vec::new(), main_bytes);
        for path in self.included_paths()? {
            let text = text_file::read(&path, MOST_MEBIBYTES)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            bytes += text.len();
            if bytes as u64 > MOST_MEBIBYTES << 20 {
                return Err(format!("the files together are larger than the limit of {MOST_MEBIBYTES} MiB"));
            }
            files.push(ConfigFile { path, text });
        }
        Ok(files)
    }

    /// A pattern may match no file. But a missing folder is more likely a slip.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.include.iter().filter_map(|pattern| {
            let folder = Path::new(pattern).parent().filter(|it| !has_wildcard(&it.to_string_lossy()))?;
            let folder = self.folder().join(folder);
            (!folder.is_dir()).then(|| format!("include: there is no folder {}", folder.display()))
        })
    }

    /// Differs after any of the files has been changed, added or removed.
    pub fn version(&self) -> Vec<Option<(u64, SystemTime)>> {
        let included = self.included_paths().unwrap_or_default();
        let version = |path| {
            let file = std::fs::metadata(path).ok()?;
            Some((file.ino(), file.modified().ok()?))
        };
        [&self.main].into_iter().chain(&included).chain(&self.env_file).map(version).collect()
    }

    fn folder(&self) -> &Path {
        self.main.parent().unwrap_or(Path::new("/"))
    }

    /// In the order of the patterns, and then of the names. No file comes twice, and the main one not at all.
    fn included_paths(&self) -> Result<Vec<PathBuf>, String> {
        let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let (mut paths, mut seen) = (Vec::new(), HashSet::from([identity(&self.main)]));
        for pattern in &self.include {
            paths.extend(self.matches(pattern)?.into_iter().filter(|path| seen.insert(identity(path))));
            if paths.len() > MOST_INCLUDED {
                return Err("it matches more than the limit of 10,000 files".to_owned());
            }
        }
        Ok(paths)
    }

    fn matches(&self, pattern: &str) -> Result<Vec<PathBuf>, String> {
        if !has_wildcard(pattern) && self.folder().join(pattern).is_dir() {
            return Err(format!("{pattern} is a folder; write \"{}/*.toml\"", pattern.trim_end_matches('/')));
        } else if !has_wildcard(pattern) {
            return Ok(vec![self.folder().join(pattern)]);
        }
        let whole = Path::new(&Pattern::escape(&self.folder().to_string_lossy())).join(pattern);
        // Editors keep their locks and copies in hidden files.
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let found = glob::glob_with(&whole.to_string_lossy(), options)
            .map_err(|error| format!("{pattern:?} is not a valid pattern: {}", error.msg))?;
        let files =
            found.filter(|path| !path.as_ref().is_ok_and(|path| path.is_dir())).take(MOST_INCLUDED + 2);
        files
            .collect::<Result<_, _>>()
            .map_err(|error| format!("cannot read {}: {}", error.path().display(), error.error()))
    }
}

fn has_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Keeps symlinks, also in the working directory, so that jobs follow a `current` link across deploys.
pub fn absolute(path: &Path) -> PathBuf {
    let physical = std::env::current_dir().unwrap_or_default();
    let logical = std::env::var_os("PWD").map(PathBuf::from);
    let logical =
        logical.filter(|pwd| pwd.is_absolute() && pwd.canonicalize().is_ok_and(|real| real == physical));
    logical.unwrap_or(physical).join(path).components().collect()
}
