//! Exports the ledger's exceptions.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::LedgerException;
use towpath_words::Locale;

use super::common::{EXPORT_PAGE_SIZE, pin_period, time_cell};
use crate::access::ViewerCaller;
use crate::api::exceptions::{self, ExceptionQuery};
use crate::download::{ExportDownload, ExportPage};
use crate::export::{ExportLayout, ExportRow};

/// Exceptions as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/exceptions/{format}", operation_id = "export_exceptions", params(ExceptionQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    QueryParameters(mut query): QueryParameters<ExceptionQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    let say = |phrase| locale.say(phrase);
    let headings = [
        say("Time"),
        say("Closed"),
        say("Node"),
        say("Kind"),
        say("Share"),
        say("Subject"),
        say("Cause"),
        say("Handling"),
        say("Retried by"),
    ];
    pin_period(&mut query.since, &mut query.until, locale)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let download = ExportDownload {
        name: "exceptions",
        extension,
        layout: ExportLayout::new(say("Exceptions"), &headings, locale),
        locale,
    };
    download
        .stream_pages(query, move |query| read_page(caller.clone(), query))
        .await
}

async fn read_page(
    caller: ViewerCaller,
    query: ExceptionQuery,
) -> ApiResult<ExportPage<ExceptionQuery>> {
    let locale = caller.locale;
    let Json(found) = exceptions::list(caller, QueryParameters(query.clone())).await?;
    let last_of_full_page = found.get(EXPORT_PAGE_SIZE as usize - 1);
    let next = last_of_full_page.map(|last| ExceptionQuery {
        before: Some(last.id.clone()),
        ..query
    });
    let rows = found
        .into_iter()
        .map(|exception| exception_row(exception, locale));
    Ok((rows.collect(), next))
}

fn exception_row(exception: LedgerException, locale: Locale) -> ExportRow {
    vec![
        time_cell(Some(exception.at), locale),
        time_cell(exception.ended_at, locale),
        exception.node.into(),
        locale.say(&exception.kind).into(),
        exception.share.into(),
        exception.subject.into(),
        locale.cause(&exception.cause).into(),
        locale.say(&exception.handling).into(),
        exception.retried_by.unwrap_or_default().into(),
    ]
}
