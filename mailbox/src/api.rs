//! A mailbox over HTTP. Each handler's comment is its text in the OpenAPI document.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Path},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use towpath_node::{
    Node,
    api::{Answer, Query, Refusal, Upload, bears, optional, parsed},
    blocking,
};
use towpath_wire::{
    command::Wishes,
    mail::{FileName, LetterId, Trail},
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{Mailboxes, incoming::InboxFile, mailbox::Mailbox, outgoing::LetterContent};

pub(crate) fn mount(node: &Node, mailboxes: &Mailboxes) {
    let handlers = OpenApiRouter::new()
        .routes(routes!(post))
        .routes(routes!(status))
        .routes(routes!(list))
        .routes(routes!(fetch, confirm));
    let known = mailboxes.clone();
    node.listener
        .mount_api(handlers.with_state(mailboxes.clone()), move |headers| {
            owned(&known, headers).is_some()
        });
}

fn owned(mailboxes: &Mailboxes, headers: &HeaderMap) -> Option<Arc<Mailbox>> {
    let is_its = |mailbox: &Arc<Mailbox>| {
        mailbox
            .config
            .token
            .as_ref()
            .is_some_and(|token| bears(headers, token))
    };
    mailboxes.members().into_iter().find(is_its)
}

/// The mailbox whose token the caller has.
struct Owner(Arc<Mailbox>);

impl FromRequestParts<Mailboxes> for Owner {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, mailboxes: &Mailboxes) -> Answer<Self> {
        let unknown = || {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                "send a mailbox's token as Authorization: Bearer",
            )
        };
        owned(mailboxes, &parts.headers)
            .map(Self)
            .ok_or_else(unknown)
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Posting {
    /// Addresses, with commas between. Without any, the envelope or the route table decides.
    to: String,
    /// What its file is to be called. The default is `letter`.
    name: String,
    /// emergency, urgent, normal or deferred, or a Type B or AFTN code.
    priority: String,
    /// How long it may take, such as `2h`.
    deadline: String,
    /// Whether receipts for it are put into the inbox.
    receipts: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Sent {
    id: String,
    name: String,
    size: u64,
    /// The least advanced of its recipients' stages, or `failed` if any has failed.
    stage: &'static str,
    recipients: Vec<Recipient>,
}

#[derive(Serialize, ToSchema)]
struct Recipient {
    address: String,
    /// waiting, posted, delivered or failed.
    stage: &'static str,
    since: DateTime<Utc>,
    reason: Option<String>,
}

impl From<Trail> for Sent {
    fn from(trail: Trail) -> Self {
        let stage = trail.stage().as_str();
        let recipients = trail.steps.into_iter().map(|step| Recipient {
            address: step.to.map(|to| to.to_string()).unwrap_or_default(),
            stage: step.stage.as_str(),
            since: step.at,
            reason: step.reason.map(String::from),
        });
        Self {
            id: trail.id.to_string(),
            name: trail.name,
            size: trail.size,
            stage,
            recipients: recipients.collect(),
        }
    }
}

/// Posts the body as a letter. Once this is answered with 2xx, the letter is on the node's disk.
///
/// A body with several messages makes a letter of each, with the ids `<id>-1`, `<id>-2` and so on. The answer then has
/// the recipients of them all, in their order.
#[utoipa::path(post, path = "/letters",
    params(Posting, ("Idempotency-Key" = Option<String>, Header, description = "A request that repeats it posts nothing more.")),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, body = Sent),
        (status = OK, body = Sent, description = "It was posted before, under this key."),
        (status = CONFLICT, description = "The key was used for other bytes or recipients."),
        (status = PAYLOAD_TOO_LARGE, description = "It is larger than the mailbox's `max_size`."),
        (status = UNPROCESSABLE_ENTITY, description = "It, or a message in it, has no route; or its messages cannot be told apart."),
    ))]
async fn post(
    Owner(mailbox): Owner,
    Query(asked): Query<Posting>,
    headers: HeaderMap,
    body: Upload,
) -> Answer<Response> {
    let wishes = Wishes {
        to: asked
            .to
            .split([',', ' '])
            .filter(|word| !word.is_empty())
            .map(parsed)
            .collect::<Answer<_>>()?,
        priority: optional(&asked.priority)?,
        deadline: optional::<humantime::Duration>(&asked.deadline)?.map(Into::into),
        receipts: asked.receipts,
    };
    let key = headers.get("idempotency-key").map(|key| {
        let key = key
            .to_str()
            .ok()
            .filter(|key| (1..=255).contains(&key.len()));
        key.map(str::to_owned)
            .ok_or_else(|| Refusal::mistaken("an Idempotency-Key has 1 to 255 characters of ASCII"))
    });
    mailbox.within_limit(body.stated)?;
    let (key, name) = (
        key.transpose()?,
        if asked.name.is_empty() {
            "letter"
        } else {
            &asked.name
        },
    );
    let file = upload(&mailbox, body).await?;
    let _turn = mailbox.service.submit_permits.acquire().await?;
    let content = blocking(move || LetterContent::filled(file)).await?;
    let (id, is_new) = mailbox
        .hand_in(FileName::new(name.as_bytes()), content, wishes, key)
        .await?;
    Ok((
        if is_new {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        },
        sent(&mailbox, &id).await?,
    )
        .into_response())
}

