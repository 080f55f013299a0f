//! The lists as files. Each takes its list's query, and has all that match, whatever `limit` is.

use axum::{Json, extract::Path, response::Response};
use chrono::{DateTime, NaiveDate, Utc};
use towpath_node::api::{Answer, Query};
use towpath_words::Voice;

use super::{
    alerts::{AlertDetail, AlertQuery},
    exceptions::{ExceptionQuery, gaps_between},
    letters::LetterQuery,
    logs::LogQuery,
    transfers::{TotalQuery, TransferQuery},
};
use crate::{
    console::{access::ViewerCaller, download::ExportDownload, filters},
    export::{ExportCell, ExportLayout, ExportRow, LogRows},
    ledger::{
        ItemDelivery, LedgerException, LedgerItem, LedgerLetter, LedgerLetterStep, PeriodTotal,
    },
};

/// How many entries are read at once.
const PAGE_SIZE: u32 = 1000;

fn time(at: Option<DateTime<Utc>>, voice: Voice) -> ExportCell {
    at.map(|at| voice.time(at)).unwrap_or_default().into()
}

/// Makes `2h` or `today` mean the same on every page of an export, and returns what that is.
fn pin_period(
    since: &mut String,
    until: &mut String,
    voice: Voice,
) -> Answer<[Option<DateTime<Utc>>; 2]> {
    let period = [filters::since(since, voice)?, filters::until(until, voice)?];
    [*since, *until] = period.map(|end| end.map(|time| time.to_rfc3339()).unwrap_or_default());
    Ok(period)
}

/// What the ledger lacks of this time. A file that leaves the console must say so as its page does.
async fn gap_notes(
    caller: &ViewerCaller,
    period: [Option<DateTime<Utc>>; 2],
) -> Answer<Vec<String>> {
    let gaps = gaps_between(caller, period).await?;
    Ok(gaps
        .behind_notice(caller.voice)
        .into_iter()
        .chain(gaps.lost_notice(caller.voice))
        .collect())
}

/// Alerts as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/alerts/{format}", operation_id = "export_alerts", params(AlertQuery), responses((status = OK)))]
pub(crate) async fn alerts(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<AlertQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    let say = |phrase| voice.say(phrase);
    let headings = [
        say("Opened"),
        say("Closed"),
        say("Level"),
        say("Node"),
        say("Alert"),
        say("Cause"),
        say("Outcome"),
        say("Acknowledged by"),
        say("Note"),
    ];
    pin_period(&mut query.since, &mut query.until, voice)?;
    let read_page = move |query: AlertQuery| {
        let pending_page = super::alerts::list(caller.clone(), Query(query.clone()));
        async move {
            let Json(found) = pending_page.await?;
            let next = found.get(PAGE_SIZE as usize - 1).map(|last| AlertQuery {
                before: Some(last.id),
                ..query
            });
            Ok((
                found
                    .into_iter()
                    .map(|alert| alert_row(alert, voice))
                    .collect(),
                next,
            ))
        }
    };
    let download = ExportDownload {
        name: "alerts",
        extension,
        layout: ExportLayout::new(say("Alerts"), &headings, voice),
        voice,
    };
    download
        .stream_pages(
            AlertQuery {
                limit: Some(PAGE_SIZE),
                ..query
            },
            read_page,
        )
        .await
}

fn alert_row(alert: AlertDetail, voice: Voice) -> ExportRow {
    let (by, note) = alert
        .acknowledged
        .map(|step| (step.by.unwrap_or_default(), step.note))
        .unwrap_or_default();
    vec![
        time(Some(alert.opened_at), voice),
        time(alert.closed_at, voice),
        voice.level(alert.level).into(),
        alert.node.into(),
        alert.text.into(),
        voice.cause(&alert.detail).into(),
        voice.say(&alert.state.replace('_', " ")).into(),
        by.into(),
        note.into(),
    ]
}

/// Transfers as xlsx, docx or csv, with a row for each delivery.
#[utoipa::path(get, path = "/export/transfers/{format}", operation_id = "export_transfers", params(TransferQuery), responses((status = OK)))]
pub(crate) async fn transfers(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<TransferQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    let say = |phrase| voice.say(phrase);
    let headings = [
        say("Announced"),
        say("Share"),
        say("File or table"),
        say("Change"),
        say("Bytes or rows"),
        say("Node"),
        say("Outcome"),
        say("Time"),
        say("Cause"),
    ];
    let period = pin_period(&mut query.since, &mut query.until, voice)?;
    let notes = gap_notes(&caller, period).await?;
    let read_page = move |query: TransferQuery| {
        let pending_page = super::transfers::search(caller.clone(), Query(query.clone()));
        async move {
            let Json(found) = pending_page.await?;
            let rows = found
                .items
                .iter()
                .flat_map(|item| transfer_rows(item, &query, voice))
                .collect();
            Ok((
                rows,
                found.before.map(|before| TransferQuery {
                    before: Some(before),
                    ..query
                }),
            ))
        }
    };
    let layout = ExportLayout::new(say("Transfers"), &headings, voice).with_notes(notes);
    let download = ExportDownload {
        name: "transfers",
        extension,
        layout,
        voice,
    };
    download
        .stream_pages(
            TransferQuery {
                limit: Some(PAGE_SIZE),
                ..query
            },
            read_page,
        )
        .await
}

