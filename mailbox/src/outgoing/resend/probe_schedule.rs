//! Decides when a route gets a delivery probe. The caller passes the time in.

use std::collections::HashMap;
use std::time::Duration;

use towpath_runtime::Backoff;
use towpath_runtime::time::{self, Instant};
use towpath_wire::mail::{DeliveryProbe, MailRoute};

use crate::outgoing::route_backoff::RouteBackoff;
use crate::outgoing::state::delivery_table::UnreceiptedRoute;

/// How long a receipt has to arrive before its route is probed.
const RECEIPT_TIMEOUT: Duration = Duration::from_secs(2);
/// Probes that get no reply grow rarer, from the first of these intervals to the second.
const PROBE_DELAYS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));

/// Remembers the routes whose probes have had no reply.
#[derive(Default)]
pub(crate) struct ProbeSchedule {
    unanswered: HashMap<MailRoute, RouteBackoff>,
}

impl ProbeSchedule {
    /// Returns the probes to send now, and counts them as sent. `routes` must have every route with
    /// an unreceipted delivery. `now` and `instant` are the same moment on the two clocks.
    pub(crate) fn take_due(
        &mut self,
        routes: Vec<UnreceiptedRoute>,
        now: i64,
        instant: Instant,
    ) -> Vec<DeliveryProbe> {
        self.unanswered
            .retain(|probed, _| routes.iter().any(|open| open.route == *probed));
        let mut probes = Vec::new();
        for open in routes {
            // A publish offset is also a time. The distance is taken in either direction, so that a
            // clock which was set back does not hold up the probes.
            let waited = Duration::from_millis(now.abs_diff(open.lowest_offset));
            let earlier = self.unanswered.get(&open.route);
            let has_backed_off = earlier.is_none_or(|backoff| backoff.next_attempt <= instant);
            if waited > time::real(RECEIPT_TIMEOUT) && has_backed_off {
                let backoff = RouteBackoff::after_attempt(earlier, &PROBE_DELAYS, instant);
                self.unanswered.insert(open.route.clone(), backoff);
                probes.push(DeliveryProbe {
                    route: open.route,
                    probe_id: open.highest_offset,
                });
            }
        }
        probes
    }

    /// Ends a route's backoff, because its probe has had a result.
    pub(crate) fn reset(&mut self, route: &MailRoute) {
        self.unanswered.remove(route);
    }

    /// Ends every backoff. After a reconnect, the earlier probes or their replies may be lost.
    pub(crate) fn reset_all(&mut self) {
        self.unanswered.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{DAY, HOUR, SECOND, START, route};

    /// A schedule with a clock that the test moves.
    struct TestProbeClock {
        schedule: ProbeSchedule,
        start: Instant,
    }

    impl TestProbeClock {
        fn new() -> Self {
            Self {
                schedule: ProbeSchedule::default(),
                start: Instant::now(),
            }
        }

        /// The probes that are due so many milliseconds after the start.
        fn due(&mut self, routes: Vec<UnreceiptedRoute>, elapsed: i64) -> Vec<DeliveryProbe> {
            let instant = self.start + Duration::from_millis(elapsed as u64);
            self.schedule.take_due(routes, START + elapsed, instant)
        }

        /// Whether the normal route is probed, if it has a letter that was published at the start.
        fn probes_at(&mut self, elapsed: i64) -> bool {
            !self
                .due(vec![unreceipted(false, START)], elapsed)
                .is_empty()
        }

        /// Checks once a second for a day, and returns the times of the probes.
        fn probe_for_a_day(&mut self) -> Vec<i64> {
            let ticks = (0..=DAY).step_by(SECOND as usize);
            ticks.filter(|elapsed| self.probes_at(*elapsed)).collect()
        }
    }

    fn unreceipted(urgent: bool, published_at: i64) -> UnreceiptedRoute {
        UnreceiptedRoute {
            route: route(urgent),
            lowest_offset: published_at,
            highest_offset: published_at,
        }
    }

    #[test]
    fn a_receipt_has_two_seconds_to_come_by_itself() {
        let mut clock = TestProbeClock::new();
        assert!(!clock.probes_at(2 * SECOND));
        assert!(clock.probes_at(2 * SECOND + 1));
    }

    #[test]
    fn the_oldest_delivery_triggers_a_probe_that_covers_the_newest() {
        let newest = START + 3 * SECOND;
        let overdue = UnreceiptedRoute {
            highest_offset: newest,
            ..unreceipted(false, START)
        };
        let fresh = unreceipted(true, newest);
        let probes = TestProbeClock::new().due(vec![overdue, fresh], 3 * SECOND);
        assert_eq!(
            probes,
            [DeliveryProbe {
                route: route(false),
                probe_id: newest
            }]
        );
    }

    #[test]
    fn probes_without_a_reply_slow_down_to_one_in_about_five_minutes() {
        let times = TestProbeClock::new().probe_for_a_day();
        assert_eq!(times[..2], [3 * SECOND, 5 * SECOND]);
        for pair in times.windows(2).filter(|pair| pair[0] > HOUR) {
            // Jitter takes up to a third off the interval.
            let interval = pair[1] - pair[0];
            assert!((200 * SECOND..=300 * SECOND).contains(&interval));
        }
        assert!(DAY - times.last().unwrap() <= 300 * SECOND);
    }

    #[test]
    fn a_reply_or_a_reconnect_or_the_last_receipt_ends_the_backoff() {
        let endings: [fn(&mut TestProbeClock); 3] = [
            |clock| clock.schedule.reset(&route(false)),
            |clock| clock.schedule.reset_all(),
            |clock| drop(clock.due(Vec::new(), DAY)),
        ];
        for end_backoff in endings {
            let mut clock = TestProbeClock::new();
            let last_probe = clock.probe_for_a_day().pop().unwrap();
            assert!(!clock.probes_at(last_probe + 10 * SECOND));
            end_backoff(&mut clock);
            assert!(clock.probes_at(last_probe + 10 * SECOND));
        }
    }

    #[test]
    fn a_clock_that_was_set_back_delays_no_probe() {
        let published_tomorrow = unreceipted(false, START + DAY);
        assert_eq!(
            TestProbeClock::new().due(vec![published_tomorrow], 0).len(),
            1
        );
    }
}
