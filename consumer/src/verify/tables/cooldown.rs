//! Keeps a table that becomes unconfirmed again and again from being compared for more than a fifth
//! of the time.

use std::collections::HashMap;
use std::time::Duration;

use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;

/// Each comparison owes a pause of four times its duration.
const OWED_PAUSES: Periodic = Periodic::every(Duration::ZERO).with_cooldown(4);
/// A table may owe this much pause before it has to wait. So one slow comparison delays no other.
const CREDIT: Duration = Duration::from_secs(120);
const MAX_COOLDOWN: Duration = Duration::from_secs(600);
const MIN_COOLDOWN: Duration = Duration::from_secs(1);

/// By table name.
#[derive(Default)]
pub(crate) struct ComparisonCooldowns(HashMap<String, TableCooldown>);

struct TableCooldown {
    /// When the table will owe no more pause, if it is not compared again.
    paid_off_at: Instant,
    ends_at: Instant,
}

impl ComparisonCooldowns {
    /// Records a comparison that `took` so long and has ended `now`.
    pub(crate) fn charge(&mut self, table: &str, took: Duration, now: Instant) {
        let owed_before = self
            .0
            .get(table)
            .map_or(Duration::ZERO, |cooldown| cooldown.paid_off_at + took - now);
        let owed = (owed_before + OWED_PAUSES.pause_after(took)).min(CREDIT + MAX_COOLDOWN);
        let cooldown = TableCooldown {
            paid_off_at: now + owed,
            ends_at: now + owed.saturating_sub(CREDIT).max(MIN_COOLDOWN),
        };
        self.0.insert(table.to_owned(), cooldown);
    }

    pub(crate) fn is_active(&self, table: &str, now: Instant) -> bool {
        self.0
            .get(table)
            .is_some_and(|cooldown| now < cooldown.ends_at)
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
        assert!(!cooldowns.is_active("slow", start + second));
        assert!(!cooldowns.is_active("other", start));

        let mut now = start;
        for _ in 0..1000 {
            while cooldowns.is_active("busy", now) {
                now += second;
            }
            now += second * 10;
            cooldowns.charge("busy", second * 10, now);
        }
        assert!((49_000..=50_000).contains(&(now - start).as_secs()));
    }
}
