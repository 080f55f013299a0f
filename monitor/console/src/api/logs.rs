//! The API for the logs of nodes.

use axum::Json;
use serde::Deserialize;
use towpath_http::api::QueryParameters;
use towpath_wire::log::{LogSearch, Severity};
use utoipa::IntoParams;

use crate::access::ViewerCaller;
use crate::filters;
use crate::orders::LogLinesPage;
use crate::request::{self, JsonReply};

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct LogQuery {
    /// The node whose log is searched. Without one, the answer has the warnings and errors of all
    /// nodes.
    pub(crate) node: String,
    /// The lowest level to include: trace, debug, info, warn or error.
    pub(crate) level: String,
    pub(crate) component: String,
    /// Any part of the line, in any letter case. `*` matches anything.
    pub(crate) text: String,
    pub(crate) since: String,
    /// The end of the period. If it is a day, all of that day is included.
    pub(crate) until: String,
    /// The `before` of the previous page.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Finds log lines, newest first.
#[utoipa::path(get, path = "/logs", params(LogQuery), responses((status = OK, body = LogLinesPage)))]
pub(crate) async fn logs(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<LogQuery>,
) -> JsonReply<LogLinesPage> {
    let locale = caller.locale;
    let level = query.level.to_lowercase().replace("warning", "warn");
    let level = filters::choice(
        "level",
        &level,
        &Severity::ALL.map(Severity::as_str),
        locale,
    )?;
    let search = LogSearch {
        level: level.and_then(|level| level.parse().ok()),
        component: filters::text(&query.component, locale)?,
        text: filters::text(&query.text, locale)?,
        since: filters::since(&query.since, locale)?,
        until: filters::until(&query.until, locale)?,
        limit: request::limit(query.limit),
    };
    let node = filters::node(&query.node, locale)?;
    let before = filters::cursor(query.before.as_deref(), locale)?;
    let found = caller
        .services
        .orders
        .search_log(&caller.scope, node.as_ref(), &search, before)
        .await?;
    Ok(Json(found))
}
