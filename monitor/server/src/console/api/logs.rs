//! The logs of nodes.

use axum::Json;
use serde::Deserialize;
use towpath_node::api::Query;
use towpath_wire::log::{LogSearch, Severity};
use utoipa::IntoParams;

use super::Reply;
use crate::{
    console::{access::Viewer, ask, filters},
    orders::FoundLines,
};

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct LogQuery {
    /// Without one, the warnings and errors of all nodes.
    pub(crate) node: String,
    /// This level and those above: trace, debug, info, warn or error.
    pub(crate) level: String,
    pub(crate) component: String,
    /// Any part of the line, in any letter case. `*` is anything.
    pub(crate) text: String,
    pub(crate) since: String,
    /// A day is included whole.
    pub(crate) until: String,
    /// From the answer before.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Log lines, newest first.
#[utoipa::path(get, path = "/logs", params(LogQuery), responses((status = OK, body = FoundLines)))]
pub(crate) async fn logs(caller: Viewer, Query(asked): Query<LogQuery>) -> Reply<FoundLines> {
    let voice = caller.voice;
    let level = asked.level.to_lowercase().replace("warning", "warn");
    let level = filters::choice("level", &level, &Severity::ALL.map(Severity::as_str), voice)?;
    let search = LogSearch {
        level: level.and_then(|level| level.parse().ok()),
        component: filters::text(&asked.component, voice)?,
        text: filters::text(&asked.text, voice)?,
        since: filters::since(&asked.since, voice)?,
        until: filters::until(&asked.until, voice)?,
        limit: ask::limit(asked.limit),
    };
    let node = filters::node(&asked.node, voice)?;
    let before = filters::cursor(asked.before.as_deref(), voice)?;
    Ok(Json(
        caller
            .monitor
            .search_log(&caller.scope, node.as_ref(), &search, before)
            .await?,
    ))
}
