//! The node's end of the command socket: one line of JSON comes in, and any number go out.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use towpath_http::{ConnectionLimiter, ConnectionPermit, REQUEST_TIMEOUT};
use towpath_platform::local_socket::{LocalListener, LocalStream};
use towpath_runtime::time::timeout;
use towpath_wire::cause;
use towpath_wire::command::Command;

use super::execute::execute;
use super::replies::{ReplySender, final_reply, json_line};
use crate::roles::RunningNode;

const MAX_COMMAND_BYTES: usize = 4 << 20;

/// Opens the socket in the state folder, and starts the task that serves it.
pub(crate) fn serve(running: &Arc<RunningNode>) -> Result<()> {
    // The node holds the state folder's lock, so a socket that is there belongs to a dead process.
    let socket =
        LocalListener::bind(&running.node.state_dir).context("cannot make the command socket")?;
    let socket = Arc::new(socket);
    let task = cause!("task-serving-commands", "serving commands");
    running.node.scope.supervise(task, running, move |running| {
        accept_connections(running, socket.clone())
    });
    Ok(())
}

async fn accept_connections(running: Arc<RunningNode>, socket: Arc<LocalListener>) -> Result<()> {
    let limiter = ConnectionLimiter::new("commands");
    loop {
        let stream = socket.accept().await?;
        let Some(permit) = limiter.admit() else {
            continue;
        };
        let serving = serve_connection(running.clone(), stream, permit);
        running.node.scope.spawn(async move {
            if let Err(error) = serving.await {
                tracing::debug!("a command was cut short: {error:#}");
            }
        });
    }
}

async fn serve_connection(
    running: Arc<RunningNode>,
    stream: LocalStream,
    permit: ConnectionPermit,
) -> Result<()> {
    let (input, mut output) = tokio::io::split(stream);
    let mut input = BufReader::new(input);
    let outcome = match read_command(&mut input, &permit).await {
        Ok(command) => {
            let (sender, mut replies) = ReplySender::channel();
            let executing = async move { execute(&running, &command, &sender).await };
            let forwarding = async {
                while let Some(reply) = replies.recv().await {
                    output.write_all(&json_line(&reply)?).await?;
                }
                anyhow::Ok(())
            };
            tokio::select! {
                (outcome, _) = async { tokio::join!(executing, forwarding) } => outcome,
                // The caller cancels a command by closing its end.
                _ = input.read_u8() => return Ok(()),
            }
        }
        Err(why) => Err(why),
    };
    Ok(output.write_all(&json_line(&final_reply(outcome))?).await?)
}

async fn read_command(
    input: impl AsyncBufRead + Unpin,
    permit: &ConnectionPermit,
) -> Result<Command> {
    if let Some(why) = &permit.refusal {
        bail!("{why}");
    }
    let mut input = input.take(MAX_COMMAND_BYTES as u64 + 1);
    let mut line = Vec::new();
    let Ok(length) = timeout(REQUEST_TIMEOUT, input.read_until(b'\n', &mut line)).await else {
        bail!("no whole command came in {REQUEST_TIMEOUT:?}");
    };
    ensure!(
        length? <= MAX_COMMAND_BYTES,
        "a command has at most {} MiB; split it",
        MAX_COMMAND_BYTES >> 20
    );
    serde_json::from_slice(&line).context("the node runs another release; restart it")
}
