//! Progress bars. They are drawn only on a terminal.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use towpath_node::commands::CommandCall;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::status::{SubscriptionState, SubscriptionStatus};

use crate::output::unit;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A bar in the style that all commands use. It has no length yet.
pub(crate) fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style)
}

/// Shows a bar for each subscription that is in its first sync. Log lines are written through this
/// type, so that they appear above the bars.
#[derive(Clone, Default)]
pub(crate) struct FirstSyncProgress(MultiProgress);

impl FirstSyncProgress {
    /// Polls the node's status and updates the bars, until no first sync is running or still to
    /// come.
    pub(crate) async fn show(self, state_dir: PathBuf) {
        let mut bars = HashMap::new();
        loop {
            towpath_runtime::time::sleep(POLL_INTERVAL).await;
            let Some(subscriptions) = subscriptions(&state_dir).await else {
                continue;
            };
            for status in &subscriptions {
                let key = (status.name.clone(), status.from.clone());
                if status.state == SubscriptionState::FirstSync {
                    let bar = bars.entry(key).or_insert_with(|| {
                        self.0
                            .add(bar().with_prefix(format!("first sync of {}", status.from)))
                    });
                    // Each change that has not been listed yet may be one more file.
                    bar.set_length(
                        status.saved + status.backlog + (status.head - status.checkpoint),
                    );
                    bar.set_message(format!(
                        "{}s, {}",
                        unit(status.kind),
                        ByteSize(status.received_bytes)
                    ));
                    bar.set_position(status.saved);
                } else if let Some(bar) = bars.remove(&key) {
                    bar.finish_and_clear();
                }
            }
            let is_any_waiting = subscriptions
                .iter()
                .any(|status| status.state == SubscriptionState::Waiting);
            if bars.is_empty() && !is_any_waiting {
                return;
            }
        }
    }
}

/// The status of each subscription, or `None` if the node does not answer yet.
async fn subscriptions(state_dir: &Path) -> Option<Vec<SubscriptionStatus>> {
    let mut call = CommandCall::open(state_dir, &Command::Status)
        .await
        .ok()??;
    match call.next().await.ok()?? {
        CommandReply::Status(status) => Some(status.subscriptions),
        _ => None,
    }
}

impl Write for FirstSyncProgress {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A log that cannot be written must not stop the node.
        let _ = self.0.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
