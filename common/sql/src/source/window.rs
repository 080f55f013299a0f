//! Follows a column that rises with each change, though changes may be committed out of its order.
//!
//! A poll reads again all that lies within the window, and tells what is new by its digest.

use std::{
    cmp::Ordering,
    collections::{HashSet, VecDeque},
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};

use crate::{filter::compare, value::Value};

/// The window stays below all that so many polls have last found. So a few rows with values that are far too high do not
/// carry it past those that are written after them.
const REMEMBERED_POLLS: usize = 20;

pub(super) struct CursorWindow {
    pub(super) length: Duration,
    /// No row below this is read. Without it, all are.
    pub(super) low: Option<Value>,
    /// The lowest new value of each of the last polls that found any.
    lowest_new_values: VecDeque<Value>,
    /// What the lowest of those was at some moments, oldest first.
    floors: VecDeque<(Instant, Value)>,
    /// The rows of the last poll.
    pub(super) seen: HashSet<u64>,
    /// The [`WindowPoll::highest`] of the last poll.
    highest: Option<Value>,
}

/// What one poll has read.
pub(super) struct WindowPoll {
    /// Its snapshot was taken between these.
    pub(super) began: Instant,
    pub(super) ended: Instant,
    pub(super) lowest_new: Option<Value>,
    /// The highest value that is not ahead of the clock.
    pub(super) highest: Option<Value>,
}

fn is_below(a: &Value, b: &Value) -> bool {
    compare(a, b) == Some(Ordering::Less)
}

fn lower(a: Value, b: Value) -> Value {
    if is_below(&b, &a) { b } else { a }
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

    /// Whether a value can be one of the past. A time without a zone may be in any.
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

    /// The low end for a table in which nothing is expected below `floor`. For a time, it is also a window below `highest`.
    pub(super) fn low_end(&self, floor: Value, highest: &Value) -> Value {
        let length = TimeDelta::from_std(self.length).unwrap_or(TimeDelta::MAX);
        let earlier = match highest {
            Value::Instant(time) => time.checked_sub_signed(length).map(Value::Instant),
            Value::DateTime(time) => time.checked_sub_signed(length).map(Value::DateTime),
            Value::Date(date) => date.checked_sub_signed(length).map(Value::Date),
            _ => None,
        };
        earlier.into_iter().fold(floor, lower)
    }

    /// Whether the entries with the highest numbers have gone since the last poll. Then those numbers may be given again.
    pub(super) fn has_lost_numbers(&self, poll: &WindowPoll) -> bool {
        let before = self
            .highest
            .as_ref()
            .filter(|before| matches!(before, Value::Int(_) | Value::Decimal(_)));
        before.is_some_and(|before| {
            poll.highest
                .as_ref()
                .is_none_or(|now| is_below(now, before))
        })
    }

    /// What a poll has missed is committed later. So it was written after the poll began less the window, with a value no
    /// lower than the floor of that moment.
    pub(super) fn advance(
        &mut self,
        WindowPoll {
            began,
            ended,
            lowest_new,
            highest,
        }: WindowPoll,
    ) {
        self.highest = highest.clone();
        let mut floor = None;
        while let Some((_, old)) = self
            .floors
            .pop_front_if(|(at, _)| *at + self.length <= began)
        {
            floor = Some(old);
        }
        if let Some((floor, highest)) = floor.zip(highest) {
            let low = self.low_end(floor, &highest);
            if self.low.as_ref().is_none_or(|old| is_below(old, &low)) {
                self.low = Some(low);
            }
        }
        self.lowest_new_values.extend(lowest_new);
        if self.lowest_new_values.len() > REMEMBERED_POLLS {
            self.lowest_new_values.pop_front();
        }
        if self
            .floors
            .back()
            .is_none_or(|(at, _)| *at + self.length / 100 <= ended)
        {
            self.floors.extend(
                self.lowest_new_values
                    .iter()
                    .cloned()
                    .reduce(lower)
                    .map(|floor| (ended, floor)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has a window of a minute find one value each second, and returns its low end.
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
