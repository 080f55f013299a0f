//! The parts of the monitor. Each part owns its state, and is given the other parts that it needs.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tokio::sync::watch;
use towpath_config::Config;
use towpath_http::HttpListener;
use towpath_http::api::ApiResult;
use towpath_node::Node;
use towpath_pager::Pager;
use towpath_wire::Name;
use towpath_wire::command::ParkedItem;
use towpath_wire::log::LogSearch;
use towpath_words::Locale;

use crate::access_scope::AccessScope;
use crate::accounts::AccountService;
use crate::alerts::settings::{
    EffectiveSettings, SavedSetting, SettingEdit, SettingEntry, SettingTarget, SettingsView,
};
use crate::alerts::{AlertService, AlertsView, SettingsEditor};
use crate::directory::RegistryService;
use crate::ledger::{Ledger, LogCursor, VerificationTask};
use crate::migrations::MIGRATIONS;
use crate::orders::{LogLinesPage, OrderService};

/// Everything that a running monitor shares between its tasks and its console.
///
/// The type is public only because `Monitor` dereferences to it.
pub struct MonitorServices {
    pub(crate) node: Arc<Node>,
    pub(crate) pager: Pager,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) accounts: AccountService,
    pub(crate) directory: Arc<RegistryService>,
    pub(crate) alerts: Arc<AlertService>,
    pub(crate) settings_editor: Arc<SettingsEditor>,
    pub(crate) orders: OrderService,
    pub(crate) listener: HttpListener,
    /// The address of the console. It is set once the listener is bound.
    pub(crate) console_url: OnceLock<String>,
    /// How many of the monitor's queues have got a reader since the start.
    pub(crate) started_readers: watch::Sender<u8>,
}

impl MonitorServices {
    /// Migrates the state and loads every part from it. No task is started.
    pub(crate) async fn open(
        node: &Arc<Node>,
        pager: &Pager,
        config: &Config,
        monitor_config: &towpath_config::MonitorConfig,
    ) -> Result<Self> {
        node.store.migrate("monitor", MIGRATIONS).await?;
        let accounts = AccountService::open(&node.store, &node.state_dir).await?;
        let directory = Arc::new(RegistryService::open(node).await?);
        let owners = directory.registry().node_owners();
        let alerts = Arc::new(AlertService::open(node, pager, config, owners).await?);
        let settings_editor = SettingsEditor::new(&node.store, alerts.clone(), directory.clone());
        let ledger = Arc::new(Ledger::new(&monitor_config.database)?);
        Ok(Self {
            node: node.clone(),
            pager: pager.clone(),
            orders: OrderService::new(node.clone(), ledger.clone()),
            ledger,
            accounts,
            directory,
            alerts,
            settings_editor: Arc::new(settings_editor),
            listener: HttpListener::new(&monitor_config.listener, &node.state_dir, &node.scope),
            console_url: OnceLock::new(),
            started_readers: watch::Sender::new(0),
        })
    }
}

/// Shorthands for the console. Each calls one method of one part, where it is documented.
impl MonitorServices {
    pub(crate) fn settings(&self) -> Arc<EffectiveSettings> {
        self.alerts.settings()
    }

    pub(crate) async fn is_alive(&self) -> bool {
        self.alerts.is_alive().await
    }

    pub(crate) async fn alerts_view<'a>(&'a self, scope: &'a AccessScope) -> AlertsView<'a> {
        self.alerts.view(scope).await
    }

    pub(crate) fn settings_view<'a>(&self, scope: &'a AccessScope) -> SettingsView<'a> {
        self.alerts.settings_view(scope)
    }

    pub(crate) async fn save_setting(
        &self,
        scope: &AccessScope,
        edit: SettingEdit,
        locale: Locale,
    ) -> ApiResult<SavedSetting> {
        self.settings_editor.save(scope, edit, locale).await
    }

    pub(crate) async fn remove_setting(
        &self,
        scope: &AccessScope,
        target: SettingTarget,
        locale: Locale,
    ) -> ApiResult<SettingEntry> {
        self.settings_editor.remove(scope, target, locale).await
    }

    pub(crate) async fn search_log(
        &self,
        scope: &AccessScope,
        node: Option<&Name>,
        search: &LogSearch,
        before: Option<LogCursor>,
    ) -> ApiResult<LogLinesPage> {
        self.orders.search_log(scope, node, search, before).await
    }

    pub(crate) async fn list_parked(
        &self,
        scope: &AccessScope,
        node: &Name,
        locale: Locale,
    ) -> ApiResult<Vec<ParkedItem>> {
        self.orders.list_parked(scope, node, locale).await
    }

    pub(crate) async fn retry_parked(
        &self,
        scope: &AccessScope,
        node: &Name,
        ids: Option<Vec<i64>>,
        by: &str,
        locale: Locale,
    ) -> ApiResult<u64> {
        self.orders.retry_parked(scope, node, ids, by, locale).await
    }

    pub(crate) async fn start_verification(
        &self,
        task: &VerificationTask<'_>,
        target: Option<String>,
        locale: Locale,
    ) -> ApiResult<()> {
        self.orders.start_verification(task, target, locale).await
    }
}
