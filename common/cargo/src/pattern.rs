//! The `fields!` macro, with which every reader in this crate takes a line apart.

/// Matches a whole text against a regular expression, and returns its capture groups as an array.
///
/// The parts of the pattern are concatenated, and compiled once. The result is `None` if the text
/// does not match. A group that took no part in the match is empty. So `fields!(text, "[A-Z]") ==
/// Some([])` only tests for a match.
macro_rules! fields {
    ($text:expr, $($pattern:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new(&["^(?:", $($pattern),+, ")$"].concat()).expect("the pattern is valid")
        });
$crate::pattern::capture_groups(&PATTERN, $text)
    }};
}

pub(crate) fn capture_groups<'a, const N: usize>(
    pattern: &regex_lite::Regex,
    text: &'a str,
) -> Option<[&'a str; N]> {
    let found = pattern.captures(text)?;
    Some(std::array::from_fn(|group| {
        found.get(group + 1).map_or("", |part| part.as_str())
    }))
}
