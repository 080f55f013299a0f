//! The alerts that are still in memory, and how a reading opens, updates or closes one.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use towpath_config::{AlertLevel, ChannelName};

use crate::alert::{Alert, AlertEventKind};
use crate::key::AlertKey;
use crate::readings::MetricReading;

/// The open alerts, and the closed ones that still need work.
pub(crate) struct AlertSet {
    pub(crate) open: BTreeMap<AlertKey, Alert>,
    /// Closed alerts that are unsaved, or whose recovery has not been paged to everybody yet.
    pub(crate) closed: Vec<Alert>,
    pub(crate) next_id: i64,
}

impl AlertSet {
    pub(crate) fn new() -> Self {
        Self {
            open: BTreeMap::new(),
            closed: Vec::new(),
            next_id: 1,
        }
    }

    /// The open alerts, and then the closed ones.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Alert> {
        self.open.values().chain(&self.closed)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Alert> {
        self.open.values_mut().chain(&mut self.closed)
    }

    /// Applies a reading that has been given a level. A level of `None` means that it is within
    /// bounds.
    pub(crate) fn apply(
        &mut self,
        reading: MetricReading,
        level: Option<AlertLevel>,
        now: DateTime<Utc>,
    ) {
        match (self.open.get_mut(&reading.key), level) {
            (Some(alert), Some(level)) => alert.update(reading, level, now),
            (None, Some(level)) => self.open_new(reading, level, now),
            (Some(alert), None) if alert.has_new_rule => {
                self.close(&reading.key, AlertEventKind::Ended, now)
            }
            (Some(_), None) if reading.is_provisional => {}
            (Some(_), None) => self.close(&reading.key, AlertEventKind::Recovered, now),
            (None, None) => {}
        }
    }

    fn open_new(&mut self, reading: MetricReading, level: AlertLevel, now: DateTime<Utc>) {
        let mut alert = Alert::open(self.next_id, reading, level, now);
        // The fault is back, so a recovery that has not been paged yet must not be paged now. Its
        // recipients count as already paged about the new alert.
        for previous in self
            .closed
            .iter_mut()
            .filter(|closed| closed.key == alert.key)
        {
            previous.is_unsaved = true;
            alert.last_pages.append(&mut previous.last_pages);
        }
        self.open.insert(alert.key.clone(), alert);
        self.next_id += 1;
    }

    /// Closes the alert with this key, if one is open.
    pub(crate) fn close(&mut self, key: &AlertKey, reason: AlertEventKind, now: DateTime<Utc>) {
        if let Some(mut alert) = self.open.remove(key) {
            alert.closed_at = Some(now);
            alert.record(reason, None, "", now);
            self.closed.push(alert);
        }
    }

    /// Follows the renaming of a channel, so that its recipients still get the recoveries of the
    /// alerts that they were paged about.
    pub(crate) fn rename_channel(&mut self, old: &str, new: &ChannelName) {
        for alert in self.iter_mut() {
            for (_, mut page) in std::mem::take(&mut alert.last_pages) {
                if page.route.channel.as_str() == old {
                    page.route.channel = new.clone();
                    alert.is_unsaved = true;
                }
                alert.last_pages.insert(page.route.id(), page);
            }
        }
    }
}
