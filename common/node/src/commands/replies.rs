//! The replies of a command. There may be any number, and the last is `Done` or `Failed`.

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::sync::mpsc;
use towpath_wire::command::CommandReply;

const MAX_QUEUED_REPLIES: usize = 64;

/// Where a command sends its replies.
pub struct ReplySender(mpsc::Sender<CommandReply>);

impl ReplySender {
    pub fn channel() -> (Self, mpsc::Receiver<CommandReply>) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_REPLIES);
        (Self(sender), receiver)
    }

    /// Waits while the caller is behind, and fails if the caller has gone.
    pub async fn send(&self, reply: CommandReply) -> Result<()> {
        self.0
            .send(reply)
            .await
            .ok()
            .context("nobody waits for the reply")
    }

    /// Drops the reply if the caller is behind. This suits progress, which the next reply outdates.
    pub fn try_send(&self, reply: CommandReply) {
        let _ = self.0.try_send(reply);
    }
}

/// The reply with which a command ends.
pub(super) fn final_reply(outcome: Result<()>) -> CommandReply {
    match outcome {
        Ok(()) => CommandReply::Done,
        Err(error) => CommandReply::Failed(error.into()),
    }
}

/// On the socket, a command and each reply is one line of JSON.
pub(super) fn json_line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
