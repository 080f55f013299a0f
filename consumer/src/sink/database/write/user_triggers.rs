//! The users' triggers on a target table, which a write may fire. PostgreSQL's rules count as
//! triggers.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::table_query;
use towpath_sql::table::TableName;

use super::grants;
use super::trigger_reach::{self, CodeText, StoredCode, TriggerReach};

/// The enabled triggers of one table, other than Towpath's own.
#[derive(Default, PartialEq)]
pub(super) struct UserTriggers {
    /// The triggers that the account can see.
    pub(super) visible: Vec<UserTrigger>,
    /// The GRANT that the account lacks to see triggers. Without it, the table may have any
    /// trigger.
    pub(super) missing_grant: Option<String>,
    /// The tables that the triggers write.
    pub(super) reach: TriggerReach,
}

/// One row of the dialect's `user_triggers` query.
#[derive(PartialEq)]
pub(super) struct UserTrigger {
    pub(super) name: String,
    pub(super) text: CodeText,
    may_fire_on_delete: bool,
    fires_when_unchecked: bool,
}

impl UserTriggers {
    /// Reads a table's triggers. `code` is a cache for all tables, and is filled when it is first
    /// needed.
    pub(super) async fn read(
        db: &mut Database,
        table: &TableName,
        code: &mut Option<StoredCode>,
    ) -> Result<Self> {
        let rows = db
            .rows(table_query(db.dialect.catalogue().user_triggers, table))
            .await?;
        let visible = Vec::from_iter(rows.iter().map(|row| UserTrigger {
            name: row[0].to_string(),
            text: trigger_reach::code_text(&row[1]),
            may_fire_on_delete: row[2].to_string() == "1",
            fires_when_unchecked: row[3].to_string() == "1",
        }));
        if code.is_none() && !visible.is_empty() {
            *code = Some(StoredCode::read(db).await?);
        }
        let texts = visible.iter().map(|trigger| &trigger.text).collect();
        let mut reach = code
            .as_ref()
            .map(|code| code.reach(texts))
            .unwrap_or_default();
        let missing_grant = grants::missing_for_triggers(db, table).await?;
        reach.is_opaque |= missing_grant.is_some();
        Ok(Self {
            visible,
            missing_grant,
            reach,
        })
    }

    /// Whether a write may fire a trigger. `is_unchecked` says that foreign keys are switched off,
    /// which on PostgreSQL stops most triggers too.
    pub(super) fn may_fire(&self, is_unchecked: bool) -> bool {
        self.missing_grant.is_some()
            || self
                .visible
                .iter()
                .any(|trigger| !is_unchecked || trigger.fires_when_unchecked)
    }

    pub(super) fn may_fire_on_delete(&self) -> bool {
        self.missing_grant.is_some()
            || self
                .visible
                .iter()
                .any(|trigger| trigger.may_fire_on_delete)
    }
}
