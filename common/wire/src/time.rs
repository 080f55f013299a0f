//! Times from outside. They are kept far from the ends of chrono's range, where arithmetic panics.

use chrono::{DateTime, Datelike, Utc};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{Invalid, cause};

/// RFC 3339 ends with the year 9999, which in UTC can be a few hours into the next.
const MAX_YEAR: i32 = 10_000;

pub(crate) fn check(time: DateTime<Utc>) -> Result<DateTime<Utc>, Invalid> {
    match time.year() {
        0..=MAX_YEAR => Ok(time),
        year => Err(Invalid(cause!(
            "year-out-of-range",
            "a time is in the year {year}, and the limits are 0 and {limit}",
            year,
            limit = MAX_YEAR
        ))),
    }
}

pub(crate) fn required<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<DateTime<Utc>, D::Error> {
    check(DateTime::deserialize(deserializer)?).map_err(Error::custom)
}

pub(crate) fn optional<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<DateTime<Utc>>, D::Error> {
    Option::deserialize(deserializer)?
        .map(check)
        .transpose()
        .map_err(Error::custom)
}
