//! Named moments at which a test can have the process die.
//!
//! With `TOWPATH_CRASH_AT=name` the process kills itself when it first reaches that point, and with
//! `name:3` when it reaches it for the third time.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use rustix::process::{Signal, getpid, kill_process};

static CHOSEN: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
    let setting = std::env::var("TOWPATH_CRASH_AT").ok()?;
    let (name, count) = setting.split_once(':').unwrap_or((&setting, "1"));
    Some((name.to_owned(), AtomicU64::new(count.parse().ok()?)))
});

pub fn point(name: &str) {
    if CHOSEN
        .as_ref()
        .is_some_and(|(chosen, left)| chosen == name && left.fetch_sub(1, Ordering::Relaxed) == 1)
    {
        tracing::error!("crashing at {name}, as TOWPATH_CRASH_AT asks");
        let _ = kill_process(getpid(), Signal::KILL);
    }
}
