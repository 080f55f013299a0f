//! Which accounts an admin may create, change and remove. An admin with an organisation manages
//! only the accounts of that organisation.

use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};

use super::account::{Account, AccountRole};
use super::actor::Actor;
use crate::edit_checks::is_only_dots;

/// Whether the actor may see and change this account.
pub(super) fn manages(admin: &Actor, account: &Account) -> bool {
    admin.is_network_admin() || (admin.is_admin() && admin.organisation == account.organisation)
}

/// Finds an account by its name in any letter case, and prefers an exact match. SQLite cannot do
/// this search, because it ignores the case of ASCII letters only.
pub(super) fn find_by_name<'a>(accounts: &'a [Account], name: &str) -> Option<&'a Account> {
    let exact = accounts.iter().find(|account| account.name == name);
    exact.or_else(|| {
        accounts
            .iter()
            .find(|account| account.name.to_lowercase() == name.to_lowercase())
    })
}

/// Refuses to create, or change to, an account that the admin would not manage.
pub(super) fn check_manages(admin: &Actor, account: &Account) -> ApiResult<()> {
    if manages(admin, account) {
        return Ok(());
    }
    let why = admin.locale.count(
        "your accounts can only be of your own organisation, {n}",
        &admin.organisation,
    );
    Err(ApiError::new(StatusCode::FORBIDDEN, why).in_field("organisation"))
}

/// Checks a new account: the admin must manage it, and its name must be valid and free.
pub(super) fn check_new(admin: &Actor, new: &Account, existing: &[Account]) -> ApiResult<()> {
    let locale = admin.locale;
    check_manages(admin, new)?;
    let is_allowed = |character: char| character.is_alphanumeric() || "._-@".contains(character);
    let is_valid = (1..=60).contains(&new.name.chars().count()) && new.name.chars().all(is_allowed);
    let refusal = if !is_valid {
        ApiError::bad_request(locale.say("a name has 1 to 60 letters, digits and . _ - @"))
    } else if is_only_dots(&new.name) {
        ApiError::bad_request(locale.say("a name needs more than dots"))
    } else if find_by_name(existing, &new.name).is_some() {
        ApiError::new(
            StatusCode::CONFLICT,
            locale.say("that name is taken; choose another"),
        )
    } else {
        return Ok(());
    };
    Err(refusal.in_field("name"))
}

/// Refuses a change that would remove the last admin of the whole network, or the last admin of any
/// kind. `after` is the user after the change, or `None` if the user is removed.
pub(super) fn check_an_admin_remains(
    admin: &Actor,
    users: &[Account],
    user: &Account,
    after: Option<&Account>,
) -> ApiResult<()> {
    let remaining = || {
        users
            .iter()
            .filter(|other| other.name != user.name)
            .chain(after)
    };
    let loses_last =
        |is_of_kind: fn(&Account) -> bool| is_of_kind(user) && !remaining().any(is_of_kind);
    if loses_last(Account::is_network_admin)
        || loses_last(|account| account.role == AccountRole::Admin)
    {
        let why = admin.locale.count(
            "{n} is the last admin of the whole network; make another first",
            &user.name,
        );
        return Err(ApiError::bad_request(why));
    }
    Ok(())
}
