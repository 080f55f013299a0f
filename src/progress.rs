//! Progress bars. They are drawn only on a terminal.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use towpath_node::commands::Call;
use towpath_wire::{
    command::{Command, Reply},
    status::{SubscriptionState, SubscriptionStatus},
};

use crate::output::unit;

pub(crate) fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {msg}")
        .expect("the template is valid");
    ProgressBar::no_length().with_style(style)
}

/// A bar for each first sync of a running node. Log lines are written through it, to pass above the bars.
#[derive(Clone, Default)]
pub(crate) struct FirstSyncProgress(MultiProgress);

impl FirstSyncProgress {
    /// Ends when no first sync runs or is still to come.
    pub(crate) async fn show(self, state_dir: PathBuf) {
        let mut bars = HashMap::new();
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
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
                    // Changes that are not yet listed may each be a file.
                    bar.set_length(status.saved + status.backlog + (status.head - status.position));
                    bar.set_message(format!(
                        "{}s, {}",
                        unit(status.of),
                        ByteSize(status.received_bytes)
                    ));
                    bar.set_position(status.saved);
                } else if let Some(bar) = bars.remove(&key) {
                    bar.finish_and_clear();
                }
            }
            if bars.is_empty()
                && subscriptions
                    .iter()
                    .all(|status| status.state != SubscriptionState::Waiting)
            {
                return;
            }
        }
    }
}

async fn subscriptions(state_dir: &Path) -> Option<Vec<SubscriptionStatus>> {
    match Call::open(state_dir, &Command::Status)
        .await
        .ok()??
        .next()
        .await
        .ok()??
    {
        Reply::Status(status) => Some(status.subscriptions),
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
