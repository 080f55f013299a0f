//! What `towpath admin` has the monitor do.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use towpath_node::api::{Answer, Refusal};
use towpath_wire::command::Reply;

use crate::{
    Monitor, Task,
    accounts::Account,
    directory::{Actor, Fields},
};

impl Monitor {
    /// With a role, the user is made if need be. What is left out stays as it is.
    pub(crate) async fn new_password(
        &self,
        name: &str,
        role: Option<&str>,
        organisation: Option<&str>,
    ) -> Answer<Vec<Reply>> {
        let shell = Actor::shell();
        let role = role.map(str::parse).transpose()?;
        let organisation = organisation
            .map(|text| self.read_organisation(text))
            .transpose()?;
        let known = match self.accounts.user(&shell, name).await {
            Err(unknown) if unknown.status == StatusCode::NOT_FOUND => {
                let role = role.ok_or_else(|| {
                    Refusal::unknown(format!("user {name:?}; give a role to make one"))
                })?;
                let user = Account {
                    name: name.into(),
                    role,
                    organisation: organisation.unwrap_or_default(),
                };
                let password = self.accounts.add_user(&shell, &user).await?;
                self.note_from_shell("user added", &user).await?;
                return Ok(vec![Reply::Secret(password)]);
            }
            found => found?,
        };
        let changed = Account {
            name: known.name.clone(),
            role: role.unwrap_or(known.role),
            organisation: organisation.unwrap_or(known.organisation.clone()),
        };
        if changed.version() != known.version() {
            self.accounts.change_user(&shell, &changed, None).await?;
            self.note_from_shell("user changed", &changed).await?;
        }
        let (user, password) = self.accounts.reset_password(&shell, name, None).await?;
        self.note_from_shell("password reset", &user).await?;
        Ok(vec![Reply::Secret(password)])
    }

    pub(crate) async fn new_token(
        &self,
        name: &str,
        role: &str,
        organisation: Option<&str>,
    ) -> Answer<Vec<Reply>> {
        let organisation = self.read_organisation(organisation.unwrap_or_default())?;
        let token = Account {
            name: name.into(),
            role: role.parse()?,
            organisation,
        };
        let secret = self.accounts.replace_token(&token).await?;
        self.note_from_shell("token made", &token).await?;
        Ok(vec![Reply::Secret(secret)])
    }

    fn read_organisation(&self, text: &str) -> Answer<String> {
        let shell = Actor::shell();
        let known = self.directory.register().organisations(&shell);
        Fields(shell.voice).organisation(text, known.iter().map(String::as_str))
    }

    async fn note_from_shell(&self, action: &str, account: &Account) -> Answer<()> {
        Ok(self
            .directory
            .note(
                &Actor::shell(),
                &account.organisation,
                action,
                account.describe(),
            )
            .await?)
    }

    pub(crate) async fn administer(&self, task: &Value) -> Answer<Vec<Reply>> {
        let rows = match Task::deserialize(task)? {
            Task::List(list) => self.directory.list(list).await?,
            Task::Change(asked) => {
                // The audit log's times are read in the monitor's zone.
                let mut shell = Actor::shell();
                shell.voice.zone = self.setup().voice.zone;
                vec![json!(self.directory.change(asked, shell).await?)]
            }
        };
        Ok(rows.into_iter().map(Reply::Row).collect())
    }
}