async fn upload(mailbox: &Arc<Mailbox>, mut body: Upload) -> Answer<NamedTempFile> {
    let office = mailbox.service.clone();
    let blank = blocking(move || office.spool.blank()).await?;
    let (mut file, mut size) = (tokio::fs::File::from_std(blank.reopen()?), 0);
    while let Some(chunk) = body.next().await? {
        size += chunk.len() as u64;
        mailbox.within_limit(size)?;
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(blank)
}

async fn sent(mailbox: &Mailbox, id: &LetterId) -> Answer<Json<Sent>> {
    Ok(Json(
        mailbox
            .trail(id)
            .await?
            .ok_or_else(|| Refusal::unknown(format!("letter {id} from this mailbox")))?
            .into(),
    ))
}

/// How far a letter has come for each of its recipients.
#[utoipa::path(get, path = "/letters/{id}", responses((status = OK, body = Sent)))]
async fn status(Owner(mailbox): Owner, Path(id): Path<String>) -> Answer<Json<Sent>> {
    sent(&mailbox, &parsed(&id)?).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// Only those with a higher `number`.
    after: Option<i64>,
    /// Up to 1,000. The default is 100.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Received {
    /// It rises from file to file, and is never used twice.
    number: i64,
    /// letter or receipt.
    kind: &'static str,
    /// The letter's, as its sender knows it.
    id: String,
    from: String,
    /// Of its file in IN.
    name: String,
    size: u64,
    at: DateTime<Utc>,
}

/// The letters and receipts that are in IN, in the order in which they came.
#[utoipa::path(get, path = "/inbox", params(Listing), responses((status = OK, body = Vec<Received>)))]
async fn list(Owner(mailbox): Owner, Query(asked): Query<Listing>) -> Answer<Json<Vec<Received>>> {
    let (first, limit) = (
        asked.after.unwrap_or(0).saturating_add(1),
        asked.limit.unwrap_or(100).clamp(1, 1000),
    );
    let describe = |file: InboxFile| Received {
        number: file.seq,
        kind: if file.is_receipt { "receipt" } else { "letter" },
        id: file.id,
        from: file.sender,
        name: String::from_utf8_lossy(file.path.as_bytes()).into(),
        size: file.stat.stamp.size,
        at: file.stat.stamp.modified(),
    };
    Ok(Json(
        mailbox
            .unread([first, i64::MAX], limit)
            .await?
            .into_iter()
            .map(describe)
            .collect(),
    ))
}

async fn unread(mailbox: &Mailbox, number: &str) -> Answer<Option<InboxFile>> {
    Ok(mailbox.unread([parsed(number)?; 2], 1).await?.pop())
}

/// The bytes of one of them. It stays in IN until it is confirmed.
#[utoipa::path(get, path = "/inbox/{number}", responses((status = OK, body = String, content_type = "application/octet-stream")))]
async fn fetch(Owner(mailbox): Owner, Path(number): Path<String>) -> Answer<Response> {
    let found = unread(&mailbox, &number)
        .await?
        .ok_or_else(|| Refusal::unknown(format!("file {number} in the inbox")))?;
    let (file, stat) =
        blocking(move || mailbox.inbox.folder.open()?.open_file(&found.path)).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, stat.stamp.size.to_string()),
    ];
    Ok((
        headers,
        Body::from_stream(ReaderStream::with_capacity(
            tokio::fs::File::from_std(file),
            256 << 10,
        )),
    )
        .into_response())
}

/// Confirms that the caller has it, which removes it from IN. Doing so again changes nothing.
#[utoipa::path(delete, path = "/inbox/{number}", responses((status = NO_CONTENT)))]
async fn confirm(Owner(mailbox): Owner, Path(number): Path<String>) -> Answer<StatusCode> {
    if let Some(InboxFile { path, stat, .. }) = unread(&mailbox, &number).await? {
        // Another letter could take the name between the look and the removal.
        let _level = mailbox.inbox.lock_recovered().await?;
        let removal = mailbox.inbox.with_staging(move |mut staging| {
            if staging.tree.stat(&path)? == Some(stat) {
                staging.tree.remove(&path)?;
            }
            staging.flush_work_folder()
        });
        removal.await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
