//! `${NAME}` in a string value.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::setting::Fault;

/// Fills in every variable. `$${` stands for `${` itself.
pub(crate) fn expand(written: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, Fault> {
    let (mut text, mut rest) = (String::new(), written);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            text.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) =
            after.split_once('}').ok_or("${ has no closing }; write $${ for the two signs")?;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(
                "a variable's name has only letters, digits and _; write $${ for the two signs".into()
            );
        }
        let unset = || Fault { why: format!("the environment variable {name} is not set"), unset: true };
        let value = lookup(name).ok_or_else(unset)?;
        text.push_str(before);
        // A password is whatever its owner chose, and must not change the meaning of its URL.
        if text.split_once("://").is_some_and(|(_, login)| login.contains(':')) && after.contains('@') {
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
            ("amqp://jx:${A}@host/%2f", Ok("amqp://jx:p%2Fw%231%40%25@host/%2f")),
            ("$${A} $5", Ok("${A} $5")),
            ("${B}", Err("the environment variable B is not set")),
            ("${A", Err("${ has no closing }; write $${ for the two signs")),
        ];
        for (written, expected) in cases {
            let got =
                expand(written, |name| (name == "A").then(|| "p/w#1@%".into())).map_err(|fault| fault.why);
            assert_eq!(got.as_deref().map_err(String::as_str), expected, "{written}");
        }
    }
}
