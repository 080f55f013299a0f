//! A GSM modem, through Gammu's SMS daemon and its `files` service.
//!
//! Putting a text into the outbox succeeds with no daemon and no modem. Only its move to the sent folder counts.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};
use towpath_wire::cause;

use super::{ProviderCall, RetryHint, SendFailure, SendResult};
use crate::text::CHARACTERS;

const INJECT: &str = "gammu-smsd-inject";
/// Four parts, if any character is not ASCII.
const DEFAULT_CHARACTERS: usize = 268;

pub(super) async fn send(call: &ProviderCall<'_>, config: &Path) -> SendResult {
    let unusable = |error: anyhow::Error| SendFailure::new(RetryHint::FallBack, error);
    let [_, sent, failed] = folders(config).map_err(unusable)?;
    let text = call
        .page_text
        .text(call.size(DEFAULT_CHARACTERS).min(50 * 67), CHARACTERS);
    let send_timeout = call.channel.timeout;
    let injected = timeout(send_timeout, inject(config, call.to, &text))
        .await
        .with_context(|| cause!("gammu-hangs", "gammu-smsd-inject hangs"));
    let waiting = injected.flatten().map_err(unusable)?;
    let name = waiting.file_name().unwrap_or_default();
    let moved = async {
        // The daemon may copy the file before it removes it.
        while waiting.exists() || !(sent.join(name).exists() || failed.join(name).exists()) {
            sleep(Duration::from_millis(200)).await;
        }
    };
    if timeout(send_timeout, moved).await.is_err() {
        // Left there, it would go out some day, long after the page that takes its place.
        let _ = std::fs::remove_file(&waiting);
        let why = cause!(
            "gammu-not-sent",
            "the text stayed in Gammu's outbox for {seconds} s; check gammu-smsd and the modem",
            seconds = send_timeout.as_secs()
        );
        return Err(SendFailure::new(RetryHint::FallBack, why));
    }
    match sent.join(name).exists() {
        true => Ok(()),
        false => Err(SendFailure::new(
            RetryHint::FallBack,
            cause!(
                "gammu-modem-failed",
                "the modem could not send the text; see gammu-smsd's log"
            ),
        )),
    }
}

/// Returns the text's file in the outbox.
async fn inject(config: &Path, number: &str, text: &str) -> Result<PathBuf> {
    let mut command = Command::new(INJECT);
    command
        .arg("-c")
        .arg(config)
        .args(["TEXT", number, "-validity", "6HOURS"]);
    // Without a length Gammu cuts the text to one part, and without -textutf8 it depends on the locale.
    command
        .args((!text.is_ascii()).then_some("-unicode"))
        .args(["-len", "9999", "-textutf8", text]);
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

/// The outbox, and the folders for sent and for failed texts.
fn folders(config: &Path) -> Result<[PathBuf; 3]> {
    let text = towpath_config::read_whole_text(config)
        .with_context(|| cause!("cannot-read", "cannot read {path}", path = config.display()))?;
    let settings = Vec::from_iter(text.lines().filter_map(|line| line.split_once('=')));
    let [outbox, sent, failed] = ["outboxpath", "sentsmspath", "errorsmspath"].map(|key| {
        let found = settings.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        let folder = found.map(|(_, folder)| PathBuf::from(folder.trim()));
        folder.with_context(|| {
            cause!(
                "gammu-needs-files",
                "set service = files and {setting} in {path}, or nobody can tell whether a text left",
                setting = key,
                path = config.display()
            )
        })
    });
    let folders = [outbox?, sent?, failed?];
    ensure!(
        folders[1] != folders[2],
        cause!(
            "gammu-same-folders",
            "sentsmspath and errorsmspath must differ in {path}",
            path = config.display()
        )
    );
    Ok(folders)
}

pub(super) fn check(config: &Path) -> Result<()> {
    for folder in folders(config)? {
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
