//! Rules, expectations, contacts, escalation and channels.

use axum::{Json, extract::Path, http::StatusCode};
use serde::{Deserialize, Serialize};
use towpath_node::api::{Answer, Query, Refusal};
use towpath_pager::Route;
use utoipa::{IntoParams, ToSchema};

use crate::{
    Flaw,
    accounts::Role,
    alerts::audit::{AuditDetail, ENGLISH},
    console::{
        access::{OperatorCaller, ViewerCaller},
        request::{JsonBody, JsonReply},
        setting_fields,
    },
    settings::{Edit, Entry, Kind, Target, Values},
};

#[derive(Serialize, ToSchema)]
pub(crate) struct SettingsListing {
    pub(crate) entries: Vec<Entry>,
    /// For minor, major and critical: the channels that hear of every alert.
    pub(crate) notify: Vec<Vec<String>>,
    #[serde(rename = "gaps")]
    pub(crate) flaws: Vec<Flaw>,
}

/// All that is set, wherever it was set, without secrets. An organisation gets its own settings, the network's rules and
/// expectations for its nodes, and the names of the channels.
#[utoipa::path(get, path = "/settings", operation_id = "settings", responses((status = OK, body = SettingsListing)))]
pub(crate) async fn list(caller: ViewerCaller) -> Json<SettingsListing> {
    let board = caller.board().await;
    let settings = caller.settings();
    Json(SettingsListing {
        entries: settings.entries(&board.known_names(None)),
        notify: settings.notify(),
        flaws: board.flaws(caller.voice),
    })
}

/// A channel holds secrets, and says where the monitor connects to.
pub(crate) fn editor_role(kind: Kind) -> Role {
    if kind == Kind::Channel {
        Role::Admin
    } else {
        Role::Operator
    }
}

fn not_found(why: String) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, why)
}

fn editable_kind(caller: &OperatorCaller, kind: &str) -> Answer<Kind> {
    let kind = Kind::ALL.into_iter().find(|known| known.name() == kind);
    let kind = kind
        .ok_or_else(|| not_found(caller.voice.say("There is no such kind of setting.").into()))?;
    let refusal = || {
        Refusal::new(
            StatusCode::FORBIDDEN,
            caller.voice.say("Only an admin can change channels."),
        )
    };
    (caller.account.role >= editor_role(kind))
        .then_some(kind)
        .ok_or_else(refusal)
}

