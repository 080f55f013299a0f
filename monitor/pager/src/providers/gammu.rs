//! Sends a page through a GSM modem, by Gammu's SMS daemon and its `files` service.
//!
//! Putting a text into the daemon's outbox succeeds even with no daemon and no modem. So a page
//! counts as sent only when its file has moved to the folder of sent texts.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use towpath_runtime::Failure;
use towpath_runtime::time::{sleep, timeout};
use towpath_wire::cause;

use super::call::ProviderCall;
use super::failure::SendResult;
use crate::text::CHARACTERS;

const INJECT: &str = "gammu-smsd-inject";
/// An SMS that is not ASCII holds this many characters in each of its parts.
const CHARACTERS_PER_PART: usize = 67;
const DEFAULT_CHARACTERS: usize = 4 * CHARACTERS_PER_PART;
const MAX_CHARACTERS: usize = 50 * CHARACTERS_PER_PART;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The folders between which the daemon moves a text's file.
struct GammuFolders {
    outbox: PathBuf,
    sent: PathBuf,
    failed: PathBuf,
}

/// Sends a text through the daemon whose config file is `config`. The channel's timeout applies
/// once to handing the text over, and once more to its leaving.
pub(super) async fn send(call: &ProviderCall<'_>, config: &Path) -> SendResult {
    let unusable = |error: anyhow::Error| Failure::Unreachable(error.into());
    let GammuFolders { sent, failed, .. } = folders(config).map_err(unusable)?;
    let limit = call.size(DEFAULT_CHARACTERS).min(MAX_CHARACTERS);
    let text = call.page_text.text(limit, CHARACTERS);
    let send_timeout = call.channel.timeout;
    let injected = timeout(send_timeout, inject(config, call.to, &text))
        .await
        .with_context(|| cause!("gammu-hangs", "gammu-smsd-inject hangs"));
    let waiting = injected.flatten().map_err(unusable)?;
    let name = waiting.file_name().unwrap_or_default();
    let moved = async {
        // The daemon may copy the file before it removes it.
        while waiting.exists() || !(sent.join(name).exists() || failed.join(name).exists()) {
            sleep(POLL_INTERVAL).await;
        }
    };
    if timeout(send_timeout, moved).await.is_err() {
        // If the text stayed there, it would be sent some day, long after the page that replaces
        // it.
        let _ = std::fs::remove_file(&waiting);
        let why = cause!(
            "gammu-not-sent",
            "the text stayed in Gammu's outbox for {seconds} s; check gammu-smsd and the modem",
            seconds = send_timeout.as_secs()
        );
        return Err(Failure::Unreachable(why));
    }
    if sent.join(name).exists() {
        return Ok(());
    }
    let why = cause!(
        "gammu-modem-failed",
        "the modem could not send the text; see gammu-smsd's log"
    );
    Err(Failure::Unreachable(why))
}

/// Puts a text into the outbox, and returns the path of its file.
async fn inject(config: &Path, number: &str, text: &str) -> Result<PathBuf> {
    let mut command = Command::new(INJECT);
    command
        .arg("-c")
        .arg(config)
        .args(["TEXT", number, "-validity", "6HOURS"]);
    if !text.is_ascii() {
        command.arg("-unicode");
    }
    // Without `-len` Gammu cuts the text to one part, and without `-textutf8` it reads the text in
    // the locale's encoding.
    command.args(["-len", "9999", "-textutf8", text]);
    let output = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await;
    let output = output.with_context(|| {
        cause!(
            "gammu-missing",
            "cannot run {program}; install gammu-smsd",
            program = INJECT
        )
    })?;
    let said = String::from_utf8_lossy(&output.stdout);
    let file = said
        .lines()
        .find_map(|line| line.strip_prefix("Written message with ID "));
    file.map(PathBuf::from).with_context(|| {
        cause!(
            "gammu-failed",
            "{program} failed ({status}): {said}",
            program = INJECT,
            status = output.status,
            said = said.trim()
        )
    })
}

/// Reads the folders from the daemon's config file.
fn folders(config: &Path) -> Result<GammuFolders> {
    let text = towpath_config::read_limited_text(config)
        .with_context(|| cause!("cannot-read", "cannot read {path}", path = config.display()))?;
    let settings = Vec::from_iter(text.lines().filter_map(|line| line.split_once('=')));
    let folder = |key: &str| {
        let found = settings
            .iter()
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        let folder = found.map(|(_, folder)| PathBuf::from(folder.trim()));
        folder.with_context(|| {
            cause!(
                "gammu-needs-files",
                "set service = files and {setting} in {path}, or nobody can tell whether a text left",
                setting = key,
                path = config.display()
            )
        })
    };
    let folders = GammuFolders {
        outbox: folder("outboxpath")?,
        sent: folder("sentsmspath")?,
        failed: folder("errorsmspath")?,
    };
    ensure!(
        folders.sent != folders.failed,
        cause!(
            "gammu-same-folders",
            "sentsmspath and errorsmspath must differ in {path}",
            path = config.display()
        )
    );
    Ok(folders)
}

/// Checks that the daemon's folders can be read, and that its program is installed.
pub(super) fn check(config: &Path) -> Result<()> {
    let GammuFolders {
        outbox,
        sent,
        failed,
    } = folders(config)?;
    for folder in [outbox, sent, failed] {
        let advice = || {
            cause!(
                "gammu-unreadable",
                "cannot read {path}; add the node's user to the group gammu",
                path = folder.display()
            )
        };
        std::fs::read_dir(&folder).with_context(advice)?;
    }
    let found = std::process::Command::new(INJECT).arg("--version").output();
    found.map(drop).with_context(|| {
        cause!(
            "gammu-missing",
            "cannot run {program}; install gammu-smsd",
            program = INJECT
        )
    })
}
