//! Measures how long the broker has been unavailable. A broker that keeps failing and returning
//! counts as one long outage.

use chrono::{DateTime, TimeDelta, Utc};

/// A failure within this time after the last one continues the same outage.
const FLAPPING_COOLDOWN: TimeDelta = TimeDelta::seconds(90);

/// Follows the state of the broker from one evaluation to the next.
#[derive(Default)]
pub(crate) struct BrokerOutageTracker {
    is_down: bool,
    outage: Option<BrokerOutage>,
}

#[derive(Clone, Copy)]
struct BrokerOutage {
    began_at: DateTime<Utc>,
    last_down_at: DateTime<Utc>,
    /// Whether the broker has returned and failed again during this outage.
    is_flapping: bool,
}

impl BrokerOutageTracker {
    pub(crate) fn is_down(&self) -> bool {
        self.is_down
    }

    /// Records whether the broker is down now.
    pub(crate) fn observe(&mut self, is_down: bool, now: DateTime<Utc>) {
        let was_down = std::mem::replace(&mut self.is_down, is_down);
        self.outage = self.outage.filter(|outage| {
            let cooldown = outage.last_down_at..outage.last_down_at + FLAPPING_COOLDOWN;
            was_down || cooldown.contains(&now)
        });
        if !is_down {
            return;
        }
        self.outage = Some(match self.outage {
            Some(outage) => BrokerOutage {
                began_at: outage.began_at.min(now),
                last_down_at: now,
                is_flapping: outage.is_flapping || !was_down,
            },
            None => BrokerOutage {
                began_at: now,
                last_down_at: now,
                is_flapping: false,
            },
        });
    }

    /// The length of the current outage, if there is one. An outage of a flapping broker lasts
    /// until the broker has been up for the whole cooldown.
    pub(crate) fn outage_seconds(&self) -> Option<i64> {
        let outage = self
            .outage
            .filter(|outage| self.is_down || outage.is_flapping)?;
        Some((outage.last_down_at - outage.began_at).num_seconds())
    }
}
