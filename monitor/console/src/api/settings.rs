//! The API for the settings of alerts: rules, expectations, contacts, escalation and channels.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use towpath_alerts::SettingsProblem;
use towpath_alerts::audit_detail::{AuditDetail, ENGLISH};
use towpath_alerts::settings::{
    SettingEdit, SettingEntry, SettingKind, SettingTarget, SettingValues,
};
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_registry::AccountRole;
use utoipa::{IntoParams, ToSchema};

use crate::access::{OperatorCaller, ViewerCaller};
use crate::request::{JsonBody, JsonReply};
use crate::setting_fields;

/// The settings that the caller may see.
#[derive(Serialize, ToSchema)]
pub(crate) struct SettingsListing {
    pub(crate) entries: Vec<SettingEntry>,
    /// For minor, major and critical, in that order: the channels that get every alert of that
    /// level.
    pub(crate) notify: Vec<Vec<String>>,
    /// What is missing or wrong in the settings.
    #[serde(rename = "gaps")]
    pub(crate) flaws: Vec<SettingsProblem>,
}

/// Lists all that is set, wherever it was set, without secrets. An organisation gets its own
/// settings, the network's rules and expectations for its nodes, and the names of the channels.
#[utoipa::path(get, path = "/settings", operation_id = "settings", responses((status = OK, body = SettingsListing)))]
pub(crate) async fn list(caller: ViewerCaller) -> Json<SettingsListing> {
    let alerts_view = caller.alerts_view().await;
    let settings = caller.settings();
    Json(SettingsListing {
        entries: settings.entries(&alerts_view.known_names(None)),
        notify: settings.notify(),
        flaws: alerts_view.settings_problems(caller.locale),
    })
}

/// Returns the least role that may change this kind of setting. A channel takes an admin, because
/// it holds secrets and says where the monitor connects to.
pub(crate) fn editor_role(kind: SettingKind) -> AccountRole {
    if kind == SettingKind::Channel {
        AccountRole::Admin
    } else {
        AccountRole::Operator
    }
}

/// Parses the kind of setting in a path, and checks that the caller may change it.
fn editable_kind(caller: &OperatorCaller, kind: &str) -> ApiResult<SettingKind> {
    let kind = SettingKind::ALL
        .into_iter()
        .find(|known| known.name() == kind);
    let Some(kind) = kind else {
        let why = caller.locale.say("There is no such kind of setting.");
        return Err(ApiError::new(StatusCode::NOT_FOUND, why));
    };
    if caller.account.role < editor_role(kind) {
        let why = caller.locale.say("Only an admin can change channels.");
        return Err(ApiError::new(StatusCode::FORBIDDEN, why));
    }
    Ok(kind)
}

/// Describes an entry for the audit log, with the labels of its form. Without `old`, it gives all
/// fields. For an edit, it gives those that identify the entry and those that changed. Secrets and
/// people's addresses are never quoted.
fn audit_detail(
    entry: &SettingEntry,
    old: Option<&SettingEntry>,
    changed_keys: &[String],
) -> String {
    let section = match entry.kind {
        SettingKind::Rule => "Thresholds",
        SettingKind::Expect => "Expected data",
        SettingKind::Contact => "Contacts",
        SettingKind::Escalation => "Escalation",
        SettingKind::Channel => "Channels",
    };
    let mut detail = AuditDetail::default()
        .with("Settings", Some(section))
        .with("Organisation", entry.organisation.as_ref());
    let mut fields = setting_fields::fields(entry.kind, ENGLISH, false);
    fields.dedup_by_key(|field| field.key);
    for field in fields {
        let key = field.key;
        let is_private = ["secret", "url", "phone", "wecom", "openid"].contains(&key)
            || (entry.kind, key) == (SettingKind::Channel, "to");
        let is_identity = ["metric", "node", "subject", "name", "after"].contains(&key);
        let shown = |entry: &SettingEntry| {
            Some(field.display_value(entry.form_text(key).unwrap_or_default()))
                .filter(|text| !text.is_empty())
        };
        let has_changed = changed_keys.iter().any(|changed| changed == key);
        let value = match old.filter(|_| has_changed) {
            Some(_) if is_private => Some("***".to_owned()),
            Some(old) => Some(
                [old, entry]
                    .map(|entry| shown(entry).unwrap_or("–".into()))
                    .join(" → "),
            ),
            None if is_private || (old.is_some() && !is_identity) => None,
            None => entry.form_text(key).and(shown(entry)),
        };
        detail = detail.with(field.label, value);
    }
    detail.text()
}

/// A setting to add or to edit.
#[derive(Deserialize, ToSchema)]
pub(crate) struct SettingRequest {
    /// The id of the entry to edit. Secrets that are left out stay as they were.
    replaces: Option<String>,
    /// The entry's `organisation`, if the caller has none.
    organisation: Option<String>,
    /// The entry's `revision` as the caller read it. The edit is refused if somebody has changed
    /// the entry since.
    revision: Option<i64>,
    /// Saves the setting in spite of `warnings`. Only the console's pages are asked to confirm
    /// that.
    #[serde(default)]
    confirm: bool,
    /// The keys of the setting's section in the config file, with their values.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    values: SettingValues,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct SavedSettingReply {
    id: String,
    /// The names in the setting that are not known, and values that can hardly be meant.
    warnings: Vec<String>,
}

/// Adds or edits a rule, expect, contact or escalation, for operators, or a channel, for admins.
/// What an organisation's account sets holds only for that organisation's nodes. The settings that
/// name a channel or a contact follow its new name.
#[utoipa::path(post, path = "/settings/{kind}", request_body = SettingRequest, responses((status = OK, body = SavedSettingReply)))]
pub(crate) async fn set(
    caller: OperatorCaller,
    Path(kind): Path<String>,
    JsonBody(setting): JsonBody<SettingRequest>,
) -> JsonReply<SavedSettingReply> {
    let target = SettingTarget {
        kind: editable_kind(&caller, &kind)?,
        id: setting.replaces,
        organisation: setting.organisation,
        revision: setting.revision,
    };
    let edit = SettingEdit {
        target,
        values: setting.values,
        confirm_warnings: caller.session.is_some() && !setting.confirm,
    };
    let saved = caller
        .services
        .settings_editor
        .save(&caller.scope, edit, caller.locale)
        .await?;
    let action = if saved.old.is_some() {
        "setting changed"
    } else {
        "setting added"
    };
    let detail = audit_detail(&saved.entry, saved.old.as_ref(), &saved.changed_keys);
    caller.record_audit(action, detail).await?;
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
    /// The entry's `revision` as the caller read it. The entry is not removed if somebody has
    /// changed it since.
    revision: Option<i64>,
}

/// Removes an entry that was set in the console, unless another setting names it. A built-in rule
/// that it had replaced holds again. For operators, and a channel for admins.
#[utoipa::path(delete, path = "/settings/{kind}/{id}", params(SettingSelector), responses((status = NO_CONTENT)))]
pub(crate) async fn unset(
    caller: OperatorCaller,
    Path((kind, id)): Path<(String, String)>,
    QueryParameters(selector): QueryParameters<SettingSelector>,
) -> ApiResult<StatusCode> {
    let target = SettingTarget {
        kind: editable_kind(&caller, &kind)?,
        id: Some(id),
        organisation: selector.organisation,
        revision: selector.revision,
    };
    let removed = caller
        .services
        .settings_editor
        .remove(&caller.scope, target, caller.locale)
        .await?;
    let detail = audit_detail(&removed, None, &[]);
    caller.record_audit("setting removed", detail).await?;
    Ok(StatusCode::NO_CONTENT)
}
