//! The HTTP handlers that list, download and remove the files in IN.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio_util::io::ReaderStream;
use towpath_http::api::{ApiError, ApiResult, QueryParameters, parse_parameter};
use towpath_runtime::blocking;
use utoipa::{IntoParams, ToSchema};

use super::auth::AuthorizedMailbox;
use crate::context::MailboxContext;
use crate::inbox::{self, InboxFile};

const DOWNLOAD_BUFFER_SIZE: usize = 256 << 10;

/// Lists the letters and receipts that are in IN, in the order in which they came.
#[utoipa::path(get, path = "/inbox", operation_id = "list", params(InboxListParams),
    responses((status = OK, body = Vec<InboxListEntry>)))]
pub(super) async fn list_files(
    AuthorizedMailbox(mailbox): AuthorizedMailbox,
    QueryParameters(params): QueryParameters<InboxListParams>,
) -> ApiResult<Json<Vec<InboxListEntry>>> {
    let first = params.after.unwrap_or(0).saturating_add(1);
    let limit = params.limit.unwrap_or(100).clamp(1, 1000);
    let files = inbox::list(&mailbox.context, first..=i64::MAX, limit).await?;
    Ok(Json(files.into_iter().map(InboxListEntry::from).collect()))
}

/// Returns the bytes of one file. The file stays in IN until it is confirmed.
#[utoipa::path(get, path = "/inbox/{number}", operation_id = "fetch",
    responses((status = OK, body = String, content_type = "application/octet-stream")))]
pub(super) async fn fetch_file(
    AuthorizedMailbox(mailbox): AuthorizedMailbox,
    Path(number): Path<String>,
) -> ApiResult<Response> {
    let Some(found) = find_file(&mailbox.context, &number).await? else {
        return Err(ApiError::not_found(format!("file {number} in the inbox")));
    };
    let (file, stat) =
        blocking(move || mailbox.context.inbox.folder.open()?.open_file(&found.path)).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_LENGTH, stat.stamp.size.to_string()),
    ];
    let stream = ReaderStream::with_capacity(tokio::fs::File::from_std(file), DOWNLOAD_BUFFER_SIZE);
    Ok((headers, Body::from_stream(stream)).into_response())
}

/// Confirms that the caller has a file, which removes it from IN. Repeating this changes nothing.
#[utoipa::path(delete, path = "/inbox/{number}", operation_id = "confirm",
    responses((status = NO_CONTENT)))]
pub(super) async fn confirm_file(
    AuthorizedMailbox(mailbox): AuthorizedMailbox,
    Path(number): Path<String>,
) -> ApiResult<StatusCode> {
    if let Some(InboxFile { path, stat, .. }) = find_file(&mailbox.context, &number).await? {
        let inbox = &mailbox.context.inbox;
        // Without the lock, another letter could take the name between the check and the removal.
        let _locked = inbox.lock_recovered().await?;
        let removal = inbox.with_staging(move |mut staging| {
            if staging.tree.stat(&path)? == Some(stat) {
                staging.tree.remove(&path)?;
            }
            staging.flush_work_folder()
        });
        removal.await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn find_file(mailbox: &MailboxContext, number: &str) -> ApiResult<Option<InboxFile>> {
    let seq: i64 = parse_parameter(number)?;
    Ok(inbox::list(mailbox, seq..=seq, 1).await?.pop())
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct InboxListParams {
    /// Lists only the files with a higher `number` than this.
    after: Option<i64>,
    /// How many files to list, up to 1,000. The default is 100.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Received)]
pub(super) struct InboxListEntry {
    /// Rises from file to file, and is never used twice.
    number: i64,
    /// letter or receipt.
    kind: &'static str,
    /// The letter's id, as its sender knows it.
    id: String,
    from: String,
    /// The name of the file in IN.
    name: String,
    size: u64,
    at: DateTime<Utc>,
}

impl From<InboxFile> for InboxListEntry {
    fn from(file: InboxFile) -> Self {
        Self {
            number: file.seq,
            kind: if file.is_receipt { "receipt" } else { "letter" },
            id: file.id,
            from: file.sender,
            name: String::from_utf8_lossy(file.path.as_bytes()).into(),
            size: file.stat.stamp.size,
            at: file.stat.stamp.modified(),
        }
    }
}
