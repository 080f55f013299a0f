//! The audit log: who has changed what in the registry, the accounts, the settings and the alerts.
//! The history of a request is the part of the log about that request.

use anyhow::Result;
use chrono::{DateTime, Utc};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_store::{Store, StoreQuery};
use towpath_wire::trust::AuditEvent;
use towpath_wire::{Name, ShareId};
use towpath_words::stored_text;

use crate::accounts::Actor;

/// The conditions of a search. A line must match every field that is set.
#[derive(Default)]
pub struct AuditSearch {
    pub share: Option<ShareId>,
    pub node: Option<Name>,
    /// Only lines with a lower id than this, for fetching the next page.
    pub before: Option<i64>,
}

/// An event, with the organisations that it concerned when it happened. Those organisations may
/// read it. An empty name means none.
pub(crate) struct AuditLine {
    pub(crate) event: AuditEvent,
    /// The organisation of the share's node.
    pub(crate) share_organisation: String,
    /// The organisation of the node, or of the account or setting that was changed.
    pub(crate) organisation: String,
    /// The organisation of the actor.
    pub(crate) by_organisation: String,
}

impl AuditLine {
    pub(crate) fn insert_query(&self) -> StoreQuery {
        let event = &self.event;
        sqlx::query(
            "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?)",
        )
        .bind(event.at.timestamp_millis())
        .bind(event.by.clone())
        .bind(event.action.clone())
        .bind(event.share.as_ref().map(ToString::to_string))
        .bind(event.node.as_ref().map(ToString::to_string))
        .bind(event.detail.clone())
        .bind(self.share_organisation.clone())
        .bind(self.organisation.clone())
        .bind(self.by_organisation.clone())
    }
}

/// Commits a line that is about neither a share nor a node.
pub(crate) async fn append(
    store: &Store,
    actor: &Actor,
    organisation: &str,
    action: &str,
    detail: String,
) -> Result<()> {
    let event = AuditEvent {
        id: 0,
        at: Utc::now(),
        by: actor.name.clone(),
        action: action.into(),
        share: None,
        node: None,
        detail,
    };
    let line = AuditLine {
        event,
        share_organisation: String::new(),
        organisation: organisation.to_owned(),
        by_organisation: actor.organisation.clone(),
    };
    store.commit([line.insert_query()]).await?;
    Ok(())
}

/// The query of [`search`], with the given condition on the share.
macro_rules! search_sql {
    ($share_condition:literal) => {
        concat!(
            "SELECT id, at, by, action, share, node, detail, by_organisation FROM audit WHERE ",
            $share_condition,
            " AND (?2 IS NULL OR node = ?2) AND id < ?3
            AND (?4 OR (?5 IN (owner, organisation) AND (?6 OR share IS NOT NULL OR node IS NOT NULL)))
            ORDER BY id DESC LIMIT ?7"
        )
    };
}

/// Returns the matching lines that the reader may see, newest first.
///
/// An admin of the whole network sees every line. Others see the lines that concern their
/// organisation. A line that names neither a share nor a node is about accounts or settings, and
/// only admins see it.
pub(crate) async fn search(
    store: &Store,
    reader: &Actor,
    search: &AuditSearch,
    limit: u32,
) -> Result<Vec<AuditEvent>> {
    // There are two statements, so that a search for one share can use the index.
    let sql = if search.share.is_some() {
        search_sql!("share = ?1")
    } else {
        search_sql!("?1 IS NULL")
    };
    let query = sqlx::query(sql)
        .bind(search.share.as_ref().map(ToString::to_string))
        .bind(search.node.as_ref().map(Name::as_str))
        .bind(search.before.unwrap_or(i64::MAX))
        .bind(reader.is_network_admin())
        .bind(&reader.organisation)
        .bind(reader.is_admin())
        .bind(limit);
    let rows = query.fetch_all(store.reader()).await?;
    rows.iter().map(|row| event_for(reader, row)).collect()
}

/// The last ten events of a node's request, for that node. `organisation` is the node's present
/// one. Events that concerned an earlier organisation are left out.
pub(crate) async fn request_history(
    store: &Store,
    share: &ShareId,
    node: &Name,
    organisation: String,
) -> Result<Vec<AuditEvent>> {
    let reader = Actor {
        organisation,
        ..Actor::node(node)
    };
    let sql = "SELECT id, at, by, action, share, node, detail, by_organisation FROM audit
            WHERE share = ? AND node = ? AND coalesce(organisation = ?, true) ORDER BY id DESC LIMIT 10";
    let query = sqlx::query(sql)
        .bind(share.to_string())
        .bind(node.as_str())
        .bind(&reader.organisation);
    let rows = query.fetch_all(store.reader()).await?;
    rows.iter().map(|row| event_for(&reader, row)).collect()
}

pub(crate) fn delete_before(horizon: DateTime<Utc>) -> StoreQuery {
    sqlx::query("DELETE FROM audit WHERE at < ?").bind(horizon.timestamp_millis())
}

/// Reads a row as this reader may see it, and in the reader's language.
fn event_for(reader: &Actor, row: &SqliteRow) -> Result<AuditEvent> {
    let share: Option<&str> = row.try_get("share")?;
    let node: Option<&str> = row.try_get("node")?;
    let mut event = AuditEvent {
        id: row.try_get("id")?,
        at: towpath_store::datetime_from_millis(row.try_get("at")?),
        by: author_for(reader, row.try_get("by")?, row.try_get("by_organisation")?),
        action: row.try_get("action")?,
        share: share.and_then(|share| share.parse().ok()),
        node: node.and_then(|node| node.parse().ok()),
        detail: row.try_get("detail")?,
    };
    event.detail = stored_text::audit_detail(reader.locale, &event);
    Ok(event)
}

/// The author of an event, as the reader may know it. The name of a user or a token is shown only
/// within its organisation, and to the admins of the whole network. Others see the organisation.
fn author_for(reader: &Actor, name: &str, organisation: &str) -> String {
    if let Some(node) = name.strip_prefix("node ") {
        reader.locale.count("node {n}", node)
    } else if reader.is_network_admin()
        || (!organisation.is_empty() && organisation == reader.organisation)
    {
        name.to_owned()
    } else if organisation.is_empty() {
        reader.locale.say("the network's staff").to_owned()
    } else {
        organisation.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use towpath_store::Store;

    use crate::migrations::MIGRATIONS;

    #[tokio::test]
    async fn the_migration_gives_old_lines_the_organisation_of_their_author() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store.migrate("monitor", &MIGRATIONS[..1]).await.unwrap();
        let released = [
            "INSERT INTO users VALUES ('desk', 'operator', '', 'met')",
            "INSERT INTO tokens VALUES ('robot', 'operator', 'digest', 0, 'port')",
            "INSERT INTO audit (at, by, action, detail) VALUES (1, 'desk', '', ''), (2, 'robot', '', ''), (3, 'shell', '', '')",
        ];
        store.commit(released.map(sqlx::query)).await.unwrap();

        store.migrate("monitor", MIGRATIONS).await.unwrap();
        let query =
            sqlx::query_scalar::<_, String>("SELECT by_organisation FROM audit ORDER BY id");
        assert_eq!(
            query.fetch_all(store.reader()).await.unwrap(),
            ["met", "port", ""]
        );
    }
}
