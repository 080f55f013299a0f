//! Exports log lines.

use axum::{Json, extract::Path, response::Response};
use towpath_node::api::{Answer, Query};

use super::common::{EXPORT_PAGE_SIZE, pin_period};
use crate::{
    console::{
        access::ViewerCaller,
        api::logs::{self, LogQuery},
        download::{ExportDownload, ExportPage},
    },
    export::LogRows,
};

/// What one page of the export passes on to the next.
struct LogExportCursor {
    query: LogQuery,
    log_rows: LogRows,
}

/// Log lines as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/logs/{format}", operation_id = "export_logs", params(LogQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<LogQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    pin_period(&mut query.since, &mut query.until, voice)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let log_rows = LogRows::new(voice);
    let download = ExportDownload {
        name: "logs",
        extension,
        layout: log_rows.layout(),
        voice,
    };
    let cursor = LogExportCursor { query, log_rows };
    download
        .stream_pages(cursor, move |cursor| read_page(caller.clone(), cursor))
        .await
}

async fn read_page(
    caller: ViewerCaller,
    mut cursor: LogExportCursor,
) -> Answer<ExportPage<LogExportCursor>> {
    let voice = caller.voice;
    let Json(found) = logs::logs(caller, Query(cursor.query.clone())).await?;
    let partial_reason = found.unasked.as_ref().map(|cause| voice.cause(cause));
    let rows = cursor
        .log_rows
        .rows_for(&found.lines, partial_reason.as_deref());
    if found.before.is_none() {
        return Ok((rows, None));
    }
    cursor.query.before = found.before;
    if partial_reason.is_some() {
        // The export does not wait again for a node that did not answer. The ledger has the lines
        // from `warn` up, so a search for those does not go to the node.
        cursor.query.level = "warn".into();
    }
    Ok((rows, Some(cursor)))
}
