//! The triggers and rules that a write to a target table sets off.

use anyhow::Result;

use super::reach::{self, CodeText, StoredCode, TriggerReach};
use crate::{Database, database::about, table::TableName};

#[derive(Default, PartialEq)]
pub(super) struct UserTriggers {
    pub(super) visible: Vec<UserTrigger>,
    /// The GRANT that the account lacks to see them. Without it, the table may have any.
    pub(super) missing_grant: Option<String>,
    pub(super) reach: TriggerReach,
}

#[derive(PartialEq)]
pub(super) struct UserTrigger {
    pub(super) name: String,
    pub(super) text: CodeText,
    may_fire_on_delete: bool,
    fires_when_unchecked: bool,
}

impl UserTriggers {
    /// `code` is read when it is first needed.
    pub(super) async fn read(
        db: &mut Database,
        table: &TableName,
        code: &mut Option<StoredCode>,
    ) -> Result<Self> {
        let rows = db
            .rows(about(db.engine.catalogue().user_triggers, table))
            .await?;
        let known = Vec::from_iter(rows.iter().map(|row| UserTrigger {
            name: row[0].to_string(),
            text: reach::code_text(&row[1]),
            may_fire_on_delete: row[2].to_string() == "1",
            fires_when_unchecked: row[3].to_string() == "1",
        }));
        if code.is_none() && !known.is_empty() {
            *code = Some(StoredCode::read(db).await?);
        }
        let texts = known.iter().map(|trigger| &trigger.text).collect();
        let mut reach = code
            .as_ref()
            .map(|code| code.reach(texts))
            .unwrap_or_default();
        let missing_grant = db.missing_grant_to_see_triggers(table).await?;
        reach.is_opaque |= missing_grant.is_some();
        Ok(Self {
            visible: known,
            missing_grant,
            reach,
        })
    }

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
