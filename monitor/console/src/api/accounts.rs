//! The API for users, tokens, passwords and sessions. An admin with an organisation sees and
//! changes only that organisation's accounts.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use towpath_http::api::{ApiError, ApiResult};
use towpath_registry::{Account, AccountRole, FieldParser, PASSWORD_LENGTHS};
use utoipa::ToSchema;

use crate::access::{self, AdminCaller, ViewerCaller};
use crate::request::{JsonBody, JsonReply};

/// A user or a token to create.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewAccount {
    name: String,
    role: AccountRole,
    /// The account's organisation. The default is the caller's.
    organisation: Option<String>,
    /// Accepts an organisation that no node has. Only the console's pages are asked to confirm
    /// that.
    #[serde(default)]
    confirm: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct IssuedSecret {
    /// The password or the token. It is shown only this once.
    secret: String,
}

/// Parses an account's organisation. One that no node has is probably a typing mistake, so a
/// network admin in a browser must confirm it.
fn parse_organisation(caller: &AdminCaller, text: &str, is_confirmed: bool) -> ApiResult<String> {
    let known = caller.registry().organisations(&caller.actor());
    let name = FieldParser(caller.locale).organisation(text, known.iter().map(String::as_str))?;
    let needs_confirmation = caller.is_network_admin() && caller.session.is_some() && !is_confirmed;
    if needs_confirmation && !name.is_empty() && !known.contains(&name) {
        let why = caller.locale.count(
            "No node is of the organisation “{n}”, so this account would see none.",
            name,
        );
        return Err(ApiError::new(StatusCode::PRECONDITION_REQUIRED, why).in_field("organisation"));
    }
    Ok(name)
}

fn parse_account(caller: &AdminCaller, new: NewAccount) -> ApiResult<Account> {
    let organisation = match new.organisation {
        Some(text) => parse_organisation(caller, &text, new.confirm)?,
        None => caller.account.organisation.clone(),
    };
    Ok(Account {
        name: new.name.trim().to_owned(),
        role: new.role,
        organisation,
    })
}

/// Adds a line to the audit log of the account's organisation, which need not be the caller's.
async fn audit_account_change(
    caller: &AdminCaller,
    action: &str,
    account: &Account,
) -> ApiResult<()> {
    let registry = &caller.services.registry;
    let detail = account.describe();
    registry
        .append_audit_line(&caller.actor(), &account.organisation, action, detail)
        .await?;
    Ok(())
}

/// Lists the users. For admins.
#[utoipa::path(get, path = "/users", responses((status = OK, body = Vec<Account>)))]
pub(crate) async fn users(caller: AdminCaller) -> JsonReply<Vec<Account>> {
    Ok(Json(caller.services.accounts.users(&caller.actor()).await?))
}

/// Creates a user, and returns the password. For admins.
#[utoipa::path(post, path = "/users", request_body = NewAccount, responses(
    (status = OK, body = IssuedSecret),
    (status = CONFLICT, description = "The name is taken, in some letter case."),
))]
pub(crate) async fn add_user(
    caller: AdminCaller,
    JsonBody(new): JsonBody<NewAccount>,
) -> JsonReply<IssuedSecret> {
    let user = parse_account(&caller, new)?;
    let secret = caller
        .services
        .accounts
        .add_user(&caller.actor(), &user)
        .await?;
    audit_account_change(&caller, "user added", &user).await?;
    Ok(Json(IssuedSecret { secret }))
}

/// Gives a user a new password, and ends their sessions other than the caller's. For admins.
#[utoipa::path(post, path = "/users/{name}/password", responses((status = OK, body = IssuedSecret)))]
pub(crate) async fn reset_password(
    caller: AdminCaller,
    Path(name): Path<String>,
) -> JsonReply<IssuedSecret> {
    let accounts = &caller.services.accounts;
    let (user, secret) = accounts
        .reset_password(&caller.actor(), name.trim(), caller.session.as_deref())
        .await?;
    audit_account_change(&caller, "password reset", &user).await?;
    Ok(Json(IssuedSecret { secret }))
}

/// A change to a user.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRole {
    role: AccountRole,
    /// The user's new organisation. If it is left out, the organisation stays as it is.
    organisation: Option<String>,
    /// The version of the user that the console showed. The change is refused if the user has
    /// changed since.
    seen: Option<String>,
    /// Accepts an organisation that no node has. Only the console's pages are asked to confirm
    /// that.
    #[serde(default)]
    confirm: bool,
}

