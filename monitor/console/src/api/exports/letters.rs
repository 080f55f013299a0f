//! Exports letters, with a row for each recipient.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{LedgerLetter, LedgerLetterStep};
use towpath_words::Locale;

use super::common::{EXPORT_PAGE_SIZE, gap_notes, pin_period, time_cell};
use crate::access::ViewerCaller;
use crate::api::letters::{self, LetterQuery};
use crate::download::{ExportDownload, ExportPage};
use crate::export::{ExportCell, ExportLayout, ExportRow};

/// Letters as xlsx, docx or csv, with a row for each recipient.
#[utoipa::path(get, path = "/export/letters/{format}", operation_id = "export_letters", params(LetterQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    QueryParameters(mut query): QueryParameters<LetterQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    let say = |phrase| locale.say(phrase);
    let headings = [
        say("Time"),
        say("Sender"),
        say("File name"),
        say("Bytes"),
        say("Message"),
        say("Air waybill"),
        say("Recipient"),
        say("Outcome"),
        say("Time of the outcome"),
        say("Cause"),
    ];
    let period = pin_period(&mut query.since, &mut query.until, locale)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let notes = gap_notes(&caller, period).await?;
    let download = ExportDownload {
        name: "letters",
        extension,
        layout: ExportLayout::new(say("Letters"), &headings, locale).with_notes(notes),
        locale,
    };
    download
        .stream_pages(query, move |query| read_page(caller.clone(), query))
        .await
}

async fn read_page(caller: ViewerCaller, query: LetterQuery) -> ApiResult<ExportPage<LetterQuery>> {
    let locale = caller.locale;
    let Json(found) = letters::search(caller, QueryParameters(query.clone())).await?;
    let rows = found
        .letters
        .iter()
        .flat_map(|letter| letter_rows(letter, locale))
        .collect();
    let next = found.before.map(|before| LetterQuery {
        before: Some(before),
        ..query
    });
    Ok((rows, next))
}

/// Returns a row for each recipient. A letter without any gets one row that names none.
fn letter_rows(letter: &LedgerLetter, locale: Locale) -> Vec<ExportRow> {
    let kind_and_flight = Vec::from_iter(letter.kind.iter().chain(&letter.flight).cloned());
    let row = |step: Option<&LedgerLetterStep>| {
        let reason = step.and_then(|step| step.reason.as_ref());
        let cause = reason.map(|cause| locale.cause(cause)).unwrap_or_default();
        vec![
            time_cell(Some(letter.at), locale),
            (&letter.sender).into(),
            (&letter.name).into(),
            ExportCell::Number(letter.size),
            kind_and_flight.join(" ").into(),
            letter.awbs.join(" ").into(),
            step.map_or("", |step| &step.recipient).into(),
            step.map_or("", |step| locale.say(&step.stage)).into(),
            time_cell(step.map(|step| step.at), locale),
            cause.into(),
        ]
    };
    if letter.recipients.is_empty() {
        return vec![row(None)];
    }
    letter.recipients.iter().map(Some).map(row).collect()
}
