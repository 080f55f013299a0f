//! The triggers and rules that a write to a target table sets off.

use anyhow::Result;

use super::reach::{self, Code, Reach, Text};
use crate::{Database, database::about, table::TableName};

#[derive(Default, PartialEq)]
pub(super) struct Reactions {
    pub(super) known: Vec<Reaction>,
    /// The GRANT that the account lacks to see them. Without it, the table may have any.
    pub(super) missing_grant: Option<String>,
    pub(super) reach: Reach,
}

#[derive(PartialEq)]
pub(super) struct Reaction {
    pub(super) name: String,
    pub(super) text: Text,
    may_fire_on_delete: bool,
    fires_when_unchecked: bool,
}

impl Reactions {
    /// `code` is read when it is first needed.
    pub(super) async fn read(
        db: &mut Database,
        table: &TableName,
        code: &mut Option<Code>,
    ) -> Result<Self> {
        let rows = db
            .rows(about(db.engine.catalogue().reactions, table))
            .await?;
        let known = Vec::from_iter(rows.iter().map(|row| Reaction {
            name: row[0].to_string(),
            text: reach::text(&row[1]),
            may_fire_on_delete: row[2].to_string() == "1",
            fires_when_unchecked: row[3].to_string() == "1",
        }));
        if code.is_none() && !known.is_empty() {
            *code = Some(Code::read(db).await?);
        }
        let texts = known.iter().map(|reaction| &reaction.text).collect();
        let mut reach = code
            .as_ref()
            .map(|code| code.reach(texts))
            .unwrap_or_default();
        let missing_grant = db.missing_grant_to_see_triggers(table).await?;
        reach.is_opaque |= missing_grant.is_some();
        Ok(Self {
            known,
            missing_grant,
            reach,
        })
    }

    pub(super) fn may_fire(&self, is_unchecked: bool) -> bool {
        self.missing_grant.is_some()
            || self
                .known
                .iter()
                .any(|reaction| !is_unchecked || reaction.fires_when_unchecked)
    }

    pub(super) fn may_fire_on_delete(&self) -> bool {
        self.missing_grant.is_some()
            || self
                .known
                .iter()
                .any(|reaction| reaction.may_fire_on_delete)
    }
}