/// An entry in its form's words: all of it, or what it is known by and what an edit of `old` has changed. Secrets and
/// people's addresses are not quoted.
fn audit_detail(entry: &Entry, old: Option<&Entry>, changed_keys: &[String]) -> String {
    let section = [
        "Thresholds",
        "Expected data",
        "Contacts",
        "Escalation",
        "Channels",
    ][entry.kind as usize];
    let mut detail = AuditDetail::default()
        .with("Settings", Some(section))
        .with("Organisation", entry.organisation.as_ref());
    let mut fields = setting_fields::fields(entry.kind, ENGLISH, false);
    fields.dedup_by_key(|field| field.key);
    for field in fields {
        let key = field.key;
        let is_private = ["secret", "url", "phone", "wecom", "openid"].contains(&key)
            || (entry.kind, key) == (Kind::Channel, "to");
        let is_identity = ["metric", "node", "subject", "name", "after"].contains(&key);
        let shown = |entry: &Entry| {
            Some(field.display_value(entry.written(key).unwrap_or_default()))
                .filter(|text| !text.is_empty())
        };
        let value = match old.filter(|_| changed_keys.iter().any(|changed| changed == key)) {
            Some(_) if is_private => Some("***".to_owned()),
            Some(old) => Some(
                [old, entry]
                    .map(|entry| shown(entry).unwrap_or("–".into()))
                    .join(" → "),
            ),
            None if is_private || (old.is_some() && !is_identity) => None,
            None => entry.written(key).and(shown(entry)),
        };
        detail = detail.with(field.label, value);
    }
    detail.text()
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct SettingRequest {
    /// The id of the one that is edited. Secrets that are left out stay as they were.
    replaces: Option<String>,
    /// Its `organisation`, if the caller has none.
    organisation: Option<String>,
    /// Its `revision` as it was read. The edit is refused if somebody has changed it since.
    revision: Option<i64>,
    /// The console asks before it saves what has `warnings`. This is the answer.
    #[serde(default)]
    confirm: bool,
    /// The keys of the config file's section.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    values: Values,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct SavedSettingReply {
    id: String,
    /// Names in it that are not known, and values that can hardly be meant.
    warnings: Vec<String>,
}

/// Adds or edits a rule, expect, contact or escalation, for operators, or a channel, for admins. What an
/// organisation's account sets holds only for that organisation's nodes. The settings that name a channel or a
/// contact follow its new name.
#[utoipa::path(post, path = "/settings/{kind}", request_body = SettingRequest, responses((status = OK, body = SavedSettingReply)))]
pub(crate) async fn set(
    caller: OperatorCaller,
    Path(kind): Path<String>,
    JsonBody(setting): JsonBody<SettingRequest>,
) -> JsonReply<SavedSettingReply> {
    let SettingRequest {
        replaces,
        organisation,
        revision,
        confirm,
        values,
    } = setting;
    let target = Target {
        kind: editable_kind(&caller, &kind)?,
        id: replaces,
        organisation,
        revision,
    };
    let edit = Edit {
        target,
        values,
        asks_first: caller.session.is_some() && !confirm,
    };
    let saved = caller
        .monitor
        .set(&caller.scope, edit, caller.voice)
        .await?;
    let action = if saved.old.is_some() {
        "setting changed"
    } else {
        "setting added"
    };
    caller
        .record_audit(
            action,
            audit_detail(&saved.entry, saved.old.as_ref(), &saved.changed_keys),
        )
        .await?;
    Ok(Json(SavedSettingReply {
        id: saved.entry.id,
        warnings: saved.warnings,
    }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct SettingSelector {
    /// The entry's `organisation`, if the caller has none.
    organisation: Option<String>,
    /// Its `revision` as it was read. It is not removed if somebody has changed it since.
    revision: Option<i64>,
}

/// Removes what was set here, unless another setting names it. A built-in rule that it had replaced holds again.
/// For operators, and a channel for admins.
#[utoipa::path(delete, path = "/settings/{kind}/{id}", params(SettingSelector), responses((status = NO_CONTENT)))]
pub(crate) async fn unset(
    caller: OperatorCaller,
    Path((kind, id)): Path<(String, String)>,
    Query(SettingSelector {
        organisation,
        revision,
    }): Query<SettingSelector>,
) -> Answer<StatusCode> {
    let target = Target {
        kind: editable_kind(&caller, &kind)?,
        id: Some(id),
        organisation,
        revision,
    };
    let removed = caller
        .monitor
        .unset(&caller.scope, target, caller.voice)
        .await?;
    caller
        .record_audit("setting removed", audit_detail(&removed, None, &[]))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChannelTestRequest {
    /// Without them, the channel's own recipients, or else the first contact that it reaches.
    #[serde(default)]
    to: Vec<String>,
}

/// Sends a test page by a channel. It fails if any recipient was refused. For operators who have no organisation.
#[utoipa::path(post, path = "/channels/{name}/test", request_body = ChannelTestRequest, responses((status = NO_CONTENT)))]
pub(crate) async fn test_channel(
    caller: OperatorCaller,
    Path(name): Path<String>,
    JsonBody(test): JsonBody<ChannelTestRequest>,
) -> Answer<StatusCode> {
    let voice = caller.voice;
    let Some(mut routes) = caller.settings().routes_by_channel(&name) else {
        return Err(not_found(voice.count(
            "There is no channel {n} that you could test.",
            format!("{name:.60}"),
        )));
    };
    if !test.to.is_empty() {
        let name = towpath_node::api::parsed(&name)?;
        let named = towpath_pager::test_routes(
            &name,
            caller.monitor.pager.channel(&name).as_ref(),
            &test.to,
        );
        routes = named.map_err(|why| Refusal::mistaken(why).of_field("to"))?;
    }
    if routes.is_empty() {
        return Err(Refusal::mistaken(voice.say(
            "This channel reaches nobody yet. Give it a recipient, or a contact.",
        )));
    }
    send_tests(&caller, routes).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ContactOwner {
    /// The contact's `organisation`, if the caller has none.
    organisation: Option<String>,
}

/// Sends a contact a test page by each of its channels. For operators.
#[utoipa::path(post, path = "/contacts/{name}/test", params(ContactOwner), responses((status = NO_CONTENT)))]
pub(crate) async fn test_contact(
    caller: OperatorCaller,
    Path(name): Path<String>,
    Query(owner): Query<ContactOwner>,
) -> Answer<StatusCode> {
    let voice = caller.voice;
    match caller
        .settings()
        .routes_to_contact(owner.organisation.as_deref(), &name)
    {
        None => Err(not_found(
            voice.count("There is no contact {n}.", format!("{name:.60}")),
        )),
        Some(routes) if routes.is_empty() => Err(Refusal::mistaken(
            voice.say("No channel reaches this contact."),
        )),
        Some(routes) => send_tests(&caller, routes).await,
    }
}

/// Where a test page goes, such as `sms → +8613800000000`.
pub(crate) fn destination(route: &Route) -> String {
    route.to.as_ref().map_or(route.channel.to_string(), |to| {
        format!("{} → {to}", route.channel)
    })
}

async fn send_tests(caller: &OperatorCaller, routes: Vec<Route>) -> Answer<StatusCode> {
    let voice = caller.voice;
    let mut lines = Vec::new();
    let mut has_failed = false;
    for routes in routes.chunk_by(|one, other| one.channel == other.channel) {
        let results = caller
            .monitor
            .pager
            .test(&routes[0].channel, routes.to_vec())
            .await?;
        for (route, tested) in routes.iter().zip(results) {
            has_failed |= tested.error.is_some();
            lines.push(match tested.error {
                None => voice.count("The provider took the test page: {n}.", destination(route)),
                Some(why) => voice.fill(
                    "The test page by {route} failed: {why}.",
                    &[("route", &destination(route)), ("why", &voice.cause(&why))],
                ),
            });
        }
    }
    let mut reached = Vec::from_iter(routes.iter().map(|route| match &route.contact {
        Some(contact) => format!("{} → {contact}", route.channel),
        None => route.channel.to_string(),
    }));
    reached.dedup();
    caller
        .record_audit(
            if has_failed {
                "test page failed"
            } else {
                "test page sent"
            },
            reached.join(", "),
        )
        .await?;
    if has_failed {
        Err(Refusal::new(StatusCode::BAD_GATEWAY, lines.join(" ")))
    } else {
        Ok(StatusCode::NO_CONTENT)
    }
}
