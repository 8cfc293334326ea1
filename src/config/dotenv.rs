//! Reads the files that `env_file` names.

use super::{substitute::substitute, text_file};
use dotenv::{EnvLoader, EnvSequence, Error};
use std::{collections::HashMap, path::Path};

const MOST_MEBIBYTES: u64 = 1;
/// How deep values may name others. This is also how a circle is found.
const MOST_STEPS: usize = 5;

/// The variables outside the file, which its values may name.
pub type Outside<'a> = &'a dyn Fn(&str) -> Option<String>;

/// An error never quotes a value, since that may be a password.
pub fn read(path: &Path, outside: Outside) -> Result<HashMap<String, String>, String> {
    let shown = path.display();
    let text =
        text_file::read(path, MOST_MEBIBYTES).map_err(|error| format!("cannot read {shown}: {error}"))?;
    parse(&text, outside).map_err(|problem| format!("{shown}:{problem}"))
}

/// As in Laravel's `.env`, only `${NAME}` is expanded. The crate would expand a bare `$` too, which is more often a part
/// of a password. So it is asked only which values are in single quotes: those that its expansion leaves alone.
fn parse(text: &str, outside: Outside) -> Result<HashMap<String, String>, String> {
    let load = |expands| {
        let loader = EnvLoader::with_reader(text.as_bytes()).sequence(EnvSequence::InputOnly);
        loader.substitution(expands).load().map(HashMap::from_iter).map_err(|error| match error {
            Error::Parse(error, _) => format!("{}: {}", error.line(), error.kind()),
            other => format!(" {other}"),
        })
    };
    let written = load(false)?;
    if !written.values().any(|value| value.contains("${")) {
        return Ok(written);
    }
    let file = EnvFile { expanded_by_crate: load(true)?, written, outside };
    let value =
        |name: &String| Ok((name.clone(), file.value(name, 0).map_err(|it| format!(" {name}: {it}"))?));
    file.written.keys().map(value).collect()
}

struct EnvFile<'a> {
    written: HashMap<String, String>,
    expanded_by_crate: HashMap<String, String>,
    outside: Outside<'a>,
}

impl EnvFile<'_> {
    /// A value that names itself, as `PATH=${PATH}:/opt/bin` does, means the one outside.
    fn value(&self, name: &str, steps: usize) -> Result<String, String> {
        let written = self.written.get(name).cloned().unwrap_or_default();
        if self.expanded_by_crate.get(name) == Some(&written) {
            return Ok(written);
        } else if steps > MOST_STEPS {
            return Err("the values name each other in a circle, or through more than five others".to_owned());
        }
        let mut failure = None;
        let text = substitute(&written, |named, fallback| {
            let value = match named != name && self.written.contains_key(named) {
                true => self.value(named, steps + 1),
                false => (self.outside)(named)
                    .or(fallback.map(str::to_owned))
                    .ok_or_else(|| format!("{named} is not set")),
            };
            let value = value.map_err(|problem| failure = Some(problem)).unwrap_or_default();
            fallback.filter(|_| value.is_empty()).map_or(value, str::to_owned)
        })?;
        failure.map_or(Ok(text), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_mean_what_people_type() {
        let text = "# secrets\nexport APP = shop # ours\nPASSWORD=pa$$w#rd\nSPACED=two words\n\
                    FROM=\"${APP} team\"\nLITERAL='${APP}'\nKEY=\"a\nb\"\nEMPTY=\n\
                    URL=u:${PASSWORD}@$h\nPATH=${PATH}:/opt\n";
        let expected = [
            ("APP", "shop"),
            ("PASSWORD", "pa$$w#rd"),
            ("SPACED", "two words"),
            ("FROM", "shop team"),
            ("LITERAL", "${APP}"),
            ("KEY", "a\nb"),
            ("EMPTY", ""),
            ("URL", "u:pa$$w#rd@$h"),
            ("PATH", "/bin:/opt"),
        ];
        let expected = HashMap::from(expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let outside = |name: &str| (name == "PATH").then(|| "/bin".to_owned());
        assert_eq!(parse(text, &outside).unwrap(), expected);
        assert_eq!(parse("A=${TYPO}/x", &outside).unwrap_err(), " A: TYPO is not set");
        assert!(parse("A=${B}\nB=${A}", &outside).unwrap_err().contains("in a circle"));
    }
}
