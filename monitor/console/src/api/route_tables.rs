//! The API for the route tables that the monitor keeps. A route table says which recipients get a
//! letter that a mailbox sends. Tables are changed through `POST /directory`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use towpath_cargo::{CargoMessage, split};
use towpath_http::api::{ApiError, ApiResult};
use towpath_registry::{FieldParser, RouteTableVersion};
use towpath_wire::Cause;
use utoipa::ToSchema;

use crate::access::{AdminCaller, OperatorCaller, ViewerCaller};
use crate::request::{JsonBody, JsonReply};

/// Returns the route tables that the monitor keeps, as CSV by name. An organisation gets those that
/// its mailboxes use.
#[utoipa::path(get, path = "/routes", responses((status = OK, body = BTreeMap<String, String>)))]
pub(crate) async fn routes(caller: ViewerCaller) -> Json<BTreeMap<String, String>> {
    let tables = caller.registry().route_tables(&caller.actor());
    Json(
        tables
            .into_iter()
            .map(|table| (table.name, table.csv))
            .collect(),
    )
}

/// Lists the earlier versions of route tables, newest first. For admins; one with an organisation
/// gets none.
#[utoipa::path(get, path = "/routes/versions", responses((status = OK, body = Vec<RouteTableVersion>)))]
pub(crate) async fn earlier_routes(caller: AdminCaller) -> JsonReply<Vec<RouteTableVersion>> {
    let registry = &caller.services.registry;
    Ok(Json(registry.route_table_versions(&caller.actor()).await?))
}

/// Returns the CSV of an earlier version of a route table. For admins.
#[utoipa::path(get, path = "/routes/versions/{name}/{id}", responses((status = OK, body = String)))]
pub(crate) async fn earlier_csv(
    caller: AdminCaller,
    Path((name, id)): Path<(String, i64)>,
) -> ApiResult<String> {
    let csv = caller
        .services
        .registry
        .route_table_version_csv(&caller.actor(), &name, id)
        .await?;
    let why = caller
        .locale
        .say("there is no such version of a route table");
    csv.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, why))
}

/// A route table, and a message to try it with.
#[derive(Deserialize, ToSchema)]
pub(crate) struct RouteTest {
    csv: String,
    /// The sender's address.
    from: String,
    message: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RouteTestResult {
    /// The addresses that would get the message.
    to: Vec<String>,
    /// Why they would get it, and what is wrong with the message.
    reasons: Vec<String>,
}

/// Says who would get a message by a route table. Rules for the sender's aliases count too. It
/// sends and saves nothing. For operators.
#[utoipa::path(post, path = "/routes/try", request_body = RouteTest, responses((status = OK, body = RouteTestResult)))]
pub(crate) async fn try_routes(
    caller: OperatorCaller,
    JsonBody(RouteTest { csv, from, message }): JsonBody<RouteTest>,
) -> JsonReply<RouteTestResult> {
    let locale = caller.locale;
    let routes = FieldParser(locale).routes(&csv)?;
    let from = FieldParser(locale).address("from", &from)?;
    let sender = caller.registry().sender_addresses(&caller.actor(), from);
    let messages = match split(message.as_bytes()) {
        Ok(messages) => messages,
        Err(problem) => {
            return Ok(Json(RouteTestResult {
                to: Vec::new(),
                reasons: vec![locale.cause(&Cause::from_display(&problem))],
            }));
        }
    };
    let nobody = || {
        vec![
            caller
                .locale
                .say("Nobody would get it: it names no recipient, and no rule matches.")
                .into(),
        ]
    };
    let mut recipients = Vec::new();
    let mut all_reasons = Vec::new();
    for (number, bytes) in (1..).zip(&messages) {
        let (message, problem) = CargoMessage::read_partial(bytes);
        let (to, reasons) = match routes.choose(&message, &sender, &[]) {
            Some(choice) => (choice.to, choice.reasons),
            None => (Vec::new(), nobody()),
        };
        let problems = problem
            .iter()
            .chain(&message.warnings)
            .map(|problem| locale.cause(&Cause::from_display(problem)));
        let reasons = reasons.iter().map(|reason| locale.cause(reason));
        let label = if messages.len() > 1 {
            format!("{number}: ")
        } else {
            String::new()
        };
        recipients.extend(to.iter().map(ToString::to_string));
        all_reasons.extend(
            reasons
                .chain(problems)
                .map(|reason| format!("{label}{reason}")),
        );
    }
    Ok(Json(RouteTestResult {
        to: recipients,
        reasons: all_reasons,
    }))
}
