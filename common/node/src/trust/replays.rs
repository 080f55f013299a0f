//! Tells a signed message that has been handled before.
//!
//! A message counts as seen when it is acknowledged, so one that the broker delivers again after a failure is not.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use towpath_store::{Store, json_rows};
use towpath_wire::{Name, trust::FrameSerial};

use crate::lock;

/// A message may be overtaken by this many of its sender's in the same queue.
const WINDOW: usize = 1024;

/// A queue, and a sender.
type Place = (Arc<str>, Name);

pub(super) struct Replays(Mutex<HashMap<Place, Window>>);

#[derive(Default)]
struct Window {
    run: i64,
    /// All up to here count as seen.
    floor: i64,
    seen: BTreeSet<i64>,
    is_unsaved: bool,
    /// When its sender was last told of `run`.
    told_at: Option<Instant>,
}

impl Window {
    fn has(&self, FrameSerial { run, number, .. }: FrameSerial) -> bool {
        (run, number) <= (self.run, self.floor) || (run == self.run && self.seen.contains(&number))
    }

    fn add(&mut self, serial: FrameSerial) {
        if serial.run > self.run {
            *self = Self {
                run: serial.run,
                ..Self::default()
            };
        }
        self.is_unsaved |= !self.has(serial) && self.seen.insert(serial.number);
        if self.seen.len() > WINDOW {
            self.floor = self.seen.pop_first().unwrap_or(self.floor);
        }
    }
}

impl Replays {
    pub(super) async fn load(store: &Store) -> Result<Self> {
        let rows: Vec<(String, String, i64, i64)> = sqlx::query_as("SELECT * FROM serials")
            .fetch_all(store.reader())
            .await?;
        let read = |(queue, sender, run, floor): (String, String, _, _)| {
            Ok((
                (queue.into(), sender.parse()?),
                Window {
                    run,
                    floor,
                    ..Window::default()
                },
            ))
        };
        rows.into_iter()
            .map(read)
            .collect::<Result<_>>()
            .map(Mutex::new)
            .map(Self)
    }

    pub(super) fn has_seen(&self, place: &Place, serial: FrameSerial) -> bool {
        lock(&self.0)
            .get(place)
            .is_some_and(|window| window.has(serial))
    }

    /// The run of a sender's that outdates this message, if it is time to tell it of that.
    pub(super) fn run_to_tell(&self, place: &Place, serial: FrameSerial) -> Option<i64> {
        let mut windows = lock(&self.0);
        let is_due = |window: &&mut Window| {
            window
                .told_at
                .is_none_or(|at| at.elapsed() > Duration::from_secs(1))
        };
        let window = windows
            .get_mut(place)
            .filter(|window| window.run > serial.run)
            .filter(is_due)?;
        window.told_at = Some(Instant::now());
        Some(window.run)
    }

    pub(super) fn note(&self, place: Place, serial: FrameSerial) {
        lock(&self.0).entry(place).or_default().add(serial);
    }

    pub(super) async fn save(&self, store: &Store) -> Result<()> {
        let rows = Vec::from_iter(lock(&self.0).iter_mut().filter_map(
            |((queue, sender), window)| {
                let highest = *window
                    .seen
                    .last()
                    .filter(|_| std::mem::take(&mut window.is_unsaved))?;
                Some((queue.clone(), sender.clone(), window.run, highest))
            },
        ));
        let sql = "REPLACE INTO serials SELECT value->>0, value->>1, value->>2, value->>3 FROM jsonb_each(?)";
        if rows.is_empty() {
            Ok(())
        } else {
            store
                .commit([sqlx::query(sql).bind(json_rows(rows))])
                .await
                .map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_be_overtaken_but_not_repeated_or_from_an_earlier_run() {
        let (mut window, serial) = (Window::default(), |run, number| FrameSerial {
            run,
            number,
            directory_version: 0,
        });
        window.add(serial(5, 10));
        assert_eq!(
            [(5, 10), (4, 99), (5, 9), (6, 1)].map(|(run, number)| window.has(serial(run, number))),
            [true, true, false, false]
        );
        (11..11 + WINDOW as i64).for_each(|number| window.add(serial(5, number)));
        assert!(window.has(serial(5, 9)) && window.seen.len() == WINDOW);
        window.add(serial(6, 2));
        window.add(serial(5, 9000));
        assert_eq!(
            [
                window.has(serial(5, 9999)),
                window.has(serial(6, 1)),
                window.has(serial(6, 9000))
            ],
            [true, false, false]
        );
    }
}
