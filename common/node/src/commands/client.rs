//! The caller's end of the command socket.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use towpath_platform::local_socket::{self, LocalStream};
use towpath_runtime::time::timeout;
use towpath_wire::command::{Command, CommandReply};

use super::replies::json_line;

/// Only `status` has a timeout. Other commands may rightly take hours.
const STATUS_TIMEOUT: Duration = Duration::from_secs(90);

/// A command that a running node is carrying out. Dropping this cancels the command.
pub struct CommandCall {
    replies: Lines<BufReader<LocalStream>>,
    reply_timeout: Duration,
}

impl CommandCall {
    /// Sends the command. Returns `None` if no node runs on that state folder.
    pub async fn open(state_dir: &Path, command: &Command) -> Result<Option<Self>> {
        let mut stream = match local_socket::connect(state_dir).await {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused
                ) =>
            {
                return Ok(None);
            }
            stream => stream.with_context(|| {
                format!(
                    "cannot reach the node in {}; run this as the node's own user",
                    state_dir.display()
                )
            })?,
        };
        // A node that refuses the command may stop reading it. Its reply then says why.
        let _ = stream.write_all(&json_line(command)?).await;
        let reply_timeout = if *command == Command::Status {
            STATUS_TIMEOUT
        } else {
            Duration::MAX
        };
        Ok(Some(Self {
            replies: BufReader::new(stream).lines(),
            reply_timeout,
        }))
    }

    /// The next reply, or `None` when the command is done. A command that fails gives an error.
    pub async fn next(&mut self) -> Result<Option<CommandReply>> {
        let Ok(line) = timeout(self.reply_timeout, self.replies.next_line()).await else {
            let seconds = self.reply_timeout.as_secs();
            bail!("the node has not answered for {seconds} s; see its log, and restart it");
        };
        let line = line?.context("the node stopped before it was done")?;
        match serde_json::from_str(&line).context("the node runs another release; restart it")? {
            CommandReply::Done => Ok(None),
            CommandReply::Failed(why) => bail!(why),
            reply => Ok(Some(reply)),
        }
    }
}
