//! Statements that read alike on every database. Values only ever travel as bound parameters.
//!
//! In the text, `?` is the next argument, `@jobs` a table with its prefix, `@jobs[by_stage]` that table
//! read through one index, and `$now` a word that [`Dialect::word`] expands.

use super::dialect::Dialect;
use crate::domain::gate::GateName;
use crate::domain::ids::{ClaimId, Fence, JobId, NodeId, Token};
use crate::domain::state::{Reason, Stage, State};
use crate::domain::time::Time;
use sea_orm::{Statement, Value};
use std::borrow::Cow;

macro_rules! sql {
    ($text:expr $(, $arg:expr)* $(,)?) => {
        $crate::store::sql::Sql::new($text, vec![$($crate::store::sql::Arg::from($arg)),*])
    };
}
pub(super) use sql;

pub struct Sql {
    text: Cow<'static, str>,
    args: Vec<Arg>,
}

pub enum Arg {
    One(Param),
    /// Follows `IN`. Never empty.
    List(Vec<Param>),
    /// A value for each row, chosen by column `key`. `keys` are sorted.
    PerRow {
        key: &'static str,
        keys: Vec<Param>,
        values: Vec<Param>,
    },
    Nested(Sql),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Param {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl Param {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Integer(None) | Self::Text(None) | Self::Bytes(None))
    }

    /// A value of the same kind that is not among `values`.
    fn absent_from(&self, values: &[Self]) -> Self {
        let mut candidates = (0..=values.len()).map(|n| match self {
            Self::Integer(_) => (i64::MIN + n as i64).into(),
            Self::Text(_) => "?".repeat(n).into(),
            Self::Bytes(_) => vec![0; n].into(),
        });
        candidates.find(|it| !values.contains(it)).unwrap_or_else(|| self.clone())
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            _ => 8,
        }
    }
}

macro_rules! params {
    ($($type:ty => $kind:ident($convert:expr),)+) => {$(
        impl From<Option<$type>> for Param {
            fn from(value: Option<$type>) -> Self {
                Self::$kind(value.map($convert))
            }
        }

        impl From<$type> for Param {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }
    )+};
}

params! {
    i64 => Integer(i64::from),
    bool => Integer(i64::from),
    usize => Integer(|count| count as i64),
    Time => Integer(|time| time.0),
    JobId => Integer(|id| id.0),
    NodeId => Integer(|id| id.0),
    ClaimId => Integer(|id| id.0),
    Token => Integer(|token| token.0),
    Fence => Integer(|fence| fence.0),
    Stage => Integer(|stage| stage as i64),
    State => Integer(|state| state as i64),
    String => Text(String::from),
    &str => Text(String::from),
    Reason => Text(|reason| reason.to_string()),
    Vec<u8> => Bytes(Vec::from),
    &[u8] => Bytes(Vec::from),
    &GateName => Bytes(|gate| gate.as_str().into()),
}

impl<T: Into<Param>> From<T> for Arg {
    fn from(value: T) -> Self {
        Self::One(value.into())
    }
}

impl From<Sql> for Arg {
    fn from(sql: Sql) -> Self {
        Self::Nested(sql)
    }
}

pub fn list<T: Into<Param>>(items: impl IntoIterator<Item = T>) -> Arg {
    Arg::List(items.into_iter().map(Into::into).collect())
}

impl Sql {
    pub fn new(text: impl Into<Cow<'static, str>>, args: Vec<Arg>) -> Self {
        Self { text: text.into(), args }
    }

    pub fn join(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        let args: Vec<Arg> = parts.into_iter().map(Arg::Nested).collect();
        Self::new(vec!["?"; args.len()].join(separator), args)
    }

    pub fn render(self, dialect: Dialect, prefix: &str) -> Statement {
        let mut writer = Writer { dialect, prefix, text: String::new(), values: Vec::new() };
        writer.sql(self);
        Statement::from_sql_and_values(dialect.backend(), writer.text, writer.values)
    }
}

struct Writer<'a> {
    dialect: Dialect,
    prefix: &'a str,
    text: String,
    values: Vec<Value>,
}

