//! Runs a program of the user's, such as `on_saved` or a converter, within a time limit.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};
use towpath_config::HookConfig;
use towpath_platform::process::ProcessGroup;
use towpath_wire::{Cause, cause};

use crate::time::timeout;

/// How many bytes from the end of a program's standard error are quoted when it fails.
const STDERR_TAIL: usize = 300;
/// How long the rest of its standard error is awaited after a program has failed.
const STDERR_TIMEOUT: Duration = Duration::from_millis(50);

/// One call of a user's program. The text of an error continues a sentence that begins with the
/// program's name, as in "ended with …".
pub struct UserProgram {
    /// The caller adds arguments and environment variables here.
    pub command: Command,
    time_limit: Duration,
    /// The config key that sets `time_limit`.
    limit_key: &'static str,
}

impl UserProgram {
    pub fn new(hook: &HookConfig, limit_key: &'static str) -> Self {
        let mut command = Command::new(&hook.program);
        command.current_dir(&hook.folder);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        Self {
            command,
            time_limit: hook.timeout,
            limit_key,
        }
    }

    /// Runs the program without input, and discards its output.
    pub async fn run(self) -> Result<(), Cause> {
        self.execute(&[], 0).await.map(drop)
    }

    /// Gives the program `input`, and returns its output. More than `max_output` bytes are an error.
    pub async fn filter(mut self, input: &[u8], max_output: usize) -> Result<Vec<u8>, Cause> {
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped());
        self.execute(input, max_output).await
    }

    async fn execute(mut self, input: &[u8], max_output: usize) -> Result<Vec<u8>, Cause> {
        let (mut child, group) = ProcessGroup::spawn(&mut self.command).map_err(|error| {
            cause!(
                "program-cannot-start",
                "cannot be started: {why}",
                why = error
            )
        })?;
        let mut kill_guard = KillOnDrop(Some(group));
        let mut stderr = Vec::new();
        let ended = {
            let mut reading_stderr = pin!(keep_tail(child.stderr.take(), &mut stderr));
            let running = async {
                let output = exchange(&mut child, input, max_output).await?;
                io::Result::Ok((output, child.wait().await?))
            };
            let ended = tokio::select! {
                ended = timeout(self.time_limit, running) => ended,
                never = &mut reading_stderr => match never {},
            };
            if matches!(&ended, Ok(Ok((_, status))) if !status.success()) {
                let _ = timeout(STDERR_TIMEOUT, reading_stderr).await;
            }
            ended
        };
        let Ok(ended) = ended else {
            return Err(cause!(
                "program-timed-out",
                "was stopped after {limit}; raise `{setting}` if it needs longer",
                limit = format!("{:?}", self.time_limit),
                setting = self.limit_key
            ));
        };
        let (output, status) = ended.map_err(Cause::from)?;
        // What a program that has ended by itself leaves running, it leaves on purpose.
        kill_guard.0 = None;
        if !status.success() {
            let stderr = String::from_utf8_lossy(&stderr);
            return Err(cause!(
                "program-failed",
                "ended with {status}: {said}",
                status,
                said = stderr.trim().escape_debug()
            ));
        }
        Ok(output)
    }
}

/// Writes the input and reads the output at the same time, so that neither pipe can fill up.
async fn exchange(child: &mut Child, input: &[u8], max_output: usize) -> io::Result<Vec<u8>> {
    let Some((mut stdin, stdout)) = child.stdin.take().zip(child.stdout.take()) else {
        return Ok(Vec::new());
    };
    // A program need not read all of its input.
    let writing = async move { stdin.write_all(input).await.or(Ok(())) };
    let reading = async {
        let mut output = Vec::new();
        stdout
            .take(max_output as u64 + 1)
            .read_to_end(&mut output)
            .await?;
        if output.len() > max_output {
            let why = cause!(
                "program-wrote-too-much",
                "wrote more than {most} bytes",
                most = max_output
            );
            return Err(io::Error::other(why));
        }
        Ok(output)
    };
    let ((), output) = tokio::try_join!(writing, reading)?;
    Ok(output)
}

/// Keeps the last [`STDERR_TAIL`] bytes of a pipe in `tail`. It never returns, since the end of the
/// pipe says nothing about the program, which may close it early or leave it to a daemon.
async fn keep_tail(mut pipe: Option<ChildStderr>, tail: &mut Vec<u8>) -> Infallible {
    while let Some(pipe) = &mut pipe
        && pipe
            .take(8192)
            .read_buf(tail)
            .await
            .is_ok_and(|count| count > 0)
    {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
    std::future::pending().await
}

/// Kills a program that has timed out or been cancelled, together with all that it has started.
struct KillOnDrop(Option<ProcessGroup>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            group.kill();
        }
    }
}
