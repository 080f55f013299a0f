//! Keeps a table that is doubted again and again from being compared for more than a fifth of the time.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

/// A table that has been left alone may be compared at once, until it has had its fifth of this much time.
const CREDIT: Duration = Duration::from_secs(120);
const MAX_COOLDOWN: Duration = Duration::from_secs(600);
const MIN_COOLDOWN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ComparisonCooldowns(HashMap<String, TableCooldown>);

struct TableCooldown {
    /// When the table's comparisons will have taken a fifth of the time.
    paid_off: Instant,
    ends: Instant,
}

impl ComparisonCooldowns {
    /// Notes a comparison that has just ended.
    pub(super) fn charge(&mut self, table: &str, took: Duration, now: Instant) {
        let owed = self
            .0
            .get(table)
            .map_or(Duration::ZERO, |cooldown| cooldown.paid_off + took - now);
        let owed = (owed + took * 4).min(CREDIT + MAX_COOLDOWN);
        let ends = now + owed.saturating_sub(CREDIT).max(MIN_COOLDOWN);
        self.0.insert(
            table.to_owned(),
            TableCooldown {
                paid_off: now + owed,
                ends,
            },
        );
    }

    pub(super) fn is_on(&self, table: &str, now: Instant) -> bool {
        self.0
            .get(table)
            .is_some_and(|cooldown| now < cooldown.ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_comparison_delays_no_other_and_endless_ones_take_a_fifth_of_the_time() {
        let second = Duration::from_secs(1);
        let start = Instant::now();
        let mut cooldowns = ComparisonCooldowns::default();
        cooldowns.charge("slow", second * 25, start);
        assert!(!cooldowns.is_on("slow", start + second) && !cooldowns.is_on("other", start));

        let mut now = start;
        for _ in 0..1000 {
            while cooldowns.is_on("busy", now) {
                now += second;
            }
            now += second * 10;
            cooldowns.charge("busy", second * 10, now);
        }
        assert!((49_000..=50_000).contains(&(now - start).as_secs()));
    }
}
