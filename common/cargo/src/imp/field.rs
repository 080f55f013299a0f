//! Fits values into the characters and widths of Cargo-IMP's fields, and takes fields apart.

/// The pattern of a flight number with its carrier.
pub(super) const FLIGHT: &str = "[A-Z0-9]{2}[0-9]{1,4}[A-Z]?";

/// Fits free text into `width` characters. Each character that Cargo-IMP lacks becomes a space, so
/// no text can end its field or its line.
pub(super) fn text(text: &str, width: usize) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() || ".-".contains(c) {
            c.to_ascii_uppercase()
        } else {
            ' '
        }
    };
    String::from_iter(text.chars().take(width).map(allowed))
}

/// Fits a code into `width` characters, keeping only letters and digits.
pub(super) fn code(text: &str, width: usize) -> String {
    String::from_iter(text.chars().filter(char::is_ascii_alphanumeric).take(width))
        .to_ascii_uppercase()
}

/// Fits an account, a post code or the like. One that is too long is left out, since a part of it
/// would identify something else.
pub(super) fn identifier(id: &str, width: usize) -> String {
    if id.is_ascii() && id.len() <= width {
        text(id, width)
    } else {
        String::new()
    }
}

/// Fits a number by dropping decimals. If its whole part is too long, it is left out, never cut.
pub(super) fn number(text: &str, width: usize) -> &str {
    match fields!(text, r"([0-9]*)(?:\.[0-9]*)?") {
        Some([whole]) if whole.len() <= width => {
            text[..text.len().min(width)].trim_end_matches('.')
        }
        _ => "",
    }
}

/// Breaks a long text into at most `lines` lines of `width` characters.
pub(super) fn wrap(long: &str, width: usize, lines: usize) -> Vec<String> {
    text(long, width * lines)
        .as_bytes()
        .chunks(width)
        .map(|line| String::from_utf8_lossy(line).trim_end().into())
        .collect()
}

/// Undoes [`wrap`]. No space is added after a full line, which may end in the middle of a word.
pub(super) fn join_wrapped<'a>(lines: impl Iterator<Item = &'a str>, width: usize) -> String {
    String::from_iter(lines.flat_map(|line| [line, if line.len() < width { " " } else { "" }]))
        .trim()
        .to_owned()
}

/// Splits a line at its slashes into `N` fields. The last gets all the rest, and missing ones are
/// empty.
pub(super) fn split_fields<const N: usize>(line: &str) -> [String; N] {
    let mut parts = line.splitn(N, '/');
    std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned())
}

/// Wraps remarks into at most `lines` lines in all.
pub(super) fn remarks(all: &[String], lines: usize) -> impl Iterator<Item = String> {
    all.iter()
        .flat_map(move |remark| wrap(remark, 65, lines))
        .take(lines)
}

/// Fills an empty field. Returns `None` if the field has a value already.
pub(super) fn set_once(field: &mut String, value: &str) -> Option<()> {
    if !field.is_empty() {
        return None;
    }
    *field = value.into();
    Some(())
}
