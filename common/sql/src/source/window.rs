//! Follows a column that rises with each change, though changes may be committed out of its order.
//!
//! Each poll reads again all that lies within the window, and tells what is new by its digest.

use std::{
    collections::{HashSet, VecDeque},
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};

use crate::{filter::compare, value::Value};

pub(super) struct Window {
    length: Duration,
    /// No row below this is read. Without it, all are.
    pub(super) low: Option<Value>,
    /// The highest value at each of the last polls, oldest first.
    highs: VecDeque<(Instant, Value)>,
    /// The rows of the last poll.
    pub(super) seen: HashSet<u64>,
}

impl Window {
    pub(super) fn new(length: Duration, low: Option<Value>) -> Self {
        Self { length, low, highs: VecDeque::new(), seen: HashSet::new() }
    }

    /// One row with a wrong date must not carry the window past all the others.
    pub(super) fn is_credible(value: &Value, now: DateTime<Utc>) -> bool {
        let tomorrow = now + TimeDelta::days(1);
        match value {
            Value::Instant(time) => *time <= tomorrow,
            Value::DateTime(time) => time.and_utc() <= tomorrow,
            Value::Date(date) => *date <= tomorrow.date_naive(),
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) => true,
            _ => false,
        }
    }

    /// For a time, the one that lies a window before it.
    pub(super) fn before(&self, value: &Value) -> Option<Value> {
        let length = TimeDelta::from_std(self.length).ok()?;
        match value {
            Value::Instant(time) => time.checked_sub_signed(length).map(Value::Instant),
            Value::DateTime(time) => time.checked_sub_signed(length).map(Value::DateTime),
            Value::Date(date) => date.checked_sub_signed(length).map(Value::Date),
            _ => None,
        }
    }

    /// Notes a poll whose snapshot was taken between `began` and `ended`.
    ///
    /// What it has missed is committed later, so it was written after `began` less the window, with a
    /// value no lower than any that a poll before then had seen.
    pub(super) fn advance(&mut self, began: Instant, ended: Instant, high: Value) {
        let mut safe = None;
        while self.highs.front().is_some_and(|(at, _)| *at + self.length <= began) {
            safe = self.highs.pop_front().map(|(_, high)| high);
        }
        let is_below = |a: &Value, b: &Value| compare(a, b).is_some_and(std::cmp::Ordering::is_lt);
        let low =
            safe.map(|safe| self.before(&high).filter(|earlier| is_below(earlier, &safe)).unwrap_or(safe));
        if let Some(low) = low.filter(|low| self.low.as_ref().is_none_or(|old| is_below(old, low))) {
            self.low = Some(low);
        }
        if self.highs.back().is_none_or(|(at, _)| *at + self.length / 100 <= ended) {
            self.highs.push_back((ended, high));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_end_is_what_was_highest_a_window_ago() {
        let (mut window, start) = (Window::new(Duration::from_secs(60), None), Instant::now());
        let mut poll = |second, high| {
            let at = start + Duration::from_secs(second);
            window.advance(at, at, high);
            window.low.as_ref().map(Value::to_string)
        };
        assert_eq!(poll(0, Value::Int(10)), None);
        assert_eq!(poll(59, Value::Int(20)), None);
        assert_eq!(poll(60, Value::Int(30)).unwrap(), "10");
        assert_eq!(poll(118, Value::Int(40)).unwrap(), "10");
        assert_eq!(poll(500, Value::Int(5)).unwrap(), "40");
        assert_eq!(poll(900, Value::Int(5)).unwrap(), "40");
    }

    #[test]
    fn a_time_is_read_again_for_a_window_however_long_the_table_rests() {
        let (mut window, start) = (Window::new(Duration::from_secs(60), None), Instant::now());
        let noon: DateTime<Utc> = "2026-01-01T12:00:00Z".parse().unwrap();
        for at in [start, start + Duration::from_secs(3600)] {
            window.advance(at, at, Value::Instant(noon));
        }
        assert_eq!(window.low, Some(Value::Instant(noon - TimeDelta::minutes(1))));
        assert!(!Window::is_credible(&Value::Instant(noon + TimeDelta::days(2)), noon));
    }
}
