//! The lists as files. Each takes its list's query.

use axum::{
    Json,
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use chrono::{DateTime, Utc};
use towpath_node::api::{Answer, Query, parsed};
use towpath_node::blocking;
use towpath_words::Voice;

use super::{
    alerts::AlertQuery,
    logs::LogQuery,
    transfers::{TotalQuery, TransferQuery},
};
use crate::{
    Format,
    console::access::Viewer,
    export::{Cell, MOST_ROWS, Sheet},
    ledger::{Delivery, Item},
};

/// One more than fits shows that there are more.
const LIMIT: Option<u32> = Some(MOST_ROWS as u32 + 1);

async fn download(name: &str, extension: &str, sheet: Sheet, voice: Voice) -> Answer<Response> {
    // A document of ten thousand rows takes much memory while it is made.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let (format, _turn): (Format, _) = (parsed(extension)?, TURN.lock().await);
    let file =
        format!("attachment; filename=\"towpath-{name}-{}.{}\"", voice.day(Utc::now()), extension.trim());
    let headers =
        [(header::CONTENT_TYPE, format.content_type().to_owned()), (header::CONTENT_DISPOSITION, file)];
    Ok((headers, blocking(move || sheet.write(format)).await?).into_response())
}

fn time(at: Option<DateTime<Utc>>, voice: Voice) -> Cell {
    at.map(|at| voice.time(at)).unwrap_or_default().into()
}

/// Alerts as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/alerts/{format}", operation_id = "export_alerts", params(AlertQuery), responses((status = OK)))]
pub(crate) async fn alerts(
    caller: Viewer,
    Path(format): Path<String>,
    Query(asked): Query<AlertQuery>,
) -> Answer<Response> {
    let (voice, say) = (caller.voice, |phrase| caller.voice.say(phrase));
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
    let Json(found) =
        super::alerts::list(caller.clone(), Query(AlertQuery { limit: LIMIT, ..asked })).await?;
    let rows = found.into_iter().map(|alert| {
        let (by, note) =
            alert.acknowledged.map(|step| (step.by.unwrap_or_default(), step.note)).unwrap_or_default();
        let texts = [
            voice.level(alert.level),
            &alert.node,
            &alert.text,
            &alert.detail,
            voice.say(alert.state),
            &by,
            &note,
        ];
        [time(Some(alert.opened_at), voice), time(alert.closed_at, voice)]
            .into_iter()
            .chain(texts.map(Cell::from))
            .collect()
    });
    download("alerts", &format, Sheet::new(say("Alerts"), &headings, rows, voice), voice).await
}

/// Transfers as xlsx, docx or csv, with a row for each delivery.
#[utoipa::path(get, path = "/export/transfers/{format}", operation_id = "export_transfers", params(TransferQuery), responses((status = OK)))]
pub(crate) async fn transfers(
    caller: Viewer,
    Path(format): Path<String>,
    Query(asked): Query<TransferQuery>,
) -> Answer<Response> {
    let (voice, say) = (caller.voice, |phrase| caller.voice.say(phrase));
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
    let row = |item: &Item, delivery: Option<&Delivery>| {
        let of = |field: fn(&Delivery) -> &str| Cell::from(delivery.map_or("", field));
        let what = [
            time(Some(item.at), voice),
            (&item.share).into(),
            (&item.path).into(),
            voice.say(&item.op).into(),
            Cell::Number(item.size),
        ];
        let outcome = delivery.map_or("", |one| voice.say(&one.outcome)).into();
        let how = [
            of(|one| &one.node),
            outcome,
            time(delivery.map(|one| one.at), voice),
            of(|one| one.reason.as_deref().unwrap_or_default()),
        ];
        Vec::from_iter(what.into_iter().chain(how))
    };
    let (mut asked, mut rows) = (TransferQuery { limit: LIMIT, ..asked }, Vec::new());
    loop {
        let Json(found) = super::transfers::search(caller.clone(), Query(asked.clone())).await?;
        let is_meant = |one: &&Delivery| {
            [(&asked.node, &one.node), (&asked.outcome, &one.outcome)]
                .iter()
                .all(|(asked, is)| asked.is_empty() || asked == is)
        };
        for item in &found.items {
            rows.extend(item.deliveries.iter().filter(is_meant).map(|one| row(item, Some(one))));
            rows.extend(item.deliveries.is_empty().then(|| row(item, None)));
        }
        asked.before = found.before;
        if found.before.is_none() || rows.len() > MOST_ROWS {
            return download(
                "transfers",
                &format,
                Sheet::new(say("Transfers"), &headings, rows, voice),
                voice,
            )
            .await;
        }
    }
}

/// Daily totals as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/totals/{format}", operation_id = "export_totals", params(TotalQuery), responses((status = OK)))]
pub(crate) async fn totals(
    caller: Viewer,
    Path(format): Path<String>,
    Query(asked): Query<TotalQuery>,
) -> Answer<Response> {
    let say = |phrase| caller.voice.say(phrase);
    let headings =
        [say("Day"), say("Share"), say("Saved by"), say("Files"), say("Bytes"), say("Rows"), say("Failures")];
    let Json(found) =
        super::transfers::totals(caller.clone(), Query(TotalQuery { limit: LIMIT, ..asked })).await?;
    let rows = found.iter().map(|total| {
        let (day, amount) = (total.at.date_naive().to_string(), total.amount);
        let texts = [
            day.as_str(),
            &total.share,
            if total.node.is_empty() { say("(announced)") } else { &total.node },
        ]
        .map(Cell::from);
        texts
            .into_iter()
            .chain([amount.files, amount.bytes, amount.records, amount.failures].map(Cell::Number))
            .collect()
    });
    download("totals", &format, Sheet::new(say("Daily totals"), &headings, rows, caller.voice), caller.voice)
        .await
}

/// Log lines as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/logs/{format}", operation_id = "export_logs", params(LogQuery), responses((status = OK)))]
pub(crate) async fn logs(
    caller: Viewer,
    Path(format): Path<String>,
    Query(asked): Query<LogQuery>,
) -> Answer<Response> {
    let Json(found) = super::logs::logs(caller.clone(), Query(LogQuery { limit: LIMIT, ..asked })).await?;
    download("logs", &format, Sheet::of_log(&found.lines, caller.voice), caller.voice).await
}
