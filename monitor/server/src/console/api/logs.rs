//! The logs of nodes.

use axum::Json;
use serde::Deserialize;
use towpath_node::api::{Query, optional};
use towpath_wire::log::LogSearch;
use utoipa::IntoParams;

use super::Reply;
use crate::{
    console::{access::Viewer, ask},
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
    pub(crate) text: String,
    pub(crate) since: String,
    pub(crate) until: String,
    pub(crate) limit: Option<u32>,
}

/// Log lines, newest first.
#[utoipa::path(get, path = "/logs", params(LogQuery), responses((status = OK, body = FoundLines)))]
pub(crate) async fn logs(caller: Viewer, Query(asked): Query<LogQuery>) -> Reply<FoundLines> {
    let search = LogSearch {
        level: optional(&asked.level)?,
        component: optional(&asked.component)?,
        text: optional(&asked.text)?,
        since: ask::moment(&asked.since, caller.voice)?,
        until: ask::moment(&asked.until, caller.voice)?,
        limit: ask::limit(asked.limit),
    };
    caller.monitor.search_log(&caller.scope, optional(&asked.node)?.as_ref(), &search).await.map(Json)
}
