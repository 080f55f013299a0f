//! Changes the alert settings: by an edit in the console, by a reload of the config, or because a
//! node has got another owner.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::http::StatusCode;
use tokio::sync::Mutex;
use towpath_access::AccessScope;
use towpath_config::{AlertingConfig, Config};
use towpath_http::api::{ApiError, ApiResult};
use towpath_registry::{RegistryService, RegistrySnapshot};
use towpath_runtime::{Periodic, lock};
use towpath_store::{Batch, Store};
use towpath_words::Locale;

use crate::service::AlertService;
use crate::settings::{
    EffectiveSettings, SavedSetting, SettingEdit, SettingEntry, SettingOrigin, SettingTarget, edit,
    references,
};
use crate::settings_checks;

const OWNERS_SCHEDULE: Periodic = Periodic::every(Duration::from_millis(500));

/// Stores changes of the settings and puts them in force, one at a time.
///
/// This is the only part of the alerts that knows the registry. It learns from there which
/// organisation owns each node.
pub struct SettingsEditor {
    store: Store,
    alerts: Arc<AlertService>,
    registry: Arc<RegistryService>,
    /// Held for the whole of a change. It is taken before the lock of the alert state.
    edit_lock: Mutex<()>,
    /// The registry whose owners were last compared with those in the settings.
    compared_registry: std::sync::Mutex<Option<RegistrySnapshot>>,
}

impl SettingsEditor {
    pub fn new(store: &Store, alerts: Arc<AlertService>, registry: Arc<RegistryService>) -> Self {
        Self {
            store: store.clone(),
            alerts,
            registry,
            edit_lock: Mutex::default(),
            compared_registry: std::sync::Mutex::default(),
        }
    }

    /// Adds a setting, or replaces the one that the edit names.
    pub async fn save(
        &self,
        scope: &AccessScope,
        request: SettingEdit,
        locale: Locale,
    ) -> ApiResult<SavedSetting> {
        let _edit_guard = self.edit_lock.lock().await;
        let settings = self.alerts.settings();
        let confirm_warnings = request.confirm_warnings;
        let owner = request.target.owner(scope, locale)?;
        let old = request.target.find(&settings, owner, locale)?;
        // An account of the whole network may edit an organisation's setting, but not add one.
        if scope.organisation().is_none() && owner.is_some() && old.is_none() {
            return Err(edit::not_found(locale));
        }

        let (entry, parsed) = edit::parse_edit(
            request.target.kind,
            request.values,
            owner,
            old,
            &settings,
            locale,
        )?;
        let owner_scope = match owner {
            Some(owner) => self.registry.snapshot().organisation_scope(owner),
            None => AccessScope::Network,
        };
        if let Some(organisation) = owner_scope.organisation() {
            edit::check_is_within(&parsed, organisation, locale)?;
        }
        edit::check_id_is_free(&settings, &entry, old, confirm_warnings, locale)?;
        let renamed = old.filter(|old| old.id != entry.id);
        let referrers = match renamed {
            Some(old) => references::follow_rename(&settings, old, &entry, locale)?,
            None => Vec::new(),
        };
        let warnings = self
            .warnings(&settings, &parsed, &owner_scope, locale)
            .await;
        if confirm_warnings && !warnings.is_empty() {
            return Err(confirmation_needed(&warnings, locale));
        }

        self.store_entries(old, &entry, &referrers).await?;
        let new_settings = self.load(&settings.config).await?;
        let mut state = self.alerts.lock_state().await;
        if let Some((old, channel)) = renamed.zip(parsed.channels.first()) {
            state.alerts.rename_channel(&old.id, &channel.name);
        }
        self.alerts
            .replace_settings(new_settings, &mut state)
            .await?;
        Ok(SavedSetting {
            old: old.map(SettingEntry::without_secrets),
            changed_keys: old
                .map(|old| entry.keys_changed_from(old))
                .unwrap_or_default(),
            entry: entry.without_secrets(),
            warnings,
        })
    }

    /// Removes a setting that was made in the console, and returns it.
    pub async fn remove(
        &self,
        scope: &AccessScope,
        target: SettingTarget,
        locale: Locale,
    ) -> ApiResult<SettingEntry> {
        let _edit_guard = self.edit_lock.lock().await;
        let settings = self.alerts.settings();
        let owner = target.owner(scope, locale)?;
        let entry = target
            .find(&settings, owner, locale)?
            .filter(|entry| entry.origin == SettingOrigin::Console)
            .ok_or_else(|| edit::not_found(locale))?;
        references::check_unused(&settings, entry, locale)?;
        self.store.commit([entry.delete_query()]).await?;
        self.load_and_apply(&settings.config).await?;
        Ok(entry.without_secrets())
    }

    /// Puts the settings of a reloaded config in force.
    pub async fn reload(&self, config: &Config) -> Result<()> {
        let _edit_guard = self.edit_lock.lock().await;
        self.load_and_apply(config).await
    }

    /// The task that reloads the settings when a node gets another owner, because another
    /// organisation's settings then apply to it.
    pub async fn follow_node_owners(self: Arc<Self>) -> Result<()> {
        OWNERS_SCHEDULE
            .run(move || self.clone().reload_if_owners_changed())
            .await
    }

    async fn reload_if_owners_changed(self: Arc<Self>) -> Result<()> {
        let registry = self.registry.snapshot();
        let is_unchanged = lock(&self.compared_registry)
            .as_ref()
            .is_some_and(|last| registry.is_same_as(last));
        if !is_unchanged && registry.node_owners() != self.alerts.settings().owners {
            let _edit_guard = self.edit_lock.lock().await;
            self.load_and_apply(&self.alerts.settings().config).await?;
        }
        *lock(&self.compared_registry) = Some(registry);
        Ok(())
    }

    /// What looks like a mistake in one setting, going only by what its owner can see.
    async fn warnings(
        &self,
        settings: &EffectiveSettings,
        setting: &AlertingConfig,
        owner_scope: &AccessScope,
        locale: Locale,
    ) -> Vec<String> {
        let state = self.alerts.lock_state().await;
        settings_checks::check_one(setting, settings, &state.nodes, owner_scope, locale)
    }

    /// Replaces `old` by `new` in one transaction with the entries that refer to it.
    async fn store_entries(
        &self,
        old: Option<&SettingEntry>,
        new: &SettingEntry,
        referrers: &[SettingEntry],
    ) -> Result<()> {
        let mut batch = Batch::default();
        if let Some(old) = old {
            batch.push(old.delete_query());
        }
        for entry in referrers.iter().chain([new]) {
            batch.push(entry.insert_query());
        }
        self.store.commit(batch).await?;
        Ok(())
    }

    /// The caller must hold `edit_lock`.
    async fn load_and_apply(&self, config: &Config) -> Result<()> {
        let settings = self.load(config).await?;
        let mut state = self.alerts.lock_state().await;
        self.alerts.replace_settings(settings, &mut state).await
    }

    async fn load(&self, config: &Config) -> Result<EffectiveSettings> {
        let owners = self.registry.snapshot().node_owners();
        EffectiveSettings::load(config, self.store.reader(), owners).await
    }
}

/// The answer that has the console ask whether to save a setting in spite of its warnings.
fn confirmation_needed(warnings: &[String], locale: Locale) -> ApiError {
    let question = format!(
        "{}\n\n{}",
        warnings.join("\n"),
        locale.say("Save it all the same?")
    );
    ApiError::new(StatusCode::PRECONDITION_REQUIRED, question)
}