impl Writer<'_> {
    fn sql(&mut self, sql: Sql) {
        let (mut rest, mut args) = (&*sql.text, sql.args.into_iter());
        while let Some(at) = rest.find(['?', '@', '$']) {
            self.text += &rest[..at];
            let (sign, after) = rest[at..].split_at(1);
            let (word, mut after) = after
                .split_at(after.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap_or(after.len()));
            if sign == "?" {
                args.next().into_iter().for_each(|arg| self.arg(arg));
            } else if sign == "$" {
                self.text += self.dialect.word(word).unwrap_or(word);
            } else {
                let table = format!("{}{word}", self.prefix);
                self.text += &table;
                if let Some((index, beyond)) = after.strip_prefix('[').and_then(|hint| hint.split_once(']')) {
                    self.text += &self.dialect.index_hint(&table, index);
                    after = beyond;
                }
            }
            rest = after;
        }
        self.text += rest;
    }

    fn arg(&mut self, arg: Arg) {
        let is_postgres = self.dialect == Dialect::Postgres;
        match arg {
            Arg::One(param) => self.param(param),
            Arg::Nested(sql) => self.sql(sql),
            Arg::List(items) if is_postgres => {
                self.text.truncate(self.text.len() - "IN ".len());
                self.text += "= ANY(";
                self.array(items);
                self.text += ")";
            }
            Arg::List(items) => {
                for (at, item) in padded(items).enumerate() {
                    self.text += if at == 0 { "(" } else { "," };
                    self.param(item);
                }
                self.text += ")";
            }
            Arg::PerRow { mut values, .. } if values.iter().all(|value| *value == values[0]) => {
                values.pop().into_iter().for_each(|value| self.param(value));
            }
            Arg::PerRow { key, keys, values } if is_postgres => {
                // sea-query's arrays cannot hold null, so a stand-in goes in its place.
                let stand_in = values[0].absent_from(&values);
                self.text += "NULLIF((";
                self.array(values.into_iter().map(|it| if it.is_null() { stand_in.clone() } else { it }));
                self.text += &format!(")[width_bucket({key}, ");
                self.array(keys);
                self.text += ")], ";
                self.param(stand_in);
                self.text += ")";
            }
            Arg::PerRow { key, keys, values } => {
                self.text += &format!("CASE {key}");
                let nulls = keys.len().next_power_of_two() - keys.len();
                let filler = (Param::Integer(None), Param::Integer(None));
                for (key, value) in keys.into_iter().zip(values).chain(std::iter::repeat_n(filler, nulls)) {
                    self.text += " WHEN ";
                    self.param(key);
                    self.text += " THEN ";
                    self.param(value);
                }
                self.text += " END";
            }
        }
    }

    fn param(&mut self, param: Param) {
        self.bind(match param {
            Param::Integer(value) => value.into(),
            Param::Text(value) => value.into(),
            Param::Bytes(value) => value.into(),
        });
    }

    /// Leaves out nulls.
    fn array(&mut self, items: impl IntoIterator<Item = Param>) {
        let (mut integers, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        for item in items {
            match item {
                Param::Integer(value) => integers.extend(value),
                Param::Text(value) => texts.extend(value),
                Param::Bytes(value) => blobs.extend(value),
            }
        }
        self.bind(match (texts.is_empty(), blobs.is_empty()) {
            (false, _) => texts.into(),
            (_, false) => blobs.into(),
            _ => integers.into(),
        });
    }

    fn bind(&mut self, value: Value) {
        self.values.push(value);
        match self.dialect {
            Dialect::Postgres => self.text += &format!("${}", self.values.len()),
            _ => self.text.push('?'),
        }
    }
}

/// Repeats the last item up to a power of two, so that a few prepared statements serve every length.
fn padded(items: Vec<Param>) -> impl Iterator<Item = Param> {
    let (last, missing) = (items.last().cloned(), items.len().next_power_of_two() - items.len());
    items.into_iter().chain(std::iter::repeat_n(last, missing).flatten())
}
