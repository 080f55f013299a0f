//! Reads a time as people type it, in either language.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

use crate::{Voice, durations, half_width};

type UtcTime = DateTime<Utc>;

/// With how many days ago each is.
const DAY_WORDS: [(&str, i64); 7] = [
    ("today", 0),
    ("今天", 0),
    ("今日", 0),
    ("yesterday", 1),
    ("昨天", 1),
    ("昨日", 1),
    ("前天", 2),
];

enum ParsedTime {
    Day(NaiveDate),
    Instant(UtcTime),
}

impl Voice {
    /// Reads a time with its offset, a time or a day in this zone, or how long ago it was. A day means its start.
    pub fn moment(&self, written: &str, now: UtcTime) -> Result<UtcTime, String> {
        Ok(match self.read_time(written, now)? {
            ParsedTime::Day(day) => self.local(day.and_time(NaiveTime::MIN)),
            ParsedTime::Instant(time) => time,
        })
    }

    /// Reads the end of a period, which is not part of it. A day is included whole.
    pub fn until(&self, written: &str, now: UtcTime) -> Result<UtcTime, String> {
        Ok(match self.read_time(written, now)? {
            ParsedTime::Day(day) => self.local(day.and_time(NaiveTime::MIN) + TimeDelta::days(1)),
            ParsedTime::Instant(time) => time,
        })
    }

    fn read_time(&self, written: &str, now: UtcTime) -> Result<ParsedTime, String> {
        let text = half_width(written).trim().to_owned();
        let typed = text.parse().ok().map(ParsedTime::Instant);
        let typed = typed.or_else(|| self.local_time(&text.to_lowercase(), now));
        typed.or_else(|| ago(&text, now).map(ParsedTime::Instant)).ok_or_else(|| {
            self.fill(
                "“{text}” is not a time. Write 08:30, today, 2026-01-31, 2026-01-31 08:30, or 2h for two hours ago.",
                &[("text", &format!("{:.40}", written.trim()))],
            )
        })
    }

    /// A day, a time of today, or both.
    fn local_time(&self, text: &str, now: UtcTime) -> Option<ParsedTime> {
        let today = self.day(now);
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
        Some(ParsedTime::Instant(
            self.local(day.and_time(clock.parse().ok()?)),
        ))
    }
}

/// The day that the text starts with, and the rest of the text.
fn leading_day(text: &str, today: NaiveDate) -> Option<(NaiveDate, &str)> {
    let named = DAY_WORDS.iter().find_map(|(word, days_ago)| {
        Some((today - TimeDelta::days(*days_ago), text.strip_prefix(word)?))
    });
    // With a shorter year, 01/02/03 could be read in three ways.
    let starts_with_year = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
    let forms = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y%m%d"];
    let dated = || {
        forms
            .iter()
            .find_map(|form| NaiveDate::parse_and_remainder(text, form).ok())
    };
    named.or_else(|| dated().filter(|_| starts_with_year))
}

fn ago(text: &str, now: UtcTime) -> Option<UtcTime> {
    if text.eq_ignore_ascii_case("now") || text == "现在" {
        return Some(now);
    }
    let length = ["ago", "以前", "之前", "前"]
        .iter()
        .find_map(|word| text.strip_suffix(word))
        .unwrap_or(text);
    let length = TimeDelta::from_std(durations::parse(length)?).ok()?;
    Some(now.checked_sub_signed(length)?.max(UtcTime::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use chrono_tz::Tz;
    use towpath_config::Language;

    use super::*;

    const VOICE: Voice = Voice {
        language: Language::English,
        zone: Tz::Asia__Shanghai,
    };

    fn time(text: &str) -> UtcTime {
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
                VOICE.moment(written, now),
                Ok(time("2026-02-01T08:30:00+08:00")),
                "{written}"
            );
            assert_eq!(
                VOICE.until(written, now),
                VOICE.moment(written, now),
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
            assert!(VOICE.moment(written, now).is_err(), "{written}");
        }
    }

    #[test]
    fn a_day_at_the_end_of_a_period_is_included() {
        let now = time("2026-02-01T01:00:00+08:00");
        for written in ["yesterday", "昨天", "2026-01-31", "2026/1/31", "20260131"] {
            assert_eq!(
                VOICE.moment(written, now),
                Ok(time("2026-01-31T00:00:00+08:00")),
                "{written}"
            );
            assert_eq!(
                VOICE.until(written, now),
                Ok(time("2026-02-01T00:00:00+08:00")),
                "{written}"
            );
        }
    }
}
