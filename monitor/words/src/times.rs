//! Parses a point in time as people type it, in English or Chinese.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};

use crate::durations::{self, half_width};

/// The words for days, each with how many days ago that is.
const DAY_WORDS: [(&str, i64); 7] = [
    ("today", 0),
    ("今天", 0),
    ("今日", 0),
    ("yesterday", 1),
    ("昨天", 1),
    ("昨日", 1),
    ("前天", 2),
];

/// What someone typed. The caller applies the time zone.
pub(crate) enum ParsedTime {
    /// A day without a time.
    Day(NaiveDate),
    /// A time on the reader's clock.
    Local(NaiveDateTime),
    /// A time that does not depend on the zone.
    Instant(DateTime<Utc>),
}

/// Parses a time with its UTC offset, a local day or time, or how long ago it was. `today` is the
/// reader's date at `now`.
pub(crate) fn parse(written: &str, now: DateTime<Utc>, today: NaiveDate) -> Option<ParsedTime> {
    let text = half_width(written);
    let text = text.trim();
    if let Ok(time) = text.parse() {
        return Some(ParsedTime::Instant(time));
    }
    parse_local(&text.to_lowercase(), today)
        .or_else(|| parse_ago(text, now).map(ParsedTime::Instant))
}

/// Parses a day, a time of today, or a day with a time.
fn parse_local(text: &str, today: NaiveDate) -> Option<ParsedTime> {
    let (day, rest) = leading_day(text, today).unwrap_or((today, text));
    if rest.is_empty() && !text.is_empty() {
        return Some(ParsedTime::Day(day));
    }
    let clock = rest
        .trim_start_matches([' ', 't'])
        .replace('点', ":")
        .replace('分', "");
    let clock = if clock.ends_with(':') {
        clock + "00"
    } else {
        clock
    };
    Some(ParsedTime::Local(day.and_time(clock.parse().ok()?)))
}

/// Returns the day that the text starts with, and the rest of the text.
fn leading_day(text: &str, today: NaiveDate) -> Option<(NaiveDate, &str)> {
    let named = DAY_WORDS.iter().find_map(|(word, days_ago)| {
        Some((today - TimeDelta::days(*days_ago), text.strip_prefix(word)?))
    });
    // The year must have four digits, since 01/02/03 could be read in three ways.
    let starts_with_year = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
    let forms = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y%m%d"];
    let dated = || {
        forms
            .iter()
            .find_map(|form| NaiveDate::parse_and_remainder(text, form).ok())
    };
    named.or_else(|| dated().filter(|_| starts_with_year))
}

/// Parses `now`, `2h`, `2h ago` and their Chinese forms. The result is never before 1970.
fn parse_ago(text: &str, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
    if text.eq_ignore_ascii_case("now") || text == "现在" {
        return Some(now);
    }
    let length = ["ago", "以前", "之前", "前"]
        .iter()
        .find_map(|word| text.strip_suffix(word))
        .unwrap_or(text);
    let length = TimeDelta::from_std(durations::parse(length)?).ok()?;
    Some(now.checked_sub_signed(length)?.max(DateTime::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use chrono_tz::Tz;
    use towpath_config::Language;

    use super::*;
    use crate::Locale;

    const VOICE: Locale = Locale {
        language: Language::English,
        zone: Tz::Asia__Shanghai,
    };

    fn time(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    #[test]
    fn a_time_is_read_however_it_is_typed() {
        let now = time("2026-02-01T10:30:00+08:00");
        for written in [
            "2h",
            "2h ago",
            "2小时",
            "120分钟前",
            "08:30",
            "8：30",
            "8点30分",
            "Today 08:30",
            "今天08:30",
            "2026-02-01 08:30",
            "2026/2/1 8:30",
            "2026年2月1日 08:30",
            "2026-02-01T08:30:00",
            "2026-02-01T01:30:00+01:00",
        ] {
            assert_eq!(
                VOICE.parse_time(written, now),
                Ok(time("2026-02-01T08:30:00+08:00")),
                "{written}"
            );
            assert_eq!(
                VOICE.parse_period_end(written, now),
                VOICE.parse_time(written, now),
                "{written}"
            );
        }
        for written in [
            "",
            "01/02/2026",
            "01/02/03",
            "25:00",
            "2026-02-30",
            "todays",
            "8",
        ] {
            assert!(VOICE.parse_time(written, now).is_err(), "{written}");
        }
    }

    #[test]
    fn a_day_at_the_end_of_a_period_is_included() {
        let now = time("2026-02-01T01:00:00+08:00");
        for written in ["yesterday", "昨天", "2026-01-31", "2026/1/31", "20260131"] {
            assert_eq!(
                VOICE.parse_time(written, now),
                Ok(time("2026-01-31T00:00:00+08:00")),
                "{written}"
            );
            assert_eq!(
                VOICE.parse_period_end(written, now),
                Ok(time("2026-02-01T00:00:00+08:00")),
                "{written}"
            );
        }
    }
}
