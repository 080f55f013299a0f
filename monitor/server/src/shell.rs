//! What `towpath admin` has the monitor do.

use serde::Deserialize;
use serde_json::{Value, json};
use towpath_node::api::Answer;
use towpath_wire::command::Reply;

use crate::{Monitor, Task, accounts::describe, directory::Actor};

impl Monitor {
    pub(crate) async fn new_password(
        &self,
        user: &str,
        role: Option<&str>,
        organisation: Option<&str>,
    ) -> Answer<Vec<Reply>> {
        let password = self.accounts.new_password(user, role.map(str::parse).transpose()?).await?;
        self.accounts.set_organisation(user, organisation).await?;
        self.directory
            .note(&Actor::shell(), "password made", describe(user, role.unwrap_or_default(), organisation))
            .await?;
        Ok(vec![Reply::Secret(password)])
    }

    pub(crate) async fn new_token(
        &self,
        name: &str,
        role: &str,
        organisation: Option<&str>,
    ) -> Answer<Vec<Reply>> {
        let token = self.accounts.new_token(name, role.parse()?, organisation).await?;
        self.directory.note(&Actor::shell(), "token made", describe(name, role, organisation)).await?;
        Ok(vec![Reply::Secret(token)])
    }

    pub(crate) async fn administer(&self, task: &Value) -> Answer<Vec<Reply>> {
        let rows = match Task::deserialize(task)? {
            Task::List(list) => self.directory.list(list).await?,
            Task::Change(asked) => vec![json!(self.directory.change(asked, Actor::shell()).await?)],
        };
        Ok(rows.into_iter().map(Reply::Row).collect())
    }
}
