//! Text search, as the console's search boxes and `towpath logs` do it.

use unicode_normalization::UnicodeNormalization;

/// Matches any part of a text, in any letter case and in composed or decomposed Unicode. `*`
/// matches anything.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextPattern(String);

impl TextPattern {
    pub fn new(typed: &str) -> Self {
        Self(normalize(typed))
    }

    pub fn matches(&self, text: &str) -> bool {
        let text = normalize(text);
        let after = |rest, piece| str::split_once(rest, piece).map(|(_, after)| after);
        self.0.split('*').try_fold(text.as_str(), after).is_some()
    }

    /// The part before the first `*`, in lower case.
    pub fn prefix(&self) -> &str {
        self.0.split('*').next().unwrap_or_default()
    }

    /// Returns pieces that every matching text contains in this order, once it is in lower case. A
    /// database can narrow a search by them.
    pub fn pieces_in_lower_case(&self) -> Vec<&str> {
        self.pieces(has_one_spelling)
    }

    /// As [`Self::pieces_in_lower_case`], for a database that can lower only ASCII letters.
    pub fn pieces_in_ascii_lower_case(&self) -> Vec<&str> {
        self.pieces(|c| c.is_ascii() || (has_one_spelling(c) && !c.is_lowercase()))
    }

    fn pieces(&self, is_kept: fn(char) -> bool) -> Vec<&str> {
        self.0
            .split(|c| c == '*' || !is_kept(c))
            .filter(|piece| !piece.is_empty())
            .collect()
    }
}

/// Converts to lower case and composed Unicode.
fn normalize(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Greek has a second small sigma for the end of a word, and a part of a word may end anywhere.
    text.to_lowercase().replace('ς', "σ").nfc().collect()
}

/// Whether lower-case text has only one way to write this character.
fn has_one_spelling(character: char) -> bool {
    character != 'σ' && character.nfd().eq([character])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_matches_in_any_case_and_form() {
        for (typed, text) in [
            ("20261231", "Z_NAFP_20261231_a.grb"),
            ("wind/über", "wind/U\u{308}ber"),
            ("ПРОГНОЗ.TXT", "a/Прогноз.txt"),
            ("ΟΔΟΣ", "οδοστρωμα"),
            ("雷达*.BIN", "x/雷达/100%.bin"),
        ] {
            let pattern = TextPattern::new(typed);
            assert!(pattern.matches(text), "{typed}");
            assert!(
                pattern
                    .pieces_in_lower_case()
                    .iter()
                    .all(|piece| text.to_lowercase().contains(piece))
            );
            let ascii = text.to_ascii_lowercase();
            assert!(
                pattern
                    .pieces_in_ascii_lower_case()
                    .iter()
                    .all(|piece| ascii.contains(piece))
            );
        }
        for (typed, text) in [
            ("b*a", "ab"),
            ("a*a", "a"),
            ("über", "ober"),
            ("1_0", "100"),
        ] {
            assert!(!TextPattern::new(typed).matches(text), "{typed}");
        }
    }
}
