//! Checks times that come from outside.
//!
//! Arithmetic panics near the ends of chrono's range, so a time must stay far from them.

use chrono::{DateTime, Datelike, Utc};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::{InvalidValue, cause};

/// RFC 3339 ends with the year 9999, and in UTC such a time can be a few hours into the next year.
const MAX_YEAR: i32 = 10_000;

/// Rejects a time before the year 0 or after [`MAX_YEAR`].
pub(crate) fn check(time: DateTime<Utc>) -> Result<DateTime<Utc>, InvalidValue> {
    match time.year() {
        0..=MAX_YEAR => Ok(time),
        year => Err(InvalidValue(cause!(
            "year-out-of-range",
            "a time is in the year {year}, and the limits are 0 and {limit}",
            year,
            limit = MAX_YEAR
        ))),
    }
}

/// Deserialises and checks a time, for serde's `deserialize_with`.
pub(crate) fn required<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<DateTime<Utc>, D::Error> {
    check(DateTime::deserialize(deserializer)?).map_err(Error::custom)
}

/// Deserialises and checks a time that may be null, for serde's `deserialize_with`.
pub(crate) fn optional<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<DateTime<Utc>>, D::Error> {
    Option::deserialize(deserializer)?
        .map(check)
        .transpose()
        .map_err(Error::custom)
}
