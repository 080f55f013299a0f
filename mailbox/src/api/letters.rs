//! The HTTP handlers that send a letter and report how far it has come.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use towpath_http::api::{
    ApiError, ApiResult, QueryParameters, Upload, parse_optional_parameter, parse_parameter,
};
use towpath_runtime::blocking;
use towpath_wire::command::SendOptions;
use towpath_wire::mail::{FileName, LetterId, LetterTrail};
use utoipa::{IntoParams, ToSchema};

use super::auth::AuthorizedMailbox;
use crate::context::MailboxContext;
use crate::outgoing::intake::submit;
use crate::outgoing::sender::MailSender;
use crate::outgoing::trails;
use crate::spool::{LetterContent, SpoolDraft};

/// Sends the body as a letter. After a 2xx response, the letter is on the node's disk.
///
/// A body with several messages makes a letter of each, with the ids `<id>-1`, `<id>-2` and so on.
/// The response then lists the recipients of them all, in their order.
#[utoipa::path(post, path = "/letters", operation_id = "post",
    params(
        SendLetterParams,
        ("Idempotency-Key" = Option<String>, Header,
            description = "A request that repeats it posts nothing more."),
    ),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = CREATED, body = SentLetter),
        (status = OK, body = SentLetter, description = "It was posted before, under this key."),
        (status = CONFLICT, description = "The key was used for other bytes or recipients."),
        (status = PAYLOAD_TOO_LARGE, description = "It is larger than the mailbox's `max_size`."),
        (status = UNPROCESSABLE_ENTITY, description = "It, or a message in it, has no route; or its messages cannot be told apart."),
    ))]
pub(super) async fn send_letter(
    AuthorizedMailbox(mailbox): AuthorizedMailbox,
    QueryParameters(params): QueryParameters<SendLetterParams>,
    headers: HeaderMap,
    body: Upload,
) -> ApiResult<Response> {
    let context = &mailbox.context;
    let options = params.options()?;
    submit::check_size(&context.config, body.declared_length)?;
    let key = idempotency_key(&headers)?;
    let draft = spool_upload(context, body).await?;

    let _permit = context.service.submit_permits.acquire().await?;
    let content = blocking(move || LetterContent::from_draft(draft)).await?;
    let submitted =
        submit::submit(&mailbox.sender, params.file_name(), content, options, key).await?;
    let status = if submitted.is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    let letter = describe_letter(&mailbox.sender, &submitted.id).await?;
    Ok((status, letter).into_response())
}

/// Reports how far a letter has come for each of its recipients.
#[utoipa::path(get, path = "/letters/{id}", operation_id = "status",
    responses((status = OK, body = SentLetter)))]
pub(super) async fn letter_status(
    AuthorizedMailbox(mailbox): AuthorizedMailbox,
    Path(id): Path<String>,
) -> ApiResult<Json<SentLetter>> {
    describe_letter(&mailbox.sender, &parse_parameter(&id)?).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct SendLetterParams {
    /// The recipients' addresses, separated by commas. Without any, the envelope or the route table
    /// decides.
    to: String,
    /// The name of the letter's file. The default is `letter`.
    name: String,
    /// emergency, urgent, normal or deferred, or a Type B or AFTN code.
    priority: String,
    /// How long the delivery may take, such as `2h`.
    deadline: String,
    /// Whether the letter's receipts are put into the inbox.
    receipts: Option<bool>,
}

impl SendLetterParams {
    fn options(&self) -> ApiResult<SendOptions> {
        let addresses = self.to.split([',', ' ']).filter(|word| !word.is_empty());
        Ok(SendOptions {
            to: addresses.map(parse_parameter).collect::<ApiResult<_>>()?,
            priority: parse_optional_parameter(&self.priority)?,
            deadline: parse_optional_parameter::<humantime::Duration>(&self.deadline)?
                .map(Into::into),
            receipts: self.receipts,
        })
    }

    fn file_name(&self) -> FileName {
        let name = if self.name.is_empty() {
            "letter"
        } else {
            &self.name
        };
        FileName::new(name.as_bytes())
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Sent)]
pub(super) struct SentLetter {
    id: String,
    name: String,
    size: u64,
    /// The least advanced of the recipients' stages, or `failed` if any has failed.
    stage: &'static str,
    recipients: Vec<RecipientProgress>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Recipient)]
struct RecipientProgress {
    address: String,
    /// waiting, posted, delivered or failed.
    stage: &'static str,
    since: DateTime<Utc>,
    reason: Option<String>,
}

impl From<LetterTrail> for SentLetter {
    fn from(trail: LetterTrail) -> Self {
        let stage = trail.stage().as_str();
        let recipients = trail.steps.into_iter().map(|step| RecipientProgress {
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

fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<String>> {
    let Some(value) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    match value.to_str() {
        Ok(key) if (1..=255).contains(&key.len()) => Ok(Some(key.to_owned())),
        _ => Err(ApiError::bad_request(
            "an Idempotency-Key has 1 to 255 characters of ASCII",
        )),
    }
}

/// Writes the body to a draft in the spool, and stops as soon as it is over `max_size`.
async fn spool_upload(mailbox: &MailboxContext, mut body: Upload) -> ApiResult<SpoolDraft> {
    let service = Arc::clone(&mailbox.service);
    let draft = blocking(move || service.spool.draft()).await?;
    let mut file = tokio::fs::File::from_std(draft.file.try_clone()?);
    let mut size = 0;
    while let Some(chunk) = body.next().await? {
        size += chunk.len() as u64;
        submit::check_size(&mailbox.config, size)?;
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(draft)
}

async fn describe_letter(sender: &MailSender, id: &LetterId) -> ApiResult<Json<SentLetter>> {
    match trails::current_trail(sender, id).await? {
        Some(trail) => Ok(Json(trail.into())),
        None => Err(ApiError::not_found(format!(
            "letter {id} from this mailbox"
        ))),
    }
}
