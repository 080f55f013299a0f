//! Exports log lines.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};

use super::common::{EXPORT_PAGE_SIZE, pin_period};
use crate::access::ViewerCaller;
use crate::api::logs::{self, LogQuery};
use crate::download::{ExportDownload, ExportPage};
use crate::export::LogRows;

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
    QueryParameters(mut query): QueryParameters<LogQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    pin_period(&mut query.since, &mut query.until, locale)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let log_rows = LogRows::new(locale);
    let download = ExportDownload {
        name: "logs",
        extension,
        layout: log_rows.layout(),
        locale,
    };
    let cursor = LogExportCursor { query, log_rows };
    download
        .stream_pages(cursor, move |cursor| read_page(caller.clone(), cursor))
        .await
}

async fn read_page(
    caller: ViewerCaller,
    mut cursor: LogExportCursor,
) -> ApiResult<ExportPage<LogExportCursor>> {
    let locale = caller.locale;
    let Json(found) = logs::logs(caller, QueryParameters(cursor.query.clone())).await?;
    let partial_reason = found
        .node_log_error
        .as_ref()
        .map(|cause| locale.cause(cause));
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
