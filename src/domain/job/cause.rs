//! Why a job failed, in one line, and which failures are alike.

use crate::domain::readable_json::{is_json, on_one_line};
use crate::domain::{digest::hash, words::printable, words::shortened};
use std::{fmt, str::FromStr};

const MOST_CHARACTERS: usize = 300;
const SIGNS_OF_AN_ERROR: [&str; 4] = ["error", "exception", "fatal", "panic"];

#[derive(Clone, Debug)]
pub struct Cause {
    text: String,
    id: CauseId,
}

/// Shared by causes that differ only in their numbers, ids and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CauseId(u64);

impl Cause {
    /// `code` is the attempt's exit code or status. An error that says no more than that is joined by the line of
    /// `output` that most likely names the cause.
    pub fn new(error: &str, code: Option<i64>, output: &str) -> Self {
        let is_bare = code.is_some_and(|code| is_only_the_code(error, code));
        let text = match is_bare.then(|| telling_line(output)).flatten() {
            Some(line) => format!("{error}: {}", printable(&line)),
            None => error.to_owned(),
        };
        let words =
            text.split(|c: char| !c.is_alphanumeric() && !"@.-_".contains(c)).filter(|word| !word.is_empty());
        let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit() || c == '@');
        let pattern = Vec::from_iter(words.map(|word| if varies(word) { "#" } else { word })).join(" ");
        Self { id: CauseId(hash(&format!("{code:?} {pattern}"))), text: shortened(&text, MOST_CHARACTERS) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn id(&self) -> CauseId {
        self.id
    }
}

fn is_only_the_code(error: &str, code: i64) -> bool {
    error == format!("exit code {code}") || error.starts_with(&format!("HTTP {code}"))
}

/// Python ends with its error, but PHP and Node follow theirs with a stack trace.
fn telling_line(output: &str) -> Option<String> {
    if is_json(output) {
        return Some(on_one_line(output));
    }
    let plain = anstream::adapter::strip_str(output).to_string();
    // The lines of a web server's error page say no more than its status.
    let says_something = |line: &&str| !line.is_empty() && !line.starts_with('<');
    let last_first = || plain.split(['\n', '\r']).rev().map(str::trim).filter(says_something);
    let names_an_error = |line: &&str| {
        let is_frame = ["at ", "#", "File ", "thrown in "].iter().any(|start| line.starts_with(start));
        let line = line.to_lowercase();
        !is_frame && SIGNS_OF_AN_ERROR.iter().any(|sign| line.contains(sign))
    };
    last_first().find(names_an_error).or_else(|| last_first().next()).map(str::to_owned)
}

impl fmt::Display for CauseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for CauseId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit_1(output: &str) -> Cause {
        Cause::new("exit code 1", Some(1), output)
    }

    #[test]
    fn a_bare_exit_code_is_joined_by_the_line_that_names_the_error() {
        for (output, line) in [
            ("Traceback:\n  File \"errors.py\", line 1\nKeyError: 'id'\n", "KeyError: 'id'"),
            (
                "PHP Fatal error: no db\n#0 ErrorHandler.php\n  thrown in Error.php on line 3",
                "PHP Fatal error: no db",
            ),
            ("TypeError: x is null\n    at onError (a.js:1)\n\nNode.js v20.1.0\n", "TypeError: x is null"),
            ("{\n  \"message\": \"\\u8ba2\\u5355 \\/a\"\n}\n", r#"{"message":"订单 /a"}"#),
            ("copying\n\x1b[31mdisk full\x1b[0m\n\n", "disk full"),
        ] {
            assert_eq!(exit_1(output).text(), format!("exit code 1: {line}"));
        }
        assert_eq!(Cause::new("HTTP 502", Some(502), "<html>\n<h1>Error</h1>\n</html>").text(), "HTTP 502");
        assert_eq!(Cause::new("card declined", Some(1), "noise").text(), "card declined");
    }

    #[test]
    fn causes_are_alike_in_spite_of_their_ids_but_not_their_codes() {
        assert_eq!(exit_1("no order 17 for a@b.example").id(), exit_1("no order 2041 for c@d.example").id());
        assert_ne!(
            exit_1(r#"{"error":"declined","id":1}"#).id(),
            exit_1(r#"{"error":"expired","id":1}"#).id()
        );
        let long = |id: &str| exit_1(&format!("order {id}: {}", "no luck ".repeat(50))).id();
        assert_eq!(long("7"), long("7000"));
        assert_ne!(exit_1("no order 17").id(), exit_1("no customer 17").id());
        assert_ne!(exit_1("").id(), Cause::new("exit code 2", Some(2), "").id());
    }
}
