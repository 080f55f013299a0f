//! The driver's timing, on a paused clock and with a feed in memory.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use towpath_runtime::time::sleep;
use towpath_runtime::{Scope, lock};
use towpath_wire::status::SubscriptionState;
use towpath_wire::{Body, Epoch, ShareHead, ShareKind, SubscriberProgress};

use super::memory::{MemoryFeed, verification};
use super::{DriverSettings, FeedDriver};
use crate::feed::condition::FeedCondition;
use crate::feed::{Feed, RetirementRules};
use crate::fixture::{notice_of, tracked_ack};

const HOUR: Duration = Duration::from_secs(3600);
const LIKE_ROWS: RetirementRules = RetirementRules {
    pauses_run: true,
    ends_with_notice: true,
};
const LIKE_FILES: RetirementRules = RetirementRules {
    pauses_run: false,
    ends_with_notice: false,
};

/// A driver whose tasks begin at the test's next wait, so the test can first set up the feed.
struct DrivenFeed {
    scope: Scope,
    feed: Arc<MemoryFeed>,
    driver: Arc<FeedDriver>,
    is_connected: Arc<AtomicBool>,
    /// For each report that was sent: when, in milliseconds, and its backlog.
    reports: Arc<Mutex<Vec<(u128, u64)>>>,
}

impl DrivenFeed {
    fn start(rules: RetirementRules) -> Self {
        let scope = Scope::default();
        let feed = Arc::new(MemoryFeed::new(rules));
        let is_connected = Arc::new(AtomicBool::new(true));
        let reports = Arc::new(Mutex::new(Vec::new()));
        let send_progress = {
            let feed = feed.clone();
            let is_connected = is_connected.clone();
            let reports = reports.clone();
            move |progress: SubscriberProgress| {
                if is_connected.load(Relaxed) {
                    lock(&reports).push((feed.age().as_millis(), progress.backlog));
                }
                is_connected.load(Relaxed)
            }
        };
        let settings = DriverSettings {
            name: "n.s".into(),
            subscription: "n.s".into(),
            share: "n.s".parse().unwrap(),
            kind: ShareKind::Files,
            verify_every: Some(HOUR),
            send_progress: Box::new(send_progress),
        };
        feed.state().verified_at = Utc::now();
        Self {
            driver: FeedDriver::start(&scope, settings, feed.clone()),
            scope,
            feed,
            is_connected,
            reports,
        }
    }

    fn set_backlog(&self, backlog: u64) {
        self.feed.state().progress.backlog = backlog;
        self.feed.signals().request_report();
    }

    fn set_fault(&self, fault: Option<&'static str>) {
        self.feed.state().fault = fault;
        self.feed.fault_changed.notify_waiters();
    }

    fn reports(&self) -> Vec<(u128, u64)> {
        lock(&self.reports).clone()
    }

    fn verification_minutes(&self) -> Vec<u64> {
        let times = self.feed.state().verifications.clone();
        Vec::from_iter(times.iter().map(|at| (at.as_secs() + 30) / 60))
    }

    async fn deliver(&self, body: Body) {
        let (ack, _) = tracked_ack().await;
        self.driver.deliver(body, ack).await;
        pass_millis(100).await;
    }
}

