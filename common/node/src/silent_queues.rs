//! Tells when the broker is connected, but does not let the node begin to read a queue.
//!
//! No error shows that in time. A request to a queue without a leader waits for a minute, and then the broker ends
//! the connection. The node connects again at once, and waits for the next minute.

use std::{collections::BTreeMap, pin::pin, sync::Mutex, time::Duration};

use tokio::time::{Instant, timeout};
use towpath_wire::{Cause, cause};

use crate::lock;

const SILENT_AFTER: Duration = Duration::from_secs(20);
/// Long enough for one request to fail and the next to meet silence. After it, nobody wants that queue any more.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// When each was last found silent.
#[derive(Default)]
pub(crate) struct SilentQueues(Mutex<BTreeMap<String, Instant>>);

impl SilentQueues {
    /// Awaits a request to read a queue. Once found silent, the queue counts as such until a request succeeds.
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

    /// Names one of them.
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
    use tokio::time::sleep;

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
