//! `args`: fields of the payload as arguments of a command.

use super::{payload::Payload, template::Template};

/// Linux takes no argument of this length.
const TOO_LONG_BYTES: usize = 128 << 10;
/// Half of what Linux usually allows for all arguments and the environment.
const MOST_BYTES_IN_ALL: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Arguments(pub Vec<Template>);

impl Arguments {
    /// One that is exactly `{name?}` is left out if the payload lacks that field.
    pub fn render(&self, payload: &Payload) -> Result<Vec<String>, String> {
        let (mut arguments, mut bytes) = (Vec::new(), 0);
        for template in &self.0 {
            let Some(argument) = template.text_of("args", payload)? else { continue };
            let written = template.as_str();
            bytes += argument.len();
            if argument.contains('\0') {
                return Err(format!("the argument {written:?} in args would have a NUL character"));
            } else if argument.len() >= TOO_LONG_BYTES {
                return Err(format!("the argument {written:?} in args would reach the limit of 128 KiB"));
            } else if bytes > MOST_BYTES_IN_ALL {
                return Err("args would be past the limit of 1 MiB in all".to_owned());
            }
            arguments.push(argument);
        }
        Ok(arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(templates: &[&str], value: &str) -> Result<Vec<String>, String> {
        let arguments = Arguments(templates.iter().map(|text| Template::parse(text).unwrap()).collect());
        arguments.render(&Payload::parse(serde_json::json!({ "v": value }).to_string().as_bytes()).unwrap())
    }

    #[test]
    fn an_empty_value_is_an_argument_and_an_absent_one_is_not() {
        assert_eq!(render(&["{v}", "{other?}", "--v={v}"], "").unwrap(), ["", "--v="]);
    }

    #[test]
    fn what_cannot_be_an_argument_is_refused() {
        let longest = "x".repeat(TOO_LONG_BYTES - 1);
        assert!(render(&["{v}"; 8], &longest).is_ok());
        assert!(render(&["{v}"; 9], &longest).unwrap_err().contains("1 MiB"));
        assert!(render(&["x{v}"], &longest).unwrap_err().contains("128 KiB"));
        assert!(render(&["{v}"], "a\0b").unwrap_err().contains("NUL"));
    }
}
