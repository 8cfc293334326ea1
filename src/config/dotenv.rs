//! Reads the files that `env_file` names.

use super::text_file;
use dotenv::{EnvLoader, EnvSequence, Error};
use std::{collections::HashMap, path::Path};

const MOST_MEBIBYTES: u64 = 1;

/// An error never quotes a line, since that may hold a password.
pub fn read(path: &Path) -> Result<HashMap<String, String>, String> {
    let shown = path.display();
    let text =
        text_file::read(path, MOST_MEBIBYTES).map_err(|error| format!("cannot read {shown}: {error}"))?;
    parse(&text).map_err(|error| match error {
        Error::Parse(error, _) => format!("{shown}:{}: {}", error.line(), error.kind()),
        other => format!("{shown}: {other}"),
    })
}

/// Only a value with a `${NAME}` is expanded, as in Laravel's `.env`. Any other `$` is more likely part of a password.
fn parse(text: &str) -> Result<HashMap<String, String>, Error> {
    let loader = || EnvLoader::with_reader(text.as_bytes()).sequence(EnvSequence::InputOnly);
    let mut values = HashMap::from_iter(loader().load()?);
    if values.values().any(|value| value.contains("${")) {
        for (name, expanded) in loader().substitution(true).load()? {
            if let Some(value) = values.get_mut(&name).filter(|value| value.contains("${")) {
                *value = expanded;
            }
        }
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_mean_what_people_type() {
        let text = "# secrets\nexport APP = shop # ours\nPASSWORD=pa$$w#rd\nSPACED=two words\n\
                    FROM=\"${APP} team\"\nLITERAL='${APP}'\nKEY=\"a\nb\"\nEMPTY=\n";
        let expected = [
            ("APP", "shop"),
            ("PASSWORD", "pa$$w#rd"),
            ("SPACED", "two words"),
            ("FROM", "shop team"),
            ("LITERAL", "${APP}"),
            ("KEY", "a\nb"),
            ("EMPTY", ""),
        ];
        let expected = HashMap::from(expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(parse(text).unwrap(), expected);
    }
}
