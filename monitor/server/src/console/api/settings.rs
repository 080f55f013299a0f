//! Rules, expectations, contacts, escalation and channels.

use axum::{Json, extract::Path, http::StatusCode};
use serde::{Deserialize, Serialize};
use towpath_node::api::{Answer, Refusal, parsed};
use towpath_pager::Route;
use towpath_wire::command::Tested;
use utoipa::ToSchema;

use super::Reply;
use crate::{
    Gap,
    accounts::Role,
    alerts,
    console::{
        access::{Operator, Viewer},
        ask::Body,
    },
    settings::{Entry, Kind, Values},
};

#[derive(Serialize, ToSchema)]
pub(crate) struct Settings {
    pub(crate) entries: Vec<Entry>,
    /// For minor, major and critical: the channels that hear of every alert.
    pub(crate) notify: Vec<Vec<String>>,
    pub(crate) gaps: Vec<Gap>,
}

/// All that is set, wherever it was set, without secrets.
#[utoipa::path(get, path = "/settings", operation_id = "settings", responses((status = OK, body = Settings)))]
pub(crate) async fn list(caller: Viewer) -> Json<Settings> {
    let setup = caller.monitor.setup();
    let gaps = alerts::gaps(&setup, &caller.monitor.board.lock().await.nodes, caller.voice);
    Json(Settings {
        entries: setup.entries.iter().map(Entry::without_secrets).collect(),
        notify: setup
            .settings
            .notify
            .iter()
            .map(|names| names.iter().map(ToString::to_string).collect())
            .collect(),
        gaps,
    })
}

/// A channel holds secrets, and says where the monitor connects to.
pub(crate) fn editor(kind: Kind) -> Role {
    if kind == Kind::Channel { Role::Admin } else { Role::Operator }
}

fn allowed(caller: &Operator, kind: &str) -> Answer<Kind> {
    let kind = Kind::ALL
        .into_iter()
        .find(|known| known.name() == kind)
        .ok_or_else(|| Refusal::unknown("such kind of setting"))?;
    let refusal =
        || Refusal::new(StatusCode::FORBIDDEN, format!("that needs the role {}", editor(kind).name()));
    (caller.account.role >= editor(kind)).then_some(kind).ok_or_else(refusal)
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Setting {
    /// The id of the one that is edited. Secrets that are left out stay as they were.
    replaces: Option<String>,
    /// The keys of the config file's section.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    values: Values,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Made {
    id: String,
}

/// Adds or edits a rule, expect, contact or escalation, for operators, or a channel, for admins.
#[utoipa::path(post, path = "/settings/{kind}", request_body = Setting, responses((status = OK, body = Made)))]
pub(crate) async fn set(
    caller: Operator,
    Path(kind): Path<String>,
    Body(setting): Body<Setting>,
) -> Reply<Made> {
    let (known, replaces) = (allowed(&caller, &kind)?, setting.replaces.as_deref());
    let id = caller.monitor.set(known, setting.values, replaces, &caller.account.name).await?;
    caller.note("setting changed", format!("{kind} {id}")).await?;
    Ok(Json(Made { id }))
}

/// Removes what was set here. A built-in rule that it had replaced holds again. For operators, and a
/// channel for admins.
#[utoipa::path(delete, path = "/settings/{kind}/{id}", responses((status = NO_CONTENT)))]
pub(crate) async fn unset(caller: Operator, Path((kind, id)): Path<(String, String)>) -> Answer<StatusCode> {
    caller.monitor.unset(allowed(&caller, &kind)?, &id, &caller.account.name).await?;
    caller.note("setting removed", format!("{kind} {id}")).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Test {
    /// Without them, the channel's own recipients, or else the first contact that it reaches.
    #[serde(default)]
    to: Vec<String>,
}

/// Sends a test page by a channel. It fails if any recipient was refused. For operators.
#[utoipa::path(post, path = "/channels/{name}/test", request_body = Test, responses((status = NO_CONTENT)))]
pub(crate) async fn test_channel(
    Operator { monitor, .. }: Operator,
    Path(name): Path<String>,
    Body(test): Body<Test>,
) -> Answer<StatusCode> {
    let (setup, name) = (monitor.setup(), parsed(&name)?);
    let channel = monitor.pager.channel(&name);
    let contact =
        || setup.all.contacts.iter().find_map(|contact| Route::to_contact(channel.as_ref()?, contact));
    let routes = towpath_pager::test_routes(&name, channel.as_ref(), &test.to);
    let routes =
        routes.or_else(|why| contact().filter(|_| test.to.is_empty()).map(|route| vec![route]).ok_or(why));
    verdict(monitor.pager.test(&name, routes.map_err(Refusal::mistaken)?).await?)
}

/// Sends a contact a test page by each of its channels. For operators.
#[utoipa::path(post, path = "/contacts/{name}/test", responses((status = NO_CONTENT)))]
pub(crate) async fn test_contact(
    Operator { monitor, .. }: Operator,
    Path(name): Path<String>,
) -> Answer<StatusCode> {
    let (setup, mut results) = (monitor.setup(), Vec::new());
    let contact = setup.contact(&name).ok_or_else(|| Refusal::unknown(format!("contact {name:?}")))?;
    for channel in
        setup.all.channels.iter().filter(|channel| contact.channels.concat().contains(&channel.name))
    {
        results.extend(
            monitor.pager.test(&channel.name, Vec::from_iter(Route::to_contact(channel, contact))).await?,
        );
    }
    if results.is_empty() {
        Err(Refusal::mistaken("no channel reaches this contact"))
    } else {
        verdict(results)
    }
}

fn verdict(results: Vec<Tested>) -> Answer<StatusCode> {
    let failures = results
        .into_iter()
        .filter_map(|Tested { to, error }| Some(Vec::from_iter(to.into_iter().chain([error?])).join(": ")));
    match Vec::from_iter(failures).join("; ") {
        none if none.is_empty() => Ok(StatusCode::NO_CONTENT),
        why => Err(Refusal::new(StatusCode::BAD_GATEWAY, why)),
    }
}