/// A row for each delivery, and for each subscription that has none. An item with neither has one that names no node.
fn transfer_rows(item: &LedgerItem, query: &TransferQuery, voice: Voice) -> Vec<ExportRow> {
    let passes_filter =
        |query: &str, actual: &str| filters::normalised(query).is_none_or(|query| query == actual);
    let row = |node: &str, outcome: &str, at: Option<DateTime<Utc>>, cause: &str| {
        vec![
            time(Some(item.announce_time()), voice),
            (&item.share).into(),
            (&item.path).into(),
            voice.say(&item.op).into(),
            ExportCell::Number(item.size),
            node.into(),
            voice.say(outcome).into(),
            time(at, voice),
            cause.into(),
        ]
    };
    let mut rows = Vec::new();
    for ItemDelivery {
        node,
        outcome,
        at,
        reason,
        ..
    } in &item.deliveries
    {
        if passes_filter(&query.node, node) && passes_filter(&query.outcome, outcome) {
            rows.push(row(
                node,
                outcome,
                Some(*at),
                &reason
                    .as_ref()
                    .map(|why| voice.cause(why))
                    .unwrap_or_default(),
            ));
        }
    }
    for lacking in &item.lacking {
        if passes_filter(&query.node, &lacking.node)
            && passes_filter(&query.outcome, &lacking.state)
        {
            rows.push(row(&lacking.node, &lacking.state, None, &lacking.why));
        }
    }
    if rows.is_empty() {
        vec![row("", "", None, "")]
    } else {
        rows
    }
}

/// Exceptions as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/exceptions/{format}", operation_id = "export_exceptions", params(ExceptionQuery), responses((status = OK)))]
pub(crate) async fn exceptions(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<ExceptionQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    let say = |phrase| voice.say(phrase);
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
    pin_period(&mut query.since, &mut query.until, voice)?;
    let read_page = move |query: ExceptionQuery| {
        let pending_page = super::exceptions::list(caller.clone(), Query(query.clone()));
        async move {
            let Json(found) = pending_page.await?;
            let before = found
                .get(PAGE_SIZE as usize - 1)
                .map(|last| last.id.clone());
            let next = before
                .is_some()
                .then_some(ExceptionQuery { before, ..query });
            Ok((
                found
                    .into_iter()
                    .map(|exception| exception_row(exception, voice))
                    .collect(),
                next,
            ))
        }
    };
    let layout = ExportLayout::new(say("Exceptions"), &headings, voice);
    let download = ExportDownload {
        name: "exceptions",
        extension,
        layout,
        voice,
    };
    download
        .stream_pages(
            ExceptionQuery {
                limit: Some(PAGE_SIZE),
                ..query
            },
            read_page,
        )
        .await
}

fn exception_row(exception: LedgerException, voice: Voice) -> ExportRow {
    vec![
        time(Some(exception.at), voice),
        time(exception.ended_at, voice),
        exception.node.into(),
        voice.say(&exception.kind).into(),
        exception.share.into(),
        exception.subject.into(),
        voice.cause(&exception.cause).into(),
        voice.say(&exception.handling).into(),
        exception.retried_by.unwrap_or_default().into(),
    ]
}

/// Letters as xlsx, docx or csv, with a row for each recipient.
#[utoipa::path(get, path = "/export/letters/{format}", operation_id = "export_letters", params(LetterQuery), responses((status = OK)))]
pub(crate) async fn letters(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<LetterQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    let say = |phrase| voice.say(phrase);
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
    let period = pin_period(&mut query.since, &mut query.until, voice)?;
    let notes = gap_notes(&caller, period).await?;
    let read_page = move |query: LetterQuery| {
        let pending_page = super::letters::search(caller.clone(), Query(query.clone()));
        async move {
            let Json(found) = pending_page.await?;
            let rows = found
                .letters
                .iter()
                .flat_map(|letter| letter_rows(letter, voice))
                .collect();
            Ok((
                rows,
                found.before.map(|before| LetterQuery {
                    before: Some(before),
                    ..query
                }),
            ))
        }
    };
    let download = ExportDownload {
        name: "letters",
        extension,
        layout: ExportLayout::new(say("Letters"), &headings, voice).with_notes(notes),
        voice,
    };
    download
        .stream_pages(
            LetterQuery {
                limit: Some(PAGE_SIZE),
                ..query
            },
            read_page,
        )
        .await
}

