//! Fills in `${NAME}` in a string value from the environment.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use towpath_wire::cause;

use super::ValueError;

/// Replaces every `${NAME}` by what `lookup` gives. `$${` stands for `${` itself.
pub(crate) fn expand_variables(
    written: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<String, ValueError> {
    let mut text = String::new();
    let mut rest = written;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            text.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or_else(|| {
            cause!(
                "config-variable-unclosed",
                "{opening} has no closing {closing}; write ${opening} for the two signs",
                opening = "${",
                closing = "}"
            )
        })?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(cause!(
                "config-variable-name",
                "a variable's name has only letters, digits and _; write ${opening} for the two signs",
                opening = "${"
            )
            .into());
        }
        let unset = || ValueError {
            why: cause!(
                "config-variable-unset",
                "the environment variable {name} is not set",
                name
            ),
            is_unset_variable: true,
        };
        let value = lookup(name).ok_or_else(unset)?;
        text.push_str(before);
        // A password may hold any character, and must not change the meaning of its URL.
        let follows_user = text
            .split_once("://")
            .is_some_and(|(_, login)| login.contains(':'));
        let is_url_password = follows_user && after.contains('@');
        if is_url_password {
            text.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            text.push_str(&value);
        }
        rest = after;
    }
    Ok(text + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in() {
        let cases = [
            ("${A}/in", Ok("p/w#1@%/in")),
            (
                "amqp://jx:${A}@host/%2f",
                Ok("amqp://jx:p%2Fw%231%40%25@host/%2f"),
            ),
            ("$${A} $5", Ok("${A} $5")),
            ("${B}", Err("the environment variable B is not set")),
            (
                "${A",
                Err("${ has no closing }; write $${ for the two signs"),
            ),
        ];
        for (written, expected) in cases {
            let got = expand_variables(written, |name| (name == "A").then(|| "p/w#1@%".into()))
                .map_err(|error| error.why);
            assert_eq!(
                got.as_deref().map_err(towpath_wire::Cause::as_str),
                expected,
                "{written}"
            );
        }
    }
}
