//! Finds out what an account may do, by trying it in a transaction that is rolled back.

use anyhow::{Result, ensure};
use towpath_wire::cause;

use crate::{
    Database,
    error::{Denied, RowError},
    table::TableName,
};

/// A right, and statements that fail without it.
pub(crate) struct Need {
    /// What follows GRANT.
    pub(crate) right: String,
    pub(crate) trials: Vec<String>,
}

impl Database {
    /// As a GRANT names it. `None` if the engine has no accounts.
    pub(crate) async fn account(&mut self) -> Result<Option<String>> {
        let Some(query) = self.engine.account_query() else {
            return Ok(None);
        };
        Ok(self.texts(query).await?.pop())
    }

    /// For a table that is named with its schema.
    pub(crate) fn need_to_enter(&self, table: &TableName) -> Option<Need> {
        self.engine
            .need_to_enter(&self.engine.quote(table.schema.as_ref()?))
    }

    /// A GRANT for each need that is not met.
    pub(crate) async fn missing_grants(&mut self, needs: Vec<Need>) -> Result<Vec<String>> {
        let Some(account) = self.account().await? else {
            return Ok(Vec::new());
        };
        let mut missing = Vec::new();
        for Need { right, trials } in needs {
            self.run(self.engine.begin()).await?;
            match self.run_all(trials).await {
                Err(error) if error.is::<Denied>() => {
                    missing.push(format!("GRANT {right} TO {account}"))
                }
                // It has passed the check of its rights.
                Err(error) if error.is::<RowError>() => {}
                outcome => outcome?,
            }
            self.run("ROLLBACK").await?;
        }
        missing.dedup();
        Ok(missing)
    }

    pub(crate) async fn require_rights(&mut self, needs: Vec<Need>) -> Result<()> {
        let missing = self.missing_grants(needs).await?;
        ensure!(
            missing.is_empty(),
            cause!(
                "account-lacks-rights",
                "the account lacks rights; have a DBA run {grants}",
                grants = missing.join("; ")
            )
        );
        Ok(())
    }

    /// No statement can try this right and change nothing, so the account's grants are read.
    pub(crate) async fn missing_grant_to_see_triggers(
        &mut self,
        table: &TableName,
    ) -> Result<Option<String>> {
        let engine = self.engine;
        let Some(query) = engine.trigger_grants_query() else {
            return Ok(None);
        };
        let schema = engine.quote(
            &table
                .schema
                .clone()
                .or(self.home().await?)
                .unwrap_or_default(),
        );
        let whole = format!("{schema}.{}", engine.quote(&table.name));
        let indexes = ["*.*".to_owned(), format!("{schema}.*"), whole.clone()];
        let covers = |grant: &String| {
            let (rights, index) = grant.split_once(" ON ").unwrap_or_default();
            let index = index.replace("\\_", "_");
            (rights.contains("TRIGGER") || rights.contains("ALL PRIVILEGES"))
                && indexes.iter().any(|ours| index.starts_with(ours))
        };
        if self.texts(query).await?.iter().any(covers) {
            return Ok(None);
        }
        Ok(self
            .account()
            .await?
            .map(|account| format!("GRANT TRIGGER ON {whole} TO {account}")))
    }

    /// The GRANT that the account lacks in order to write without the checks of foreign keys, if it lacks one.
    pub(crate) async fn missing_grant_to_uncheck(&mut self) -> Result<Option<String>> {
        let Some(right) = self
            .engine
            .foreign_key_switch()
            .and_then(|unchecked| unchecked.right)
        else {
            return Ok(None);
        };
        let [attempt, success] = right.probe;
        self.run_all(vec![self.engine.begin(), attempt]).await?;
        let has_right = !self.rows(success).await?.is_empty();
        self.run("ROLLBACK").await?;
        if has_right {
            return Ok(None);
        }
        Ok(self
            .account()
            .await?
            .map(|account| format!("GRANT {} TO {account}", right.name)))
    }
}
