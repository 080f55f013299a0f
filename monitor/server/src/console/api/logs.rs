//! The API for the logs of nodes.

use axum::Json;
use serde::Deserialize;
use towpath_node::api::Query;
use towpath_wire::log::{LogSearch, Severity};
use utoipa::IntoParams;

use crate::{
    console::{
        access::ViewerCaller,
        filters,
        request::{self, JsonReply},
    },
    orders::FoundLines,
};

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
#[utoipa::path(get, path = "/logs", params(LogQuery), responses((status = OK, body = FoundLines)))]
pub(crate) async fn logs(
    caller: ViewerCaller,
    Query(query): Query<LogQuery>,
) -> JsonReply<FoundLines> {
    let voice = caller.voice;
    let level = query.level.to_lowercase().replace("warning", "warn");
    let level = filters::choice("level", &level, &Severity::ALL.map(Severity::as_str), voice)?;
    let search = LogSearch {
        level: level.and_then(|level| level.parse().ok()),
        component: filters::text(&query.component, voice)?,
        text: filters::text(&query.text, voice)?,
        since: filters::since(&query.since, voice)?,
        until: filters::until(&query.until, voice)?,
        limit: request::limit(query.limit),
    };
    let node = filters::node(&query.node, voice)?;
    let before = filters::cursor(query.before.as_deref(), voice)?;
    let found = caller
        .monitor
        .search_log(&caller.scope, node.as_ref(), &search, before)
        .await?;
    Ok(Json(found))
}
