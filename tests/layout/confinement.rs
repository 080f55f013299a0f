//! Some APIs may be named in one place only, so that one change there reaches all their uses.

use crate::cycles::paths_in;
use crate::source::crates;

#[test]
fn unix_apis_are_in_the_platform_crate() {
    let apis = [
        "std::os",
        "rustix",
        "libc",
        "socket2",
        "tokio::signal",
        "tokio::net::UnixDatagram",
        "tokio::net::UnixListener",
        "tokio::net::UnixStream",
    ];
    assert_named_only_in(&["common/platform"], &apis);
}

#[test]
fn only_the_platform_crate_asks_which_system_it_is_on() {
    let mut report = String::new();
    for member in crates()
        .iter()
        .filter(|member| !member.folder.ends_with("platform"))
    {
        for module in member.modules.values() {
            let text = std::fs::read_to_string(&module.file).unwrap();
            for mark in [
                "cfg(unix",
                "cfg(windows",
                "not(unix",
                "not(windows",
                "target_os",
                "\"/proc",
                "\"/sys/",
            ] {
                if text.contains(mark) {
                    report += &format!("{} uses {mark}\n", module.file.display());
                }
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn all_timers_run_by_the_scalable_clock() {
    let apis = [
        "std::time::Instant",
        "tokio::time::Instant",
        "tokio::time::interval",
        "tokio::time::interval_at",
        "tokio::time::sleep",
        "tokio::time::sleep_until",
        "tokio::time::timeout",
        "tokio::time::timeout_at",
    ];
    // The platform crate lies below the clock, and only ages its caches.
    assert_named_only_in(&["common/runtime/src/time.rs", "common/platform"], &apis);
}

/// Fails if a file outside `homes` has a path that begins with one of `apis`.
fn assert_named_only_in(homes: &[&str], apis: &[&str]) {
    let mut report = String::new();
    for member in crates() {
        let outside = member
            .modules
            .values()
            .filter(|module| !homes.iter().any(|home| module.file.starts_with(home)));
        for module in outside {
            for path in paths_in(module) {
                let is_in = |api: &&str| {
                    path.starts_with(&Vec::from_iter(api.split("::").map(String::from)))
                };
                if apis.iter().any(is_in) {
                    report += &format!("{} uses {}\n", module.file.display(), path.join("::"));
                }
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}
