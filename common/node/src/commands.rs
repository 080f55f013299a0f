//! Commands over the socket in the state folder: one line of JSON in, any number out.

use std::{
    fs::{File, Permissions},
    io::{self, ErrorKind},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines},
    net::{UnixListener, UnixStream},
    sync::mpsc,
    time::timeout,
};
use towpath_wire::command::{Command, CommandReply};

use crate::door::{PATIENCE, Pass};

const LONGEST_COMMAND: usize = 4 << 20;
/// Other commands may rightly take hours.
const STATUS_DEADLINE: Duration = Duration::from_secs(90);

/// Where a command's replies go.
pub struct ReplySender(mpsc::Sender<CommandReply>);

impl ReplySender {
    pub fn channel() -> (Self, mpsc::Receiver<CommandReply>) {
        let (sender, receiver) = mpsc::channel(64);
        (Self(sender), receiver)
    }

    pub async fn send(&self, reply: CommandReply) -> Result<()> {
        self.0
            .send(reply)
            .await
            .ok()
            .context("nobody waits for the reply")
    }

    /// For a reply that the next one makes stale.
    pub fn try_send(&self, reply: CommandReply) {
        let _ = self.0.try_send(reply);
    }
}

/// A command that a running node is carrying out. Dropping it calls the command off.
pub struct CommandCall {
    replies: Lines<BufReader<UnixStream>>,
    /// For each reply.
    deadline: Duration,
}

impl CommandCall {
    /// `None` if no node runs on that state folder.
    pub async fn open(state_dir: &Path, command: &Command) -> Result<Option<Self>> {
        let connect = async { UnixStream::connect(&Address::of(state_dir)?.path).await };
        let mut stream = match connect.await {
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
        // A node that refuses the command may stop reading it. Its reply says why.
        let _ = stream.write_all(&line(command)?).await;
        let deadline = if *command == Command::Status {
            STATUS_DEADLINE
        } else {
            Duration::MAX
        };
        Ok(Some(Self {
            replies: BufReader::new(stream).lines(),
            deadline,
        }))
    }

    /// `None` when the command is done.
    pub async fn next(&mut self) -> Result<Option<CommandReply>> {
        let Ok(line) = timeout(self.deadline, self.replies.next_line()).await else {
            bail!(
                "the node has not answered for {} s; see its log, and restart it",
                self.deadline.as_secs()
            );
        };
        let line = line?.context("the node stopped before it was done")?;
        match serde_json::from_str(&line).context("the node runs another release; restart it")? {
            CommandReply::Done => Ok(None),
            CommandReply::Failed(why) => bail!(why),
            reply => Ok(Some(reply)),
        }
    }
}

/// The caller holds the state folder's lock, so a socket that is there is a dead one's.
pub(crate) fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let address = Address::of(state_dir)?;
    let _ = std::fs::remove_file(&address.path);
    let socket = UnixListener::bind(&address.path)?;
    std::fs::set_permissions(&address.path, Permissions::from_mode(0o600))?;
    Ok(socket)
}

/// Serves one connection.
pub(crate) async fn serve<F>(
    stream: UnixStream,
    pass: Pass,
    execute: impl FnOnce(Command, ReplySender) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let (input, mut output) = stream.into_split();
    let mut input = BufReader::new(input);
    let command = match read(&mut input, &pass).await {
        Ok(command) => command,
        Err(why) => return Ok(output.write_all(&line(&last(Err(why)))?).await?),
    };
    let (replies, mut outgoing) = ReplySender::channel();
    let work = execute(command, replies);
    let forward = async {
        while let Some(reply) = outgoing.recv().await {
            output.write_all(&line(&reply)?).await?;
        }
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        (outcome, _) = async { tokio::join!(work, forward) } => outcome,
        _ = input.read_u8() => return Ok(()),
    };
    Ok(output.write_all(&line(&last(outcome))?).await?)
}

async fn read(input: impl AsyncBufRead + Unpin, pass: &Pass) -> Result<Command> {
    if let Some(why) = &pass.refusal {
        bail!("{why}");
    }
    let (mut input, mut text) = (input.take(LONGEST_COMMAND as u64 + 1), Vec::new());
    let reading = timeout(PATIENCE, input.read_until(b'\n', &mut text)).await;
    let length = reading
        .ok()
        .with_context(|| format!("no whole command came in {PATIENCE:?}"))??;
    ensure!(
        length <= LONGEST_COMMAND,
        "a command has at most {} MiB; split it",
        LONGEST_COMMAND >> 20
    );
    serde_json::from_slice(&text).context("the node runs another release; restart it")
}

/// The reply with which a command ends.
pub(crate) fn last(outcome: Result<()>) -> CommandReply {
    outcome.map_or_else(
        |error| CommandReply::Failed(error.into()),
        |()| CommandReply::Done,
    )
}

fn line(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(value)? + "\n").into())
}

/// A socket's path has room for about 100 bytes, so a longer one is reached through its open folder.
struct Address {
    path: PathBuf,
    _folder: File,
}

impl Address {
    fn of(state_dir: &Path) -> io::Result<Self> {
        let folder = File::open(state_dir)?;
        let path = match state_dir.as_os_str().len() {
            ..90 => state_dir.join("socket"),
            _ => format!("/proc/self/fd/{}/socket", folder.as_raw_fd()).into(),
        };
        Ok(Self {
            path,
            _folder: folder,
        })
    }
}