/// Gives a user another role or organisation. For admins.
#[utoipa::path(put, path = "/users/{name}", request_body = NewRole, responses((status = NO_CONTENT)))]
pub(crate) async fn set_role(
    caller: AdminCaller,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<NewRole>,
) -> ApiResult<StatusCode> {
    let accounts = &caller.services.accounts;
    let mut user = accounts.user(&caller.actor(), name.trim()).await?;
    let seen = new.seen.unwrap_or(user.version());
    user.role = new.role;
    if let Some(text) = new.organisation.filter(|text| *text != user.organisation) {
        user.organisation = parse_organisation(&caller, &text, new.confirm)?;
    }
    accounts
        .change_user(&caller.actor(), &user, Some(&seen))
        .await?;
    audit_account_change(&caller, "user changed", &user).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes a user. For admins.
#[utoipa::path(delete, path = "/users/{name}", responses((status = NO_CONTENT)))]
pub(crate) async fn remove_user(
    caller: AdminCaller,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    let user = caller
        .services
        .accounts
        .remove_user(&caller.actor(), name.trim())
        .await?;
    audit_account_change(&caller, "user removed", &user).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the tokens, without their secrets. For admins.
#[utoipa::path(get, path = "/tokens", responses((status = OK, body = Vec<Account>)))]
pub(crate) async fn tokens(caller: AdminCaller) -> JsonReply<Vec<Account>> {
    Ok(Json(
        caller.services.accounts.tokens(&caller.actor()).await?,
    ))
}

/// Creates a token, and returns its secret. For admins.
#[utoipa::path(post, path = "/tokens", request_body = NewAccount, responses(
    (status = OK, body = IssuedSecret),
    (status = CONFLICT, description = "The name is taken, in some letter case."),
))]
pub(crate) async fn add_token(
    caller: AdminCaller,
    JsonBody(new): JsonBody<NewAccount>,
) -> JsonReply<IssuedSecret> {
    let token = parse_account(&caller, new)?;
    let secret = caller
        .services
        .accounts
        .add_token(&caller.actor(), &token)
        .await?;
    audit_account_change(&caller, "token made", &token).await?;
    Ok(Json(IssuedSecret { secret }))
}

/// Removes a token. For admins.
#[utoipa::path(delete, path = "/tokens/{name}", responses((status = NO_CONTENT)))]
pub(crate) async fn remove_token(
    caller: AdminCaller,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    let token = caller
        .services
        .accounts
        .remove_token(&caller.actor(), name.trim())
        .await?;
    audit_account_change(&caller, "token removed", &token).await?;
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
pub(crate) async fn change_password(
    caller: ViewerCaller,
    JsonBody(body): JsonBody<NewPassword>,
) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    let accounts = &caller.services.accounts;
    let Some(session) = &caller.session else {
        return Err(ApiError::bad_request(locale.say("a token has no password")));
    };
    if !PASSWORD_LENGTHS.contains(&body.new.chars().count()) {
        return Err(
            ApiError::bad_request(locale.say("a password has 10 to 200 characters"))
                .in_field("new"),
        );
    }
    let checked = accounts
        .check_password(&caller.account.name, &body.old, caller.address, locale)
        .await;
    // The status 401 would tell the console that the session has ended.
    let user = checked.map_err(|refusal| match refusal.status {
        StatusCode::UNAUTHORIZED => ApiError::new(
            StatusCode::FORBIDDEN,
            locale.say("that is not your password"),
        )
        .in_field("old"),
        _ => refusal,
    })?;
    accounts
        .set_password(&user, &body.new, Some(session))
        .await?;
    caller.record_audit("own password changed", user).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ends the caller's session.
#[utoipa::path(delete, path = "/session", responses((status = NO_CONTENT)))]
pub(crate) async fn log_out(caller: ViewerCaller) -> ApiResult<impl IntoResponse> {
    let session = caller.session.unwrap_or_default();
    caller.services.accounts.end_session(&session).await?;
    let delete_cookie = access::set_cookie(&caller.services, None);
    Ok((StatusCode::NO_CONTENT, delete_cookie))
}
