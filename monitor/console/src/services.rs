//! The parts of the monitor that the console works with.

use std::sync::{Arc, OnceLock};

use towpath_alerts::{AlertService, SettingsEditor};
use towpath_ledger::Ledger;
use towpath_node::Node;
use towpath_pager::Pager;
use towpath_registry::{AccountService, RegistryService};

use crate::orders::OrderService;

/// The state of the console's router, which every handler can reach.
pub(crate) type SharedServices = Arc<ConsoleServices>;

/// What the monitor gives its console. A handler uses these parts with its caller's scope.
pub struct ConsoleServices {
    pub node: Arc<Node>,
    pub pager: Pager,
    pub ledger: Arc<Ledger>,
    pub accounts: Arc<AccountService>,
    pub registry: Arc<RegistryService>,
    pub alerts: Arc<AlertService>,
    pub settings_editor: Arc<SettingsEditor>,
    pub orders: Arc<OrderService>,
    /// The address of the console. Leave it empty: it is set once the listener is bound.
    pub url: OnceLock<String>,
}

impl ConsoleServices {
    pub(crate) fn is_served_by_https(&self) -> bool {
        self.url.get().is_some_and(|url| url.starts_with("https:"))
    }
}
