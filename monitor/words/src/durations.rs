//! Parses a length of time as people type it, in English or Chinese.

use std::time::Duration;

/// Each Chinese unit with its English form. They are replaced in order, so each comes before any
/// shorter unit that it contains.
const CHINESE_UNITS: [(&str, &str); 16] = [
    ("半个小时", "30m"),
    ("半小时", "30m"),
    ("个小时", "h"),
    ("小时", "h"),
    ("时", "h"),
    ("分钟", "m"),
    ("分", "m"),
    ("毫秒", "ms"),
    ("秒钟", "s"),
    ("秒", "s"),
    ("天", "d"),
    ("个星期", "w"),
    ("星期", "w"),
    ("周", "w"),
    ("个月", "months"),
    ("年", "y"),
];

/// Parses `2h`, `2H`, `1h 30m`, `2小时`, `10分钟` and the like.
pub(crate) fn parse(written: &str) -> Option<Duration> {
    let text = half_width(written);
    // A capital M means months in a config file, but minutes to someone who also types 2H. So it is
    // refused.
    let mut units = text.split(|c: char| !c.is_ascii_alphabetic());
    if units.any(|unit| unit == "M") {
        return None;
    }
    // "2个半小时" is two and a half hours, and must not become 230 minutes.
    let text = text.replace("个半小时", "h30m");
    if text.contains('半') && !text.trim_start().starts_with('半') {
        return None;
    }
    let english = CHINESE_UNITS
        .iter()
        .fold(text.to_lowercase(), |text, (chinese, unit)| {
            text.replace(chinese, unit)
        });
    humantime::parse_duration(english.trim()).ok()
}

/// Replaces the full-width digits, letters and signs that a Chinese keyboard types by their ASCII
/// forms.
pub fn half_width(text: &str) -> String {
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(c as u32 - 0xFEE0).unwrap_or(c),
        '\u{3000}' => ' ',
        _ => c,
    };
    text.chars().map(narrow).collect()
}

#[cfg(test)]
mod tests {
    use chrono_tz::Tz;
    use towpath_config::Language;

    use super::*;
    use crate::Locale;

    #[test]
    fn a_length_of_time_is_read_in_either_language() {
        let locale = Locale {
            language: Language::Chinese,
            zone: Tz::UTC,
        };
        for (written, minutes) in [
            ("2h", 120),
            (" 2H ", 120),
            ("2小时", 120),
            ("２ 个小时", 120),
            ("10分钟", 10),
            ("1小时30分", 90),
            ("半小时", 30),
            ("2个半小时", 150),
            ("3天", 3 * 1440),
            ("10 MIN", 10),
        ] {
            assert_eq!(
                locale.parse_duration(written),
                Ok(Duration::from_secs(minutes * 60)),
                "{written}"
            );
        }
        for written in ["", "2", "30M", "2半小时", "soon", "-1h"] {
            assert!(
                locale
                    .parse_duration(written)
                    .unwrap_err()
                    .contains("不是有效的时长"),
                "{written}"
            );
        }
    }
}
