//! Notices when the broker is connected, but does not let the node begin to read a queue.
//!
//! No error shows that in time. A request to a queue without a leader waits for a minute, and then
//! the broker ends the connection. The node connects again at once, and waits for another minute.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use towpath_runtime::lock;
use towpath_runtime::time::{Instant, timeout};
use towpath_wire::{Cause, cause};

const SILENT_AFTER: Duration = Duration::from_secs(20);
/// This is long enough for one request to fail and the next to meet silence. A queue that has not
/// been found silent again by then is no longer wanted.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// The silent queues by name, each with the time when it was last found so.
#[derive(Default)]
pub(crate) struct SilentQueues(Mutex<BTreeMap<String, Instant>>);

impl SilentQueues {
    /// Awaits a request to read a queue. A queue that is found silent stays so until a request succeeds.
    pub(crate) async fn watch<T, E>(
        &self,
        queue: &str,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut request = pin!(request);
        loop {
            if let Ok(outcome) = timeout(SILENT_AFTER, &mut request).await {
                if outcome.is_ok() {
                    lock(&self.0).remove(queue);
                }
                return outcome;
            }
            lock(&self.0).insert(queue.to_owned(), Instant::now());
        }
    }

    /// Names one silent queue, if there is any.
    pub(crate) fn problem(&self) -> Option<Cause> {
        let mut queues = lock(&self.0);
        queues.retain(|_, found_at| found_at.elapsed() < FORGOTTEN_AFTER);
        let queue = queues.keys().next()?;
        Some(cause!(
            "queue-silent",
            "the queue {queue} does not answer; see the broker's log, and check that all its nodes are running",
            queue
        ))
    }
}

#[cfg(test)]
mod tests {
    use towpath_runtime::time::sleep;

    use super::*;

    async fn is_named_after(queues: &SilentQueues, seconds: u64, outcome: Result<(), ()>) -> bool {
        let request = async {
            sleep(Duration::from_secs(seconds)).await;
            outcome
        };
        assert_eq!(queues.watch("Q.a", request).await, outcome);
        queues.problem().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_queue_is_named_until_it_answers_or_is_no_longer_asked() {
        let queues = SilentQueues::default();
        assert!(!is_named_after(&queues, 1, Err(())).await);
        assert!(is_named_after(&queues, 65, Err(())).await);
        assert!(is_named_after(&queues, 19, Err(())).await);
        assert!(!is_named_after(&queues, 1, Ok(())).await);
        assert!(is_named_after(&queues, 65, Err(())).await);
        sleep(FORGOTTEN_AFTER).await;
        assert_eq!(queues.problem(), None);
    }
}
