//! Runs a program of the user's, within its time.

use std::{io, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, Command},
    time::timeout,
};
use towpath_config::HookConfig;
use towpath_wire::{Cause, cause};

/// How much of the end of a program's standard error is kept for the reason.
const LAST_WORDS: usize = 300;

/// Its errors go on from the program's name, as in "ended with …".
pub struct UserProgram {
    pub command: Command,
    limit: Duration,
    /// The key that sets the limit.
    key: &'static str,
}

impl UserProgram {
    pub fn new(hook: &HookConfig, key: &'static str) -> Self {
        let mut command = Command::new(&hook.program);
        command
            .current_dir(&hook.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.stderr(Stdio::piped()).process_group(0);
        Self {
            command,
            limit: hook.timeout,
            key,
        }
    }

    pub async fn run(self) -> Result<(), Cause> {
        self.attend(&[], 0).await.map(drop)
    }

    /// Gives it `input`, and returns its output, which may have up to `most` bytes.
    pub async fn filter(mut self, input: &[u8], most: usize) -> Result<Vec<u8>, Cause> {
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped());
        self.attend(input, most).await
    }

    async fn attend(self, input: &[u8], most: usize) -> Result<Vec<u8>, Cause> {
        let Self {
            mut command,
            limit,
            key,
        } = self;
        let mut child = command.spawn().map_err(|error| {
            cause!(
                "program-cannot-start",
                "cannot be started: {why}",
                why = error
            )
        })?;
        let (mut group, mut said) = (
            Group(child.id().and_then(|id| Pid::from_raw(id as i32))),
            Vec::new(),
        );
        let ended = {
            let mut listening = std::pin::pin!(listen(child.stderr.take(), &mut said));
            let working = async {
                io::Result::Ok((
                    converse(&mut child, input, most).await?,
                    child.wait().await?,
                ))
            };
            let ended = tokio::select! {
                ended = timeout(limit, working) => ended,
                never = &mut listening => match never {},
            };
            if matches!(&ended, Ok(Ok((_, status))) if !status.success()) {
                let _ = timeout(Duration::from_millis(50), listening).await;
            }
            ended
        };
        let ended = ended.map_err(|_| {
            cause!(
                "program-timed-out",
                "was stopped after {limit}; raise `{setting}` if it needs longer",
                limit = format!("{limit:?}"),
                setting = key
            )
        })?;
        let (output, status) = ended.map_err(Cause::from)?;
        group.0 = None;
        let said = String::from_utf8_lossy(&said);
        if status.success() {
            Ok(output)
        } else {
            Err(cause!(
                "program-failed",
                "ended with {status}: {said}",
                status,
                said = said.trim().escape_debug()
            ))
        }
    }
}

async fn converse(child: &mut Child, input: &[u8], most: usize) -> io::Result<Vec<u8>> {
    let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Ok(Vec::new());
    };
    // A program need not read all that it is given.
    let feed = async move { stdin.write_all(input).await.or(Ok(())) };
    let gather = async {
        let mut output = Vec::new();
        match stdout
            .take(most as u64 + 1)
            .read_to_end(&mut output)
            .await?
            > most
        {
            true => Err(io::Error::other(cause!(
                "program-wrote-too-much",
                "wrote more than {most} bytes",
                most
            ))),
            false => Ok(output),
        }
    };
    tokio::try_join!(feed, gather).map(|((), output)| output)
}

/// The pipe's end says nothing: the program may close it early, or leave it to a daemon.
async fn listen(mut pipe: Option<ChildStderr>, said: &mut Vec<u8>) -> std::convert::Infallible {
    while let Some(pipe) = &mut pipe
        && pipe
            .take(8192)
            .read_buf(said)
            .await
            .is_ok_and(|count| count > 0)
    {
        said.drain(..said.len().saturating_sub(LAST_WORDS));
    }
    std::future::pending().await
}

/// A program that is given up goes together with all that it has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
