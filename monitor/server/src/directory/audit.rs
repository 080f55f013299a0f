//! The audit log. A request's history is its part of that.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_store::Query;
use towpath_wire::{Name, ShareId, trust::Event};

use super::{Actor, Keeper, Register};

#[derive(Default)]
pub(crate) struct AuditSearch {
    pub(crate) share: Option<ShareId>,
    pub(crate) node: Option<Name>,
    pub(crate) before: Option<i64>,
}

pub(super) fn record(event: &Event, register: &Register) -> Query {
    let organisation = |node: Option<&Name>| {
        node.map(|node| register.organisation(node).to_owned()).filter(|name| !name.is_empty())
    };
    sqlx::query("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")
        .bind(event.at.timestamp_millis())
        .bind(event.by.clone())
        .bind(event.action.clone())
        .bind(event.share.as_ref().map(ToString::to_string))
        .bind(event.node.as_ref().map(ToString::to_string))
        .bind(event.detail.clone())
        .bind(organisation(event.share.as_ref().map(|share| &share.source)))
        .bind(organisation(event.node.as_ref()))
}

impl Keeper {
    /// For a change to the console's users, tokens or settings. Only admins read these.
    pub(crate) async fn note(&self, by: &Actor, action: &str, detail: String) -> Result<()> {
        tracing::info!("{}: {action}: {detail}", by.name);
        let event = Event {
            id: 0,
            at: Utc::now(),
            by: by.name.clone(),
            action: action.into(),
            share: None,
            node: None,
            detail,
        };
        self.node.store.commit([record(&event, &self.register())]).await.map(drop)
    }

    /// Newest first. Others than admins get what concerns their organisation.
    pub(crate) async fn audit(&self, reader: &Actor, search: &AuditSearch, limit: u32) -> Result<Vec<Event>> {
        let sql = match search.share {
            Some(_) => "SELECT id, at, by, action, share, node, detail FROM audit WHERE share = ?1
                AND (?2 IS NULL OR node = ?2) AND id < ?3 AND (?4 OR ?5 IN (owner, organisation)) ORDER BY id DESC LIMIT ?6",
            None => "SELECT id, at, by, action, share, node, detail FROM audit WHERE ?1 IS NULL
                AND (?2 IS NULL OR node = ?2) AND id < ?3 AND (?4 OR ?5 IN (owner, organisation)) ORDER BY id DESC LIMIT ?6",
        };
        let query = sqlx::query_as(sql)
            .bind(search.share.as_ref().map(ToString::to_string))
            .bind(search.node.as_ref().map(Name::as_str));
        let query = query
            .bind(search.before.unwrap_or(i64::MAX))
            .bind(reader.is_admin())
            .bind(&reader.organisation)
            .bind(limit);
        let read =
            |(id, at, by, action, share, node, detail): (_, _, _, _, Option<String>, Option<String>, _)| {
                let (share, node) =
                    (share.and_then(|share| share.parse().ok()), node.and_then(|node| node.parse().ok()));
                Event { id, at: towpath_store::time(at), by, action, share, node, detail }
            };
        Ok(query.fetch_all(self.node.store.reader()).await?.into_iter().map(read).collect())
    }

    pub(crate) fn trim(horizon: DateTime<Utc>) -> Query {
        sqlx::query("DELETE FROM audit WHERE at < ?").bind(horizon.timestamp_millis())
    }
}
