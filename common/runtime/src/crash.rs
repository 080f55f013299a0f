//! Named points at which a test can make the process die.
//!
//! With `TOWPATH_CRASH_AT=name`, the process kills itself when it first reaches that point. With
//! `name:3`, it does so when it reaches the point for the third time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

struct PlannedCrash {
    point: String,
    visits_left: AtomicU64,
}

static PLANNED: LazyLock<Option<PlannedCrash>> = LazyLock::new(|| {
    let setting = std::env::var("TOWPATH_CRASH_AT").ok()?;
    let (point, visits) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some(PlannedCrash {
        point: point.to_owned(),
        visits_left: AtomicU64::new(visits.parse().ok()?),
    })
});

/// Marks a point between two steps whose order must survive a crash.
pub fn point(name: &str) {
    if let Some(planned) = &*PLANNED
        && planned.point == name
        && planned.visits_left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        tracing::error!("crashing at {name}, as TOWPATH_CRASH_AT asks");
        towpath_platform::process::kill_self();
    }
}
