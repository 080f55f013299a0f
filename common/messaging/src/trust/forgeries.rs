//! Counts the forged messages that a node has refused lately, for `status`.

use std::sync::Mutex;
use std::time::Duration;

use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::Cause;
use towpath_wire::status::ForgerySummary;

/// The count starts again after this long without a forgery.
const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct ForgeryCounter(Mutex<Option<(Instant, ForgerySummary)>>);

impl ForgeryCounter {
    /// Counts a forgery. Ever fewer of them are logged, so that a flood cannot fill the log.
    pub(crate) fn record(&self, last: Cause) {
        let mut counted = lock(&self.0);
        let count = recent(&counted).map_or(0, |recent| recent.count) + 1;
        if count.is_power_of_two() {
            tracing::warn!("forgery number {count} was refused: {last}");
        }
        *counted = Some((Instant::now(), ForgerySummary { count, last }));
    }

    pub(super) fn recent(&self) -> Option<ForgerySummary> {
        recent(&lock(&self.0)).cloned()
    }
}

fn recent(counted: &Option<(Instant, ForgerySummary)>) -> Option<&ForgerySummary> {
    let (last_at, forgeries) = counted.as_ref()?;
    (last_at.elapsed() < FORGET_AFTER).then_some(forgeries)
}
