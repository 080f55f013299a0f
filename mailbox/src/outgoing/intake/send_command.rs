//! Carries out `towpath send`: submits a file, and reports its progress until every delivery ends.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};
use towpath_node::commands::ReplySender;
use towpath_platform::paths;
use towpath_runtime::blocking;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::command::{CommandReply, SendOptions};
use towpath_wire::mail::{FileName, LetterId, LetterStage};

use super::submit::{check_size, submit};
use crate::context::MailboxContext;
use crate::outgoing::sender::MailSender;
use crate::outgoing::trails::current_trail;
use crate::spool::LetterContent;

/// The state is polled often at first, and more rarely the longer the letter takes.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(
    sender: &Arc<MailSender>,
    file: &Path,
    options: &SendOptions,
    replies: &ReplySender,
) -> Result<()> {
    match submit_file(sender, file, options).await {
        Ok(id) => report_progress(sender, &id, replies).await,
        Err(refusal) if refusal.status == StatusCode::BAD_REQUEST => {
            replies.send(CommandReply::UsageError(refusal.cause)).await
        }
        Err(refusal) => bail!("{} was not sent: {}", file.display(), refusal.cause),
    }
}

async fn submit_file(
    sender: &Arc<MailSender>,
    file: &Path,
    options: &SendOptions,
) -> ApiResult<LetterId> {
    let mailbox = sender.mailbox.clone();
    let path = file.to_owned();
    let reading = blocking(move || read_file(&mailbox, &path));
    let name = FileName::new(paths::to_bytes(file.file_name().unwrap_or_default()));
    let _permit = sender.mailbox.service.submit_permits.acquire().await?;
    let submitted = submit(sender, name, reading.await?, options.clone(), None).await?;
    Ok(submitted.id)
}

/// Copies the file to the spool. The node reads it as its own user, and not as the command's.
fn read_file(mailbox: &MailboxContext, path: &Path) -> ApiResult<LetterContent> {
    let unreadable = || format!("the node cannot read {}", path.display());
    let size = match path.metadata() {
        Ok(metadata) if metadata.is_file() => metadata.len(),
        _ => {
            let why = format!("{}; name a file that its user can read", unreadable());
            return Err(ApiError::bad_request(why));
        }
    };
    check_size(&mailbox.config, size)?;
    let content = File::open(path).and_then(|file| mailbox.service.spool.copy_file(&file, size));
    Ok(content.with_context(unreadable)?)
}

/// Replies with the letter's trail whenever that changes, until no delivery is open.
async fn report_progress(sender: &MailSender, id: &LetterId, replies: &ReplySender) -> Result<()> {
    let began = Instant::now();
    let mut last_reported = None;
    while let Some(trail) = current_trail(sender, id).await? {
        let is_open = trail
            .steps
            .iter()
            .any(|step| matches!(step.stage, LetterStage::Waiting | LetterStage::Published));
        if last_reported.as_ref() != Some(&trail) {
            last_reported = Some(trail.clone());
            replies.send(CommandReply::Letter(trail)).await?;
        }
        if !is_open {
            break;
        }
        sleep((began.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
    }
    Ok(())
}
