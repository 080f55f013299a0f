//! Detects a signed message that has been handled before, by its serial.
//!
//! A message counts as seen when it is acknowledged. So one that the broker delivers again after a
//! failure is no replay.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use sqlx::Row;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::{Store, json_rows};
use towpath_wire::Name;
use towpath_wire::trust::FrameSerial;

/// A message may be overtaken by this many of its sender's messages in the same queue.
const WINDOW_SIZE: usize = 1024;
/// How often a sender is told that its session is stale.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Serials are tracked for each sender in each queue.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ReplayKey {
    pub(crate) queue: Arc<str>,
    pub(crate) sender: Name,
}

pub(crate) struct ReplayWindows(Mutex<HashMap<ReplayKey, ReplayWindow>>);

impl ReplayWindows {
    /// Only the highest number is stored, so after a restart all lower ones count as seen.
    pub(super) async fn load(store: &Store) -> Result<Self> {
        let mut windows = HashMap::new();
        for row in sqlx::query("SELECT * FROM serials")
            .fetch_all(store.reader())
            .await?
        {
            let key = ReplayKey {
                queue: row.try_get::<&str, _>(0)?.into(),
                sender: row.try_get::<&str, _>(1)?.parse()?,
            };
            let window = ReplayWindow {
                session: row.try_get(2)?,
                floor: row.try_get(3)?,
                ..ReplayWindow::default()
            };
            windows.insert(key, window);
        }
        Ok(Self(Mutex::new(windows)))
    }

    pub(crate) fn has_seen(&self, key: &ReplayKey, serial: FrameSerial) -> bool {
        lock(&self.0)
            .get(key)
            .is_some_and(|window| window.contains(serial))
    }

    pub(crate) fn record(&self, key: ReplayKey, serial: FrameSerial) {
        lock(&self.0).entry(key).or_default().insert(serial);
    }

    /// The sender's newest session, if `serial` is of an older one and the sender has not just been told.
    pub(crate) fn newer_session_to_report(
        &self,
        key: &ReplayKey,
        serial: FrameSerial,
    ) -> Option<i64> {
        let mut windows = lock(&self.0);
        let window = windows.get_mut(key)?;
        let was_just_reported = window
            .reported_at
            .is_some_and(|at| at.elapsed() <= REPORT_INTERVAL);
        if window.session <= serial.run || was_just_reported {
            return None;
        }
        window.reported_at = Some(Instant::now());
        Some(window.session)
    }

    pub(super) async fn save(&self, store: &Store) -> Result<()> {
        let mut rows = Vec::new();
        for (key, window) in lock(&self.0).iter_mut() {
            if let Some(highest) = window.seen.last()
                && std::mem::take(&mut window.is_unsaved)
            {
                rows.push(serde_json::json!([
                    key.queue,
                    key.sender,
                    window.session,
                    highest
                ]));
            }
        }
        if !rows.is_empty() {
            let sql = "REPLACE INTO serials SELECT value->>0, value->>1, value->>2, value->>3 FROM jsonb_each(?)";
            store
                .commit([sqlx::query(sql).bind(json_rows(rows))])
                .await?;
        }
        Ok(())
    }
}

/// The numbers that have been seen in a sender's newest session. All earlier sessions count as seen.
#[derive(Default)]
struct ReplayWindow {
    session: i64,
    /// All numbers up to this one count as seen.
    floor: i64,
    seen: BTreeSet<i64>,
    is_unsaved: bool,
    /// When the sender was last told of `session`.
    reported_at: Option<Instant>,
}

impl ReplayWindow {
    fn contains(&self, FrameSerial { run, number, .. }: FrameSerial) -> bool {
        run < self.session
            || (run == self.session && (number <= self.floor || self.seen.contains(&number)))
    }

    fn insert(&mut self, serial: FrameSerial) {
        if serial.run > self.session {
            *self = Self {
                session: serial.run,
                ..Self::default()
            };
        }
        if !self.contains(serial) {
            self.seen.insert(serial.number);
            self.is_unsaved = true;
        }
        if self.seen.len() > WINDOW_SIZE {
            self.floor = self.seen.pop_first().unwrap_or(self.floor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serial(run: i64, number: i64) -> FrameSerial {
        FrameSerial {
            run,
            number,
            directory_version: 0,
        }
    }

    #[test]
    fn a_message_may_be_overtaken_but_not_repeated_or_from_an_earlier_session() {
        let mut window = ReplayWindow::default();
        window.insert(serial(5, 10));
        assert!(window.contains(serial(5, 10)) && window.contains(serial(4, 99)));
        assert!(!window.contains(serial(5, 9)) && !window.contains(serial(6, 1)));

        for number in 11..11 + WINDOW_SIZE as i64 {
            window.insert(serial(5, number));
        }
        assert!(window.contains(serial(5, 9)));
        assert_eq!(window.seen.len(), WINDOW_SIZE);

        window.insert(serial(6, 2));
        window.insert(serial(5, 9000));
        assert!(window.contains(serial(5, 9999)));
        assert!(!window.contains(serial(6, 1)) && !window.contains(serial(6, 9000)));
    }
}