async fn pass_millis(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

fn notice() -> Body {
    Body::Files(notice_of(Epoch::random(), Vec::new()))
}

fn head() -> Body {
    Body::Head(ShareHead {
        share: "s".parse().unwrap(),
        kind: ShareKind::Files,
        epoch: Epoch::random(),
        seq: 0,
        halted: None,
        delayed: false,
    })
}

#[tokio::test(start_paused = true)]
async fn a_change_is_reported_at_once_and_no_change_every_ten_seconds() {
    let test = DrivenFeed::start(LIKE_FILES);
    test.set_backlog(5);
    pass_millis(1000).await;
    test.set_backlog(0);
    pass_millis(25_000).await;
    assert_eq!(
        test.reports(),
        [(0, 5), (1000, 0), (11_000, 0), (21_000, 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_feed_reports_four_times_a_second_and_never_repeats_itself() {
    let test = DrivenFeed::start(LIKE_FILES);
    for step in 0..50 {
        test.set_backlog(step.min(9));
        pass_millis(60).await;
    }
    assert_eq!(test.reports(), [(0, 0), (250, 4), (500, 8), (750, 9)]);
}

#[tokio::test(start_paused = true)]
async fn a_costly_report_is_followed_by_a_pause_of_up_to_ten_seconds() {
    for (cost, pause) in [(100, 2000), (5000, 10_000)] {
        let test = DrivenFeed::start(LIKE_FILES);
        test.feed.state().progress.cost = Duration::from_millis(cost);
        test.set_backlog(2);
        pass_millis(10).await;
        test.set_backlog(1);
        pass_millis(11_000).await;
        assert_eq!(test.reports(), [(0, 2), (pause, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_that_could_not_be_sent_does_not_count_as_sent() {
    let test = DrivenFeed::start(LIKE_FILES);
    test.is_connected.store(false, Relaxed);
    test.set_backlog(3);
    pass_millis(1000).await;
    test.is_connected.store(true, Relaxed);
    test.set_backlog(3);
    pass_millis(1000).await;
    assert_eq!(test.reports(), [(1000, 3)]);
}

#[tokio::test(start_paused = true)]
async fn the_verification_schedule_goes_on_over_a_restart() {
    for (minutes_ago, expected) in [(0, vec![60]), (45, vec![15, 75]), (1000, vec![0, 60])] {
        let test = DrivenFeed::start(LIKE_FILES);
        test.feed.state().verified_at = Utc::now() - TimeDelta::minutes(minutes_ago);
        sleep(HOUR * 3 / 2).await;
        assert_eq!(test.verification_minutes(), expected);
        test.scope.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_verification_that_cannot_be_made_is_tried_again_within_five_minutes() {
    let test = DrivenFeed::start(LIKE_FILES);
    test.feed.state().failing_verifications = 1;
    sleep(HOUR * 5 / 2).await;
    let minutes = test.verification_minutes();
    assert!(matches!(minutes[..], [60, 63..=65, _]), "{minutes:?}");
    assert_eq!(minutes[2], minutes[1] + 60);
}

#[tokio::test(start_paused = true)]
async fn restarts_back_off_and_a_success_resets_that() {
    let test = DrivenFeed::start(LIKE_ROWS);
    for _outage in 0..2 {
        let first_run = test.feed.state().runs.len();
        test.set_fault(Some("down"));
        pass_millis(30_000).await;
        let runs = test.feed.state().runs[first_run..].to_vec();
        // The first failure is followed by a run at once.
        let delays = runs.windows(2).map(|pair| (pair[1] - pair[0]).as_millis());
        let delays = Vec::from_iter(delays.skip_while(|delay| *delay == 0).take(7));
        let longest = [200, 400, 800, 1600, 3200, 5000, 5000];
        assert_eq!(delays.len(), longest.len());
        for (delay, longest) in delays.iter().zip(longest) {
            let allowed = longest * 2 / 3..=longest + 1;
            assert!(allowed.contains(delay), "{delays:?}");
        }
        test.set_fault(None);
        pass_millis(6000).await;
    }
    let state = test.feed.state();
    assert_eq!(state.closes, state.runs.len() - 1);
}

#[tokio::test(start_paused = true)]
async fn a_failing_feed_is_halted_until_a_run_succeeds() {
    let test = DrivenFeed::start(LIKE_ROWS);
    test.set_fault(Some("down"));
    pass_millis(1000).await;
    let status = test.driver.status().await.unwrap();
    assert_eq!(status.state, SubscriptionState::Halted);
    assert_eq!(status.problems, ["down"]);
    assert_eq!(test.scope.failures(), [""; 0]);

    test.set_fault(None);
    pass_millis(6000).await;
    let status = test.driver.status().await.unwrap();
    assert_eq!(status.state, SubscriptionState::InSync);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_the_feed_hands_back_shows_as_a_failing_task() {
    let test = DrivenFeed::start(LIKE_FILES);
    test.feed.state().hands_back_failures = true;
    test.set_fault(Some("the disk is full"));
    pass_millis(1000).await;
    assert_eq!(test.scope.failures(), ["saving n.s: the disk is full"]);
    test.set_fault(None);
    pass_millis(20_000).await;
    assert_eq!(test.scope.failures(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_feed_falls_silent_and_still_has_a_status() {
    let test = DrivenFeed::start(LIKE_FILES);
    test.set_backlog(1);
    pass_millis(1000).await;
    test.feed.state().is_stalled = true;
    test.feed.state().condition.jobs.jobs = 1;
    pass_millis(60_000).await;
    assert_eq!(test.reports(), [(0, 1)]);
    let status = test.driver.status().await.unwrap();
    assert_eq!(status.state, SubscriptionState::Syncing);
    assert_eq!(status.backlog, 1);
}

#[tokio::test(start_paused = true)]
async fn the_most_serious_fact_decides_the_state_and_is_listed_first() {
    use SubscriptionState::*;
    let test = DrivenFeed::start(LIKE_FILES);
    pass_millis(1).await;
    let state_after = async |worsen: fn(&mut FeedCondition)| {
        worsen(&mut test.feed.state().condition);
        test.driver.status().await.unwrap().state
    };
    assert_eq!(
        state_after(|it| it.delays.push("late".into())).await,
        InSync
    );
    assert_eq!(state_after(|it| it.jobs.parked = 1).await, Parked);
    assert_eq!(state_after(|it| it.unwritten = 1).await, Syncing);
    assert_eq!(state_after(|it| it.jobs.failing = 1).await, Retrying);
    assert_eq!(state_after(|it| it.is_first_sync = true).await, FirstSync);
    assert_eq!(
        state_after(|it| it.waiting_for.push("away".into())).await,
        Waiting
    );
    assert_eq!(
        state_after(|it| it.halted = Some("down".into())).await,
        Halted
    );

    let mut last = verification(None);
    last.remaining = 2;
    test.feed.state().condition.last_verification = Some(last);
    let status = test.driver.status().await.unwrap();
    let left = "the last verification left 2 different; run `towpath verify --repair`";
    assert_eq!(status.problems, ["down", "away", left, "late"]);
    assert_eq!(status.differences, 2);
}

#[tokio::test(start_paused = true)]
async fn a_retired_feed_is_paused_and_silent_until_its_share_is_back() {
    let test = DrivenFeed::start(LIKE_ROWS);
    pass_millis(100).await;
    test.driver.retire().await;
    assert!(test.driver.is_retired());
    assert!(test.feed.state().saved_retired);
    test.set_backlog(1);
    pass_millis(60_000).await;
    assert_eq!(test.reports(), []);
    assert_eq!(test.feed.state().runs.len(), 1);
    assert_eq!(test.feed.state().closes, 1);

    test.deliver(notice()).await;
    assert!(!test.driver.is_retired());
    assert!(!test.feed.state().saved_retired);
    assert_eq!(test.feed.state().runs.len(), 2);
    assert_eq!(test.reports().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_retires_itself_may_run_on_and_wait_for_a_head() {
    let test = DrivenFeed::start(LIKE_FILES);
    pass_millis(100).await;
    test.feed.signals().set_retired(true);
    test.deliver(notice()).await;
    assert!(test.feed.state().saved_retired);
    test.deliver(head()).await;
    assert!(!test.feed.state().saved_retired);
    assert_eq!(test.feed.state().runs.len(), 1);
    assert_eq!(test.feed.state().closes, 0);
}
