//! Decides how far back each poll of a cursor must read. This module reads no clock and does no IO.
//!
//! A *floor* is a value below which no new entry was being written at some moment. When that moment
//! is longer ago than the window's length, every transaction from before it has committed, and the
//! low end may rise to that floor.

use std::cmp::Ordering;
use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use towpath_runtime::time::Instant;
use towpath_sql::mapping::filter::compare;
use towpath_sql::value::Value;

/// A floor is below all that this many polls have last found. So a few rows with values that are
/// far too high do not carry the window past the rows that are written after them.
const REMEMBERED_POLLS: usize = 20;

pub(super) struct CursorWindow {
    /// How late a transaction may commit after it wrote.
    pub(super) length: Duration,
    /// No entry below this value is read. With `None`, all entries are read.
    pub(super) low: Option<Value>,
    /// The lowest new value of each of the last polls that found any.
    lowest_new_values: VecDeque<Value>,
    /// The floor at some past moments, oldest first.
    floors: VecDeque<(Instant, Value)>,
    /// The digests of the entries of the last poll.
    pub(super) seen: HashSet<u64>,
    /// The [`WindowPoll::highest`] of the last poll.
    highest: Option<Value>,
}

/// What one poll has read.
pub(super) struct WindowPoll {
    /// The poll's snapshot was taken between `began` and `ended`.
    pub(super) began: Instant,
    pub(super) ended: Instant,
    pub(super) lowest_new: Option<Value>,
    /// The highest value that is not ahead of the clock.
    pub(super) highest: Option<Value>,
}

impl CursorWindow {
    pub(super) fn new(length: Duration, low: Option<Value>) -> Self {
        Self {
            length,
            low,
            lowest_new_values: VecDeque::new(),
            floors: VecDeque::new(),
            seen: HashSet::new(),
            highest: None,
        }
    }

    /// Returns whether a cursor value can have been written in the past. A time without a zone may
    /// be in any zone.
    pub(super) fn is_plausible(value: &Value, now: DateTime<Utc>) -> bool {
        let furthest_east = now + TimeDelta::hours(14);
        match value {
            Value::Instant(time) => *time <= now,
            Value::DateTime(time) => time.and_utc() <= furthest_east,
            Value::Date(date) => *date <= furthest_east.date_naive(),
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) => true,
            _ => false,
        }
    }

    /// Returns the low end for a table in which nothing new is expected below `floor`. For a time,
    /// the low end is also at least the window's length below `highest`.
    pub(super) fn low_end(&self, floor: Value, highest: &Value) -> Value {
        let length = TimeDelta::from_std(self.length).unwrap_or(TimeDelta::MAX);
        let window_start = match highest {
            Value::Instant(time) => time.checked_sub_signed(length).map(Value::Instant),
            Value::DateTime(time) => time.checked_sub_signed(length).map(Value::DateTime),
            Value::Date(date) => date.checked_sub_signed(length).map(Value::Date),
            _ => None,
        };
        match window_start {
            Some(start) => lower(floor, start),
            None => floor,
        }
    }

    /// Returns whether the entries with the highest numbers have disappeared since the last poll.
    /// Those numbers may then be used again.
    pub(super) fn has_lost_numbers(&self, poll: &WindowPoll) -> bool {
        let Some(previous @ (Value::Int(_) | Value::Decimal(_))) = &self.highest else {
            return false;
        };
        poll.highest
            .as_ref()
            .is_none_or(|current| is_below(current, previous))
    }

    /// Raises the low end after a poll, as far as is safe.
    ///
    /// Whatever the poll has missed commits later. So it was written no earlier than the window's
    /// length before the poll began, and its value is no lower than the floor of that moment.
    pub(super) fn advance(&mut self, poll: WindowPoll) {
        self.highest = poll.highest;
        if let Some(floor) = self.take_expired_floor(poll.began)
            && let Some(highest) = &self.highest
        {
            let low = self.low_end(floor, highest);
            if self.low.as_ref().is_none_or(|old| is_below(old, &low)) {
                self.low = Some(low);
            }
        }
        self.lowest_new_values.extend(poll.lowest_new);
        if self.lowest_new_values.len() > REMEMBERED_POLLS {
            self.lowest_new_values.pop_front();
        }
        self.record_floor(poll.ended);
    }

    /// Removes the floors that are older than the window's length, and returns the newest of them.
    fn take_expired_floor(&mut self, now: Instant) -> Option<Value> {
        let mut newest = None;
        while let Some((_, floor)) = self.floors.pop_front_if(|(at, _)| *at + self.length <= now) {
            newest = Some(floor);
        }
        newest
    }

    /// Records the present floor, at most a hundred times within the window's length.
    fn record_floor(&mut self, now: Instant) {
        let is_due = self
            .floors
            .back()
            .is_none_or(|(at, _)| *at + self.length / 100 <= now);
        if is_due && let Some(floor) = self.lowest_new_values.iter().cloned().reduce(lower) {
            self.floors.push_back((now, floor));
        }
    }
}

fn is_below(a: &Value, b: &Value) -> bool {
    compare(a, b) == Some(Ordering::Less)
}

fn lower(a: Value, b: Value) -> Value {
    if is_below(&b, &a) { b } else { a }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls a window of one minute once a second, finding these values. Returns its low end.
    fn low_after(values: impl Iterator<Item = Option<Value>>) -> Option<Value> {
        let mut window = CursorWindow::new(Duration::from_secs(60), None);
        let start = Instant::now();
        let mut highest = None::<Value>;
        for (second, value) in (0..).zip(values) {
            let at = start + Duration::from_secs(second);
            highest = highest
                .into_iter()
                .chain(value.clone())
                .reduce(|a, b| if is_below(&a, &b) { b } else { a });
            window.advance(WindowPoll {
                began: at,
                ended: at,
                lowest_new: value,
                highest: highest.clone(),
            });
        }
        window.low
    }

    #[test]
    fn the_low_end_follows_what_was_new_a_window_and_twenty_polls_ago() {
        let rising = |count| (0..count).map(|number| Some(Value::Int(number)));
        assert_eq!(low_after(rising(60)), None);
        assert_eq!(low_after(rising(200)), Some(Value::Int(120)));
    }

    #[test]
    fn values_far_ahead_do_not_carry_the_window_along_however_long_the_table_rests() {
        let noon = "2026-01-01T12:00:00"
            .parse::<chrono::NaiveDateTime>()
            .unwrap();
        let time = |hours| Some(Value::DateTime(noon + TimeDelta::hours(hours)));
        let low = low_after(
            [0, 8, 4, 9]
                .map(time)
                .into_iter()
                .chain(std::iter::repeat_n(None, 9000)),
        );
        assert_eq!(low, time(0));
    }
}
