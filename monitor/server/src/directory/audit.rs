//! The audit log. A request's history is its part of that.

use anyhow::Result;
use chrono::{DateTime, Utc};
use sqlx::{Row, sqlite::SqliteRow};
use towpath_store::Query;
use towpath_wire::{Name, ShareId, trust::Event};

use super::{Actor, Keeper};
use crate::stored_text;

#[derive(Default)]
pub(crate) struct AuditSearch {
    pub(crate) share: Option<ShareId>,
    pub(crate) node: Option<Name>,
    pub(crate) before: Option<i64>,
}

/// An event, with the organisations that it concerned when it happened. Those may read it.
pub(super) struct AuditLine {
    pub(super) event: Event,
    /// Of the share's node.
    pub(super) owner: String,
    /// Of the node, or of the account or setting that was changed.
    pub(super) organisation: String,
    pub(super) by_organisation: String,
}

impl AuditLine {
    pub(super) fn insert(&self) -> Query {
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
        .bind(self.owner.clone())
        .bind(self.organisation.clone())
        .bind(self.by_organisation.clone())
    }
}

/// A line that names neither a share nor a node is about accounts or settings, and only for admins.
macro_rules! select {
    ($share:literal) => {
        concat!(
            "SELECT id, at, by, action, share, node, detail, by_organisation FROM audit WHERE ",
            $share,
            " AND (?2 IS NULL OR node = ?2) AND id < ?3
            AND (?4 OR (?5 IN (owner, organisation) AND (?6 OR share IS NOT NULL OR node IS NOT NULL)))
            ORDER BY id DESC LIMIT ?7"
        )
    };
}

impl Keeper {
    /// Notes a change to the console's accounts, settings or alerts. It is for the admins of the whole network and
    /// of `organisation`. It stays out of the node's log, which viewers read.
    pub(crate) async fn note(
        &self,
        by: &Actor,
        organisation: &str,
        action: &str,
        detail: String,
    ) -> Result<()> {
        let event = Event {
            id: 0,
            at: Utc::now(),
            by: by.name.clone(),
            action: action.into(),
            share: None,
            node: None,
            detail,
        };
        let line = AuditLine {
            event,
            owner: String::new(),
            organisation: organisation.to_owned(),
            by_organisation: by.organisation.clone(),
        };
        self.node.store.commit([line.insert()]).await.map(drop)
    }

    /// Newest first. An admin of the whole network gets all, and others what concerns their organisation.
    pub(crate) async fn audit(
        &self,
        reader: &Actor,
        search: &AuditSearch,
        limit: u32,
    ) -> Result<Vec<Event>> {
        // Two statements, so that the first can use the index.
        let sql = if search.share.is_some() {
            select!("share = ?1")
        } else {
            select!("?1 IS NULL")
        };
        let query = sqlx::query(sql)
            .bind(search.share.as_ref().map(ToString::to_string))
            .bind(search.node.as_ref().map(Name::as_str))
            .bind(search.before.unwrap_or(i64::MAX))
            .bind(reader.is_network_admin())
            .bind(&reader.organisation)
            .bind(reader.is_admin())
            .bind(limit);
        query
            .fetch_all(self.node.store.reader())
            .await?
            .iter()
            .map(|row| as_read_by(reader, row))
            .collect()
    }

    /// The latest of what has happened to a node's request, for that node. What concerned an organisation that the
    /// node has left is not among it.
    pub(super) async fn request_history(&self, share: &ShareId, node: &Name) -> Result<Vec<Event>> {
        let organisation = self.register().organisation(node).to_owned();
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
        query
            .fetch_all(self.node.store.reader())
            .await?
            .iter()
            .map(|row| as_read_by(&reader, row))
            .collect()
    }

    pub(crate) fn trim(horizon: DateTime<Utc>) -> Query {
        sqlx::query("DELETE FROM audit WHERE at < ?").bind(horizon.timestamp_millis())
    }
}

fn as_read_by(reader: &Actor, row: &SqliteRow) -> Result<Event> {
    let mut event = Event {
        id: row.try_get("id")?,
        at: towpath_store::time(row.try_get("at")?),
        by: author(reader, row.try_get("by")?, row.try_get("by_organisation")?),
        action: row.try_get("action")?,
        share: row
            .try_get::<Option<&str>, _>("share")?
            .and_then(|share| share.parse().ok()),
        node: row
            .try_get::<Option<&str>, _>("node")?
            .and_then(|node| node.parse().ok()),
        detail: row.try_get("detail")?,
    };
    event.detail = stored_text::audit_detail(reader.voice, &event);
    Ok(event)
}

/// The name of a user or token is shown within its organisation. Others are told the organisation.
fn author(reader: &Actor, name: &str, organisation: &str) -> String {
    if let Some(node) = name.strip_prefix("node ") {
        reader.voice.count("node {n}", node)
    } else if reader.is_network_admin()
        || (!organisation.is_empty() && organisation == reader.organisation)
    {
        name.to_owned()
    } else if organisation.is_empty() {
        reader.voice.say("the network's staff").to_owned()
    } else {
        organisation.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use towpath_store::Store;

    #[tokio::test]
    async fn lines_of_a_release_get_the_organisation_of_their_author() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).await.unwrap();
        store
            .migrate("monitor", &crate::MIGRATIONS[..1])
            .await
            .unwrap();
        let released = [
            "INSERT INTO users VALUES ('desk', 'operator', '', 'met')",
            "INSERT INTO tokens VALUES ('robot', 'operator', 'digest', 0, 'port')",
            "INSERT INTO audit (at, by, action, detail) VALUES (1, 'desk', '', ''), (2, 'robot', '', ''), (3, 'shell', '', '')",
        ];
        store.commit(released.map(sqlx::query)).await.unwrap();

        store.migrate("monitor", crate::MIGRATIONS).await.unwrap();
        let query =
            sqlx::query_scalar::<_, String>("SELECT by_organisation FROM audit ORDER BY id");
        assert_eq!(
            query.fetch_all(store.reader()).await.unwrap(),
            ["met", "port", ""]
        );
    }
}
