//! Letters that come by `towpath send` or by the API, and not through OUT.

use std::{fs::File, os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use tokio::time::timeout;
use towpath_node::{
    api::{Answer, Refusal},
    blocking,
    commands::Replies,
};
use towpath_store::{Batch, now};
use towpath_wire::{
    command::{Reply, Wishes},
    mail::{FileName, LetterId, Stage},
};

use super::{
    LetterContent,
    draft::{LetterDraft, too_large},
};
use crate::mailbox::Mailbox;

/// How long a letter that is handed in waits for its mailbox to start.
const START_WAIT: Duration = Duration::from_secs(30);

impl Mailbox {
    /// Returns the letter's id, and whether it is new. One that could only fail is refused, and not kept.
    pub(crate) async fn hand_in(
        self: &Arc<Self>,
        name: FileName,
        content: LetterContent,
        wishes: Wishes,
        key: Option<String>,
    ) -> Answer<(LetterId, bool)> {
        let allowed = Duration::from_secs(1)..=towpath_config::Mailbox::LONGEST_DEADLINE;
        if wishes
            .deadline
            .is_some_and(|deadline| !allowed.contains(&deadline))
        {
            return Err(Refusal::mistaken("a deadline is from 1s to 366d"));
        }
        if timeout(START_WAIT, self.out.until_recovered())
            .await
            .is_err()
        {
            let why = "the mailbox has not started yet, as when its disk is away; see `towpath status`, and try again";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why));
        }
        let unrouted = || {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                self.out.table.problem().unwrap_or_default(),
            )
        };
        let (routes, mailbox) = (self.routes().await?.ok_or_else(unrouted)?, self.clone());
        let draft = blocking(move || {
            let unique = key
                .clone()
                .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
            let to = Vec::from_iter(std::collections::BTreeSet::from_iter(
                wishes.to.iter().map(|address| address.as_str()),
            ))
            .join(" ");
            let id = LetterId::of(&[
                mailbox.address().as_str().as_bytes(),
                unique.as_bytes(),
                to.as_bytes(),
                &content.hash.0,
            ]);
            let mut draft = LetterDraft {
                key,
                ..LetterDraft::new(&mailbox.config, id, name, &wishes, now())
            };
            draft.fill(content, &mailbox, &routes, &wishes);
            draft
        });
        // A caller that hangs up must not leave the gate open while its letter is being committed.
        let (mailbox, draft, (tell, outcome)) =
            (self.clone(), draft.await, tokio::sync::oneshot::channel());
        self.scope
            .spawn(async move { drop(tell.send(mailbox.enter_once(draft).await)) });
        outcome.await.map_err(|_| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the mailbox is being reloaded; try again",
            )
        })?
    }

    async fn enter_once(&self, draft: LetterDraft) -> Answer<(LetterId, bool)> {
        let (_gate, id) = (self.out.close_gate().await, draft.letter.id.clone());
        if let Some(key) = &draft.key
            && let Some(earlier) = self.out.letters.with_key(key).await?
        {
            let clash =
                "that Idempotency-Key was used for another letter; give each letter its own";
            return if earlier.letter.id == id {
                Ok((id, false))
            } else {
                Err(Refusal::new(StatusCode::CONFLICT, clash))
            };
        }
        if let Some(why) = draft.fault() {
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        self.enter(vec![draft], Batch::default()).await?;
        Ok((id, true))
    }

    pub(crate) fn within_limit(&self, size: u64) -> Answer<()> {
        let refusal = || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, too_large(&self.config));
        (size <= self.config.max_size)
            .then_some(())
            .ok_or_else(refusal)
    }

    /// Carries out `towpath send`.
    pub(crate) async fn send(
        self: &Arc<Self>,
        file: &Path,
        wishes: &Wishes,
        replies: &Replies,
    ) -> Result<()> {
        let (mailbox, path) = (self.clone(), file.to_owned());
        let read = blocking(move || {
            let unreadable = || format!("the node cannot read {}", path.display());
            let size = path
                .metadata()
                .ok()
                .filter(|found| found.is_file())
                .map(|found| found.len());
            let size = size.ok_or_else(|| {
                Refusal::mistaken(format!(
                    "{}; name a file that its user can read",
                    unreadable()
                ))
            })?;
            mailbox.within_limit(size)?;
            Answer::Ok(
                File::open(&path)
                    .and_then(|file| mailbox.service.spool.copy(&file, size))
                    .with_context(unreadable)?,
            )
        });
        let name = FileName::new(file.file_name().unwrap_or_default().as_bytes());
        let handing_in = async {
            let _turn = self.service.submit_permits.acquire().await?;
            self.hand_in(name, read.await?, wishes.clone(), None).await
        };
        let id = match handing_in.await {
            Ok((id, _)) => id,
            Err(Refusal {
                status: StatusCode::BAD_REQUEST,
                why,
                ..
            }) => {
                return replies.send(Reply::Mistaken(why)).await;
            }
            Err(Refusal { why, .. }) => anyhow::bail!("{} was not sent: {why}", file.display()),
        };
        let (mut told, began) = (None, std::time::Instant::now());
        while let Some(trail) = self.trail(&id).await? {
            let is_open = trail
                .steps
                .iter()
                .any(|step| matches!(step.stage, Stage::Waiting | Stage::Posted));
            if told.replace(trail.clone()).as_ref() != Some(&trail) {
                replies.send(Reply::Letter(trail)).await?;
            }
            if !is_open {
                break;
            }
            tokio::time::sleep(
                (began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)),
            )
            .await;
        }
        Ok(())
    }
}
