//! Accepts a letter from `towpath send` or the HTTP API, without a file in OUT.
//!
//! The caller is waiting for an answer. So a letter that could only fail is refused, and does not
//! go to ERR.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::oneshot;
use towpath_config::MailboxConfig;
use towpath_http::api::{ApiError, ApiResult};
use towpath_runtime::blocking;
use towpath_runtime::time::timeout;
use towpath_store::{Batch, now};
use towpath_wire::command::SendOptions;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::{Address, Hash};

use super::draft::LetterDraft;
use super::record::record_letters;
use super::split;
use crate::outgoing::sender::MailSender;
use crate::size_limit::too_large;
use crate::spool::LetterContent;

/// How long a submitted letter waits for its mailbox to start.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct SubmittedLetter {
    pub(crate) id: LetterId,
    /// False if the same letter was submitted before under the same idempotency key.
    pub(crate) is_new: bool,
}

/// Routes and records a letter. On success the letter is durable.
pub(crate) async fn submit(
    sender: &Arc<MailSender>,
    name: FileName,
    content: LetterContent,
    options: SendOptions,
    idempotency_key: Option<String>,
) -> ApiResult<SubmittedLetter> {
    let allowed_deadlines = Duration::from_secs(1)..=MailboxConfig::MAX_DEADLINE;
    if options
        .deadline
        .is_some_and(|deadline| !allowed_deadlines.contains(&deadline))
    {
        return Err(ApiError::bad_request("a deadline is from 1s to 366d"));
    }
    if timeout(START_TIMEOUT, sender.wait_until_recovered())
        .await
        .is_err()
    {
        let why = "the mailbox has not started yet, as when its disk is away; \
            see `towpath status`, and try again";
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    let Some(routes) = sender.route_table.current(&sender.mailbox).await? else {
        let why = sender.route_table.problem().unwrap_or_default();
        return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why));
    };

    let mailbox = sender.mailbox.clone();
    let drafting = blocking(move || {
        let key = idempotency_key.as_deref();
        let id = letter_id(mailbox.address(), key, &options.to, content.hash);
        let mut draft = LetterDraft::new(&mailbox.config, id, name, &options, now());
        draft.idempotency_key = idempotency_key;
        split::fill_draft(&mut draft, content, &mailbox, &routes, &options);
        draft
    });
    record_in_own_task(sender, drafting.await).await
}

/// Refuses a letter that is over the mailbox's `max_size`.
pub(crate) fn check_size(config: &MailboxConfig, size: u64) -> ApiResult<()> {
    if size > config.max_size {
        return Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            too_large(config),
        ));
    }
    Ok(())
}

/// The same key, recipients and bytes give the same id. Without a key the id is random.
fn letter_id(from: &Address, key: Option<&str>, to: &[Address], hash: Hash) -> LetterId {
    let key = key.map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
    let distinct = BTreeSet::from_iter(to.iter().map(Address::as_str));
    let to = Vec::from_iter(distinct).join(" ");
    LetterId::of(&[
        from.as_str().as_bytes(),
        key.as_bytes(),
        to.as_bytes(),
        &hash.0,
    ])
}

/// Records the letter in a task of the mailbox. A caller that disconnects would otherwise release
/// the intake lock while its letter is still being committed.
async fn record_in_own_task(
    sender: &Arc<MailSender>,
    draft: LetterDraft,
) -> ApiResult<SubmittedLetter> {
    let (reply, result) = oneshot::channel();
    let task_sender = sender.clone();
    sender.mailbox.scope.spawn(async move {
        let _ = reply.send(record_once(&task_sender, draft).await);
    });
    match result.await {
        Ok(result) => result,
        Err(_) => Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the mailbox is being reloaded; try again",
        )),
    }
}

async fn record_once(sender: &MailSender, draft: LetterDraft) -> ApiResult<SubmittedLetter> {
    let _intake = sender.lock_intake().await;
    let id = draft.letter.id.clone();
    if let Some(key) = &draft.idempotency_key
        && let Some(earlier) = sender.letters.with_idempotency_key(key).await?
    {
        if earlier.letter.id != id {
            let why = "that Idempotency-Key was used for another letter; give each letter its own";
            return Err(ApiError::new(StatusCode::CONFLICT, why));
        }
        return Ok(SubmittedLetter { id, is_new: false });
    }
    if let Some(why) = draft.first_fault() {
        return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, why));
    }
    record_letters(sender, vec![draft], Batch::default()).await?;
    Ok(SubmittedLetter { id, is_new: true })
}
