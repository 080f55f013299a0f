//! Users and tokens.

use axum::{Json, extract::Path, http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Serialize};
use towpath_node::api::{Answer, Refusal};
use utoipa::ToSchema;

use super::Reply;
use crate::{
    accounts::{Account, Role, describe},
    console::{
        access::{self, Admin, Viewer},
        ask::Body,
    },
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewAccount {
    name: String,
    role: Role,
    organisation: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Secret {
    /// It is told this once.
    secret: String,
}

/// For admins.
#[utoipa::path(get, path = "/users", responses((status = OK, body = Vec<Account>)))]
pub(crate) async fn users(caller: Admin) -> Reply<Vec<Account>> {
    Ok(Json(caller.monitor.accounts.users().await?))
}

/// Makes a user, or gives one a new password. For admins.
#[utoipa::path(post, path = "/users", request_body = NewAccount, responses((status = OK, body = Secret)))]
pub(crate) async fn add_user(caller: Admin, Body(new): Body<NewAccount>) -> Reply<Secret> {
    let secret = caller.monitor.accounts.new_password(&new.name, Some(new.role)).await?;
    caller.monitor.accounts.set_organisation(&new.name, new.organisation.as_deref()).await?;
    caller.note("password made", describe(&new.name, new.role.name(), new.organisation.as_deref())).await?;
    Ok(Json(Secret { secret }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRole {
    role: Role,
    organisation: Option<String>,
}

/// Gives a user another role or organisation. For admins.
#[utoipa::path(put, path = "/users/{name}", request_body = NewRole, responses((status = NO_CONTENT)))]
pub(crate) async fn set_role(
    caller: Admin,
    Path(name): Path<String>,
    Body(new): Body<NewRole>,
) -> Answer<StatusCode> {
    caller.monitor.accounts.set_role(&name, Some(new.role)).await?;
    caller.monitor.accounts.set_organisation(&name, new.organisation.as_deref()).await?;
    caller.note("user changed", describe(&name, new.role.name(), new.organisation.as_deref())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// For admins.
#[utoipa::path(delete, path = "/users/{name}", responses((status = NO_CONTENT)))]
pub(crate) async fn remove_user(caller: Admin, Path(name): Path<String>) -> Answer<StatusCode> {
    caller.monitor.accounts.set_role(&name, None).await?;
    caller.note("user removed", name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// For admins.
#[utoipa::path(get, path = "/tokens", responses((status = OK, body = Vec<Account>)))]
pub(crate) async fn tokens(caller: Admin) -> Reply<Vec<Account>> {
    Ok(Json(caller.monitor.accounts.tokens().await?))
}

/// Makes a token. One with the same name stops working. For admins.
#[utoipa::path(post, path = "/tokens", request_body = NewAccount, responses((status = OK, body = Secret)))]
pub(crate) async fn add_token(caller: Admin, Body(new): Body<NewAccount>) -> Reply<Secret> {
    let secret = caller.monitor.accounts.new_token(&new.name, new.role, new.organisation.as_deref()).await?;
    caller.note("token made", describe(&new.name, new.role.name(), new.organisation.as_deref())).await?;
    Ok(Json(Secret { secret }))
}

/// For admins.
#[utoipa::path(delete, path = "/tokens/{name}", responses((status = NO_CONTENT)))]
pub(crate) async fn remove_token(caller: Admin, Path(name): Path<String>) -> Answer<StatusCode> {
    caller.monitor.accounts.remove_token(&name).await?;
    caller.note("token removed", name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewPassword {
    old: String,
    new: String,
}

/// Changes the password of the user who is logged in, and ends their other sessions.
#[utoipa::path(post, path = "/password", request_body = NewPassword, responses((status = NO_CONTENT)))]
pub(crate) async fn change_password(caller: Viewer, Body(body): Body<NewPassword>) -> Answer<StatusCode> {
    let (accounts, session) = (
        &caller.monitor.accounts,
        caller.session.ok_or_else(|| Refusal::mistaken("a token has no password"))?,
    );
    let checked = accounts.check_password(&caller.account.name, &body.old, caller.address).await;
    let user =
        checked.map_err(|refusal| Refusal::new(refusal.status.max(StatusCode::FORBIDDEN), refusal.why))?;
    accounts.set_password(&user, &body.new, Some(&session)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Logs out.
#[utoipa::path(delete, path = "/session", responses((status = NO_CONTENT)))]
pub(crate) async fn log_out(Viewer { monitor, session, .. }: Viewer) -> Answer<impl IntoResponse> {
    monitor.accounts.end_session(&session.unwrap_or_default()).await?;
    Ok((StatusCode::NO_CONTENT, access::set_cookie(&monitor, None)))
}
