//! Runs the commands that reach the monitor on its local socket: `towpath admin` and `towpath
//! logs`. They act as an admin of the whole network.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use towpath_access::AccessScope;
use towpath_http::api::{ApiError, ApiResult};
use towpath_registry::{Account, Actor, FieldParser, RegistryCommand};
use towpath_wire::Name;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::log::LogSearch;

use crate::services::MonitorServices;

/// Runs a command and returns its replies. A command for another role has none.
pub(crate) async fn run(
    services: &MonitorServices,
    command: &Command,
) -> ApiResult<Vec<CommandReply>> {
    match command {
        Command::Logs { node, search, .. } => search_log(services, node.as_ref(), search).await,
        Command::NewPassword {
            user,
            role,
            organisation,
        } => {
            let password =
                new_password(services, user, role.as_deref(), organisation.as_deref()).await?;
            Ok(vec![CommandReply::Secret(password)])
        }
        Command::NewToken {
            name,
            role,
            organisation,
        } => {
            let secret = new_token(services, name, role, organisation.as_deref()).await?;
            Ok(vec![CommandReply::Secret(secret)])
        }
        Command::Directory { task } => run_registry_command(services, task).await,
        _ => Ok(Vec::new()),
    }
}

async fn search_log(
    services: &MonitorServices,
    node: Option<&Name>,
    search: &LogSearch,
) -> ApiResult<Vec<CommandReply>> {
    let page = services
        .orders
        .search_log(&AccessScope::Network, node, search, None)
        .await?;
    let lines = page.lines.into_iter().map(CommandReply::LogLine);
    Ok(lines
        .chain(page.node_log_error.map(CommandReply::Partial))
        .collect())
}

/// Gives a user a new password, and returns it.
///
/// A user who does not exist is created, if a role is given. For an existing user, a role or an
/// organisation that is not given stays as it is.
async fn new_password(
    services: &MonitorServices,
    name: &str,
    role: Option<&str>,
    organisation: Option<&str>,
) -> ApiResult<String> {
    let accounts = &services.accounts;
    let shell = Actor::shell();
    let role = role.map(str::parse).transpose()?;
    let organisation = organisation
        .map(|text| parse_organisation(services, text))
        .transpose()?;
    let existing = match accounts.user(&shell, name).await {
        Err(refusal) if refusal.status == StatusCode::NOT_FOUND => {
            let role = role.ok_or_else(|| {
                ApiError::not_found(format!("user {name:?}; give a role to make one"))
            })?;
            let user = Account {
                name: name.into(),
                role,
                organisation: organisation.unwrap_or_default(),
            };
            let password = accounts.add_user(&shell, &user).await?;
            audit(services, "user added", &user).await?;
            return Ok(password);
        }
        result => result?,
    };
    let changed = Account {
        name: existing.name.clone(),
        role: role.unwrap_or(existing.role),
        organisation: organisation.unwrap_or(existing.organisation.clone()),
    };
    if changed.version() != existing.version() {
        accounts.change_user(&shell, &changed, None).await?;
        audit(services, "user changed", &changed).await?;
    }
    let (user, password) = accounts.reset_password(&shell, name, None).await?;
    audit(services, "password reset", &user).await?;
    Ok(password)
}

/// Creates a token, or replaces the token of that name. Returns its secret.
async fn new_token(
    services: &MonitorServices,
    name: &str,
    role: &str,
    organisation: Option<&str>,
) -> ApiResult<String> {
    let organisation = parse_organisation(services, organisation.unwrap_or_default())?;
    let token = Account {
        name: name.into(),
        role: role.parse()?,
        organisation,
    };
    let secret = services.accounts.replace_token(&token).await?;
    audit(services, "token made", &token).await?;
    Ok(secret)
}

fn parse_organisation(services: &MonitorServices, text: &str) -> ApiResult<String> {
    let shell = Actor::shell();
    let existing = services.registry.snapshot().organisations(&shell);
    FieldParser(shell.locale).organisation(text, existing.iter().map(String::as_str))
}

/// Adds a line about an account to the audit log.
async fn audit(services: &MonitorServices, action: &str, account: &Account) -> ApiResult<()> {
    let shell = Actor::shell();
    services
        .registry
        .append_audit_line(&shell, &account.organisation, action, account.describe())
        .await?;
    Ok(())
}

async fn run_registry_command(
    services: &MonitorServices,
    task: &Value,
) -> ApiResult<Vec<CommandReply>> {
    let rows = match RegistryCommand::deserialize(task)? {
        RegistryCommand::List(list) => services.registry.list(list).await?,
        RegistryCommand::Change(request) => {
            // A change may write a time into the audit log, where people read it in the monitor's
            // zone.
            let mut shell = Actor::shell();
            shell.locale.zone = services.alerts.settings().locale.zone;
            let outcome = services.registry.change(request, shell).await?;
            vec![json!(outcome)]
        }
    };
    Ok(rows.into_iter().map(CommandReply::Row).collect())
}
