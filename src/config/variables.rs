//! Expands `${VAR}` from the environment, or else from the config's `env_file`.
//!
//! A command needs only some of the variables. A value that lacks another one is kept as [`Unset`], and is
//! never used: whatever would use it has said so in its [`Needs`], and was refused.

use super::{dotenv, error::ConfigError, substitute::substitute, table::Table, values};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::{cell::RefCell, path::Path};

/// The variables that a command cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs<'a> {
    All,
    /// Those in the URLs of the database and Redis.
    Stores,
    /// The same, and the job types and all that names one are left unread.
    StoresWithoutTypes,
    /// Those with which an attempt of this type runs.
    Type(&'a str),
    Nothing,
    /// None, and even those that are set count as unset.
    NoEnvironment,
}

/// Stands for a value that lacks a variable, with the error for whoever needs it.
#[derive(Clone, Debug)]
pub struct Unset(pub ConfigError);

pub type Expanded<T> = Result<T, Unset>;

/// One variable that the config names.
#[derive(Clone, Debug, Default, Serialize)]
pub struct VariableUse {
    /// False if it always has a fallback.
    pub required: bool,
    /// Such as `jobs.slack.url`.
    pub keys: BTreeSet<String>,
}

pub struct Variables<'a> {
    pub needs: Needs<'a>,
    /// The values of `env_file`, or why it cannot be read. A user who may not read it can often do without it.
    of_file: Result<HashMap<String, String>, String>,
    uses: RefCell<BTreeMap<String, VariableUse>>,
}

impl<'a> Variables<'a> {
    pub fn without_file(needs: Needs<'a>) -> Self {
        Self { needs, of_file: Ok(HashMap::new()), uses: RefCell::default() }
    }

    pub fn new(needs: Needs<'a>, env_file: Option<&Path>) -> Result<Self, String> {
        match env_file
            .filter(|_| needs != Needs::NoEnvironment)
            .map(|path| dotenv::read(path, &from_environment))
        {
            None => Ok(Self::without_file(needs)),
            Some(Err(problem)) if needs == Needs::All => Err(problem),
            Some(of_file) => Ok(Self { of_file, ..Self::without_file(needs) }),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let of_file = || self.of_file.as_ref().ok()?.get(name).cloned();
        self.of_environment(name).or_else(of_file)
    }

    pub fn of_environment(&self, name: &str) -> Option<String> {
        from_environment(name).filter(|_| self.needs != Needs::NoEnvironment)
    }

    /// Whether `env_file` sets a variable that no value has asked for so far.
    pub fn is_unused_in_file(&self, name: &str) -> bool {
        self.of_file.as_ref().is_ok_and(|values| values.contains_key(name))
            && !self.uses.borrow().contains_key(name)
    }

    pub fn into_uses(self) -> BTreeMap<String, VariableUse> {
        self.uses.into_inner()
    }

    /// Reads the value of a key that may have variables.
    pub fn expand<T>(
        &self,
        table: &Table,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<Expanded<T>>, ConfigError> {
        let Some(written) = table.get(key, values::scalar)? else { return Ok(None) };
        let (full_key, mut lacking) = (table.name_of(key), None);
        let text = substitute(&written, |name, fallback| {
            self.note_use(name, &full_key, fallback.is_none());
            self.value(name, fallback).unwrap_or_else(|problem| {
                lacking.get_or_insert(problem);
                String::new()
            })
        });
        let error = |problem: String| table.error(key, &problem);
        match (text.map_err(error)?, lacking) {
            (text, None) => read(&text).map(|value| Some(Ok(value))).map_err(error),
            (_, Some(problem)) if self.is_needed(&full_key) => Err(error(problem)),
            (_, Some(problem)) => Ok(Some(Err(Unset(error(problem))))),
        }
    }

    fn value(&self, name: &str, fallback: Option<&str>) -> Result<String, String> {
        match (
            self.get(name).filter(|value| fallback.is_none() || !value.is_empty()),
            fallback,
            &self.of_file,
        ) {
            (Some(value), ..) => Ok(value),
            // The file may well set it, and then the fallback would be wrong.
            (None, _, Err(problem)) => Err(format!("the environment variable {name} is not set; {problem}")),
            (None, Some(fallback), _) => Ok(fallback.to_owned()),
            (None, None, _) => Err(format!("the environment variable {name} is not set")),
        }
    }

    /// What one type needs is known only once its keys are merged with the defaults.
    fn is_needed(&self, key: &str) -> bool {
        match self.needs {
            Needs::All => true,
            Needs::Stores | Needs::StoresWithoutTypes => matches!(key, "database.url" | "redis.url"),
            Needs::Type(_) | Needs::Nothing | Needs::NoEnvironment => false,
        }
    }

    fn note_use(&self, name: &str, key: &str, is_required: bool) {
        let mut uses = self.uses.borrow_mut();
        let of_name = uses.entry(name.to_owned()).or_default();
        of_name.required |= is_required;
        of_name.keys.insert(key.to_owned());
    }
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
