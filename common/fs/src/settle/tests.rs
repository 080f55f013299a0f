//! Plays the steps of typical writers against the queue, on a simulated clock.

use std::time::Duration;

use towpath_platform::{FileStamp, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::*;
use crate::Hint::*;

const SHARE: SettleRules = SettleRules {
    settle: SettleRules::DEFAULT_SETTLE,
    blind_settle: SettleRules::DEFAULT_BLIND_SETTLE,
    after_close: false,
    after_rename: false,
    is_polled: false,
    is_remote: false,
    follows_busy_files: true,
};
const BY_HAND: SettleRules = SettleRules {
    after_close: true,
    after_rename: true,
    ..SHARE
};
const POLLED: SettleRules = SettleRules {
    is_polled: true,
    ..SHARE
};
const OUT: SettleRules = SettleRules {
    after_close: true,
    follows_busy_files: false,
    ..SHARE
};

#[derive(Clone, Copy)]
enum WriterStep {
    /// Opens the file, and empties it.
    Truncate,
    /// Opens the file if need be, and adds a byte.
    Append,
    Close,
    /// Renames a whole file to its name.
    Replace,
}
use WriterStep::*;

/// Plays a writer's steps, each at its millisecond, for 100 s. For each time that the file was
/// published, it returns the second, the file's size, and whether the file was finished.
fn play(
    rules: SettleRules,
    sees_writers: bool,
    steps: &[(u64, WriterStep)],
) -> Vec<(u64, u64, bool)> {
    let start = Instant::now();
    let path = RelPath::new("a").unwrap();
    let mut queue = SettleQueue::new(rules);
    let mut stamp = FileStamp::default();
    let mut is_open = false;
    let mut is_rewritten = false;
    let mut passed = Vec::new();
    for millisecond in (0..100_000).step_by(10) {
        let now = start + Duration::from_millis(millisecond);
        for (_, step) in steps.iter().filter(|(at, _)| *at == millisecond) {
            let hint = match step {
                Truncate | Append => Writing,
                Close => Closed,
                Replace => Renamed,
            };
            match step {
                Truncate => stamp.size = 0,
                Append => stamp.size += 1,
                Replace => {
                    stamp = FileStamp {
                        size: 9,
                        inode: stamp.inode + 1,
                        ..stamp
                    }
                }
                Close => {}
            }
            if hint != Closed {
                stamp.mtime = millisecond as i64 * 1_000_000;
                stamp.ctime = stamp.mtime;
            }
            is_open = hint == Writing;
            is_rewritten |= matches!(step, Truncate | Replace);
            queue.hint(
                path.clone(),
                if rules.is_polled { Touched } else { hint },
                now,
            );
        }
        for (path, mut pending) in queue.take_due(now, 1) {
            let known = if is_open {
                OpenState::Open
            } else {
                OpenState::Closed
            };
            let mut observation = Observation::new(
                stamp,
                if sees_writers {
                    known
                } else {
                    OpenState::Unknown
                },
                &rules,
            );
            observation.age = Some(Duration::from_millis(
                millisecond - stamp.mtime as u64 / 1_000_000,
            ));
            observation.is_appended_to = !std::mem::take(&mut is_rewritten);
            match pending.judge(observation, &rules, now) {
                SettleVerdict::Finished => passed.push((millisecond / 1000, stamp.size, true)),
                SettleVerdict::Growing { .. } => {
                    passed.push((millisecond / 1000, stamp.size, false));
                    pending.record_growing_version(stamp);
                    queue.requeue(path, pending, now);
                }
                SettleVerdict::Wait(wait) => queue.requeue(path, pending, now + wait),
            }
        }
    }
    passed
}

/// Repeats `steps`, one `period` apart.
fn looped(period: usize, steps: &[(u64, WriterStep)]) -> Vec<(u64, WriterStep)> {
    let starts = (0..100_000).step_by(period);
    starts
        .flat_map(|start| steps.iter().map(move |&(at, step)| (start + at, step)))
        .collect()
}

#[test]
fn an_open_file_is_never_finished_however_long_it_pauses() {
    let pausing = [(0, Append), (95_000, Append), (95_000, Close)];
    for sees_writers in [true, false] {
        assert_eq!(
            play(SHARE, sees_writers, &pausing),
            [(32, 1, false), (95, 2, true)]
        );
        assert_eq!(play(OUT, sees_writers, &pausing), [(97, 2, true)]);
    }
    assert_eq!(
        play(POLLED, true, &pausing),
        [(30, 1, false), (95, 2, false), (97, 2, true)]
    );
}

#[test]
fn a_file_that_is_begun_again_at_once_is_never_passed_on_half_written() {
    for period in [200, 40_000] {
        let end = period as u64;
        let generating = looped(
            period,
            &[(0, Truncate), (0, Append), (end, Append), (end, Close)],
        );
        for (rules, sees_writers) in [(SHARE, true), (SHARE, false), (BY_HAND, true)] {
            let passed = play(rules, sees_writers, &generating);
            // Until its first close, nothing tells a slow one from a log.
            assert!(
                passed
                    .iter()
                    .all(|&(second, _, finished)| second < 40 && !finished),
                "{passed:?}"
            );
            assert!(period > 200 || passed.is_empty());
        }
    }
}

#[test]
fn an_empty_file_may_be_about_to_be_written() {
    let emptied = [(0, Truncate), (0, Close)];
    assert_eq!(
        play(
            SHARE,
            true,
            &[(0, Truncate), (0, Close), (900, Append), (900, Close)]
        ),
        [(0, 1, true)]
    );
    assert_eq!(play(SHARE, true, &emptied), [(2, 0, true)]);
    assert!(!play(SHARE, true, &looped(1000, &emptied)).is_empty());
    assert_eq!(play(SHARE, false, &emptied), [(2, 0, true)]);
    assert_eq!(play(SHARE, false, &looped(100, &emptied)), []);
}

#[test]
fn a_letter_goes_at_once_if_renamed_and_else_after_its_last_piece() {
    assert_eq!(play(OUT, true, &[(0, Replace)]), [(0, 9, true)]);
    assert_eq!(play(OUT, true, &[(0, Replace), (0, Close)]), [(0, 9, true)]);
    let pieces = looped(50, &[(0, Append), (0, Close)]);
    assert_eq!(play(OUT, true, &pieces[..10]), [(2, 5, true)]);
    assert_eq!(play(OUT, true, &pieces), []);
    assert_eq!(
        play(
            OUT,
            false,
            &[(0, Truncate), (0, Close), (1500, Append), (1500, Close)]
        ),
        [(3, 1, true)]
    );
}

#[test]
fn a_log_is_followed_twice_a_minute() {
    let kept_open = looped(5000, &[(0, Append)]);
    let reopened = looped(1000, &[(0, Append), (0, Close)]);
    for (rules, steps) in [
        (SHARE, &kept_open),
        (POLLED, &kept_open),
        (BY_HAND, &reopened),
        (POLLED, &reopened),
    ] {
        let passed = play(rules, true, steps);
        assert!(
            passed.len() == 3 && passed.iter().all(|(.., finished)| !finished),
            "{passed:?}"
        );
    }
}

#[test]
fn a_file_that_is_replaced_more_often_than_it_settles_gets_through_whole() {
    let renamed = looped(1500, &[(0, Replace)]);
    let copied = looped(1500, &[(0, Truncate), (0, Append), (0, Close)]);
    for (rules, sees_writers, steps) in [
        (BY_HAND, false, &renamed),
        (POLLED, true, &renamed),
        (POLLED, false, &renamed),
        (BY_HAND, false, &copied),
        (POLLED, true, &copied),
    ] {
        let passed = play(rules, sees_writers, steps);
        assert!(
            passed.len() >= 3 && passed.iter().all(|(.., finished)| *finished),
            "{passed:?}"
        );
    }
    let in_two_pieces = looped(
        1500,
        &[
            (0, Truncate),
            (0, Append),
            (0, Close),
            (500, Append),
            (500, Close),
        ],
    );
    assert_eq!(play(BY_HAND, true, &in_two_pieces), []);
}

#[test]
fn a_file_that_a_scan_finds_must_be_known_to_be_closed_or_have_been_quiet() {
    let now = Instant::now();
    let judge = |rules: SettleRules, open_state, age: Option<u64>| {
        let mut observation = Observation::new(
            FileStamp {
                size: 1,
                ..FileStamp::default()
            },
            open_state,
            &rules,
        );
        observation.age = age.map(Duration::from_secs);
        PendingFile::new(Touched, now).judge(observation, &rules, now)
    };
    let wait = |seconds| SettleVerdict::Wait(Duration::from_secs(seconds));
    assert_eq!(
        judge(SHARE, OpenState::Closed, Some(0)),
        SettleVerdict::Finished
    );
    assert_eq!(judge(SHARE, OpenState::Open, Some(9999)), wait(1));
    assert_eq!(
        judge(SHARE, OpenState::Unknown, Some(45)),
        SettleVerdict::Finished
    );
    assert_eq!(judge(SHARE, OpenState::Unknown, Some(44)), wait(1));
    assert_eq!(judge(SHARE, OpenState::Unknown, None), wait(2));
    assert_eq!(judge(POLLED, OpenState::Closed, Some(0)), wait(2));
}

#[test]
fn the_times_of_a_file_server_show_quiet_only_when_they_are_long_ago() {
    let age = |seconds: i64| {
        let time = (chrono::Utc::now().timestamp() - seconds) * 1_000_000_000;
        let stamp = FileStamp {
            ctime: time,
            ..FileStamp::default()
        };
        Observation::new(
            stamp,
            OpenState::Unknown,
            &SettleRules {
                is_remote: true,
                ..POLLED
            },
        )
        .age
    };
    assert!(age(60).is_none() && age(3600).is_some());
}