fn letter_rows(letter: &LedgerLetter, voice: Voice) -> Vec<ExportRow> {
    let row = |step: Option<&LedgerLetterStep>| {
        vec![
            time(Some(letter.at), voice),
            (&letter.sender).into(),
            (&letter.name).into(),
            ExportCell::Number(letter.size),
            Vec::from_iter(letter.kind.iter().chain(&letter.flight).cloned())
                .join(" ")
                .into(),
            letter.awbs.join(" ").into(),
            step.map_or("", |step| &step.recipient).into(),
            step.map_or("", |step| voice.say(&step.stage)).into(),
            time(step.map(|step| step.at), voice),
            step.and_then(|step| step.reason.as_ref())
                .map(|why| voice.cause(why))
                .unwrap_or_default()
                .into(),
        ]
    };
    let rows = Vec::from_iter(letter.recipients.iter().map(Some).map(row));
    if rows.is_empty() {
        vec![row(None)]
    } else {
        rows
    }
}

/// Daily totals as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/totals/{format}", operation_id = "export_totals", params(TotalQuery), responses((status = OK)))]
pub(crate) async fn totals(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(query): Query<TotalQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    let say = |phrase| voice.say(phrase);
    let headings = [
        say("Day"),
        say("Share"),
        say("Saved by"),
        say("Files"),
        say("Bytes"),
        say("Rows"),
        say("Failures"),
        say("Letters"),
    ];
    let [first, last] = filters::days(&query.since, &query.until, voice)?;
    let share = filters::share(&query.share, &caller)
        .await?
        .map(|share| share.to_string());
    let node = filters::node(&query.node, voice)?.map(|node| node.to_string());
    let notes = gap_notes(&caller, voice.bounds([first, last]).map(Some)).await?;
    // A page is the newest day up to `last` that has any totals.
    let read_page = move |last: NaiveDate| {
        let (caller, share, node) = (caller.clone(), share.clone(), node.clone());
        async move {
            let ledger = caller.monitor.ledger.view(&caller.scope);
            let newest = ledger
                .daily_totals([first, last], share.as_deref(), node.as_deref(), 1)
                .await?;
            let Some(day) = newest.first().map(|total| total.at.date_naive()) else {
                return Ok((Vec::new(), None));
            };
            let totals = ledger
                .daily_totals([day; 2], share.as_deref(), node.as_deref(), u32::MAX)
                .await?;
            Ok((
                totals.iter().map(|total| total_row(total, voice)).collect(),
                day.pred_opt(),
            ))
        }
    };
    let layout = ExportLayout::new(say("Daily totals"), &headings, voice).with_notes(notes);
    ExportDownload {
        name: "totals",
        extension,
        layout,
        voice,
    }
    .stream_pages(last, read_page)
    .await
}

fn total_row(total: &PeriodTotal, voice: Voice) -> ExportRow {
    vec![
        total.at.date_naive().to_string().into(),
        (&total.share).into(),
        if total.node.is_empty() {
            voice.say("(announced)")
        } else {
            &total.node
        }
        .into(),
        ExportCell::Number(total.amount.files),
        ExportCell::Number(total.amount.bytes),
        ExportCell::Number(total.amount.records),
        ExportCell::Number(total.amount.failures),
        ExportCell::Number(total.amount.letters),
    ]
}

/// Log lines as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/logs/{format}", operation_id = "export_logs", params(LogQuery), responses((status = OK)))]
pub(crate) async fn logs(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    Query(mut query): Query<LogQuery>,
) -> Answer<Response> {
    let voice = caller.voice;
    pin_period(&mut query.since, &mut query.until, voice)?;
    let read_page = move |(query, mut log_rows): (LogQuery, LogRows)| {
        let pending_page = super::logs::logs(caller.clone(), Query(query.clone()));
        async move {
            let Json(found) = pending_page.await?;
            let rows = log_rows.rows_for(
                &found.lines,
                found
                    .unasked
                    .as_ref()
                    .map(|why| voice.cause(why))
                    .as_deref(),
            );
            // A node that does not answer is not waited for again: the ledger's lines are those from `warn` up.
            let level = if found.unasked.is_some() {
                "warn".into()
            } else {
                query.level
            };
            Ok((
                rows,
                found.before.map(|before| {
                    (
                        LogQuery {
                            before: Some(before),
                            level,
                            ..query
                        },
                        log_rows,
                    )
                }),
            ))
        }
    };
    let log_rows = LogRows::new(voice);
    let download = ExportDownload {
        name: "logs",
        extension,
        layout: log_rows.layout(),
        voice,
    };
    download
        .stream_pages(
            (
                LogQuery {
                    limit: Some(PAGE_SIZE),
                    ..query
                },
                log_rows,
            ),
            read_page,
        )
        .await
}
