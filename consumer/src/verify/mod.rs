//! Verification: compares a destination with its source, and repairs what differs if asked to.
//!
//! It runs on request (`towpath verify`), on a schedule (`verify_every`), and whenever a feed has
//! reason to think that notices have not shown everything. [`files`] and [`tables`] do it for the
//! two kinds of feed. Both compare sums of buckets first, and list only the buckets that differ.

mod differences;
pub(crate) mod files;
pub(crate) mod tables;

use towpath_node::commands::ReplySender;
use towpath_wire::command::{CommandProgress, CommandReply};
use towpath_wire::{Cause, cause};

/// Shows progress to the user who has requested the verification, if there is one.
fn show_progress(
    replies: Option<&ReplySender>,
    feed_name: &str,
    doing: &str,
    done: u64,
    total: u64,
) {
    if let Some(replies) = replies {
        replies.try_send(CommandReply::Progress(CommandProgress {
            activity: format!("{feed_name}: {doing}"),
            done,
            total,
        }));
    }
}

fn subscription_restarted() -> Cause {
    cause!(
        "subscription-restarted",
        "the subscription was restarted; try again"
    )
}
