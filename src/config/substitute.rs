//! The syntax of `${VAR}`, in the config and in env files.

/// Replaces each `${VAR}` and `${VAR:-fallback}`. `$${` is a literal `${`.
pub fn substitute(
    text: &str,
    mut value_of: impl FnMut(&str, Option<&str>) -> String,
) -> Result<String, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            done.extend([before, "${"]);
            rest = after;
            continue;
        }
        let malformed = "a variable is written ${NAME} or ${NAME:-fallback}, and a literal ${ as $${";
        let (inside, after) = after.split_once('}').ok_or(malformed)?;
        let (name, fallback) =
            inside.split_once(":-").map_or((inside, None), |(name, fallback)| (name, Some(fallback)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(malformed.to_owned());
        }
        done.extend([before, &value_of(name, fallback)]);
        rest = after;
    }
    Ok(done + rest)
}
