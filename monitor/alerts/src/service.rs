//! The service that owns the alert state and the settings in force. It gives them the clock, the
//! store and the bus.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use tokio::sync::{Mutex, MutexGuard, watch};
use towpath_access::{AccessScope, NodeOwners};
use towpath_config::Config;
use towpath_node::Node;
use towpath_pager::Pager;
use towpath_runtime::Periodic;
use towpath_runtime::time::timeout;
use towpath_wire::health::Heartbeat;
use towpath_wire::{Body, Message};

use crate::settings::{EffectiveSettings, SettingsView};
use crate::state::AlertState;
use crate::view::AlertsView;
use crate::{paging, storage};

const EVALUATION_SCHEDULE: Periodic = Periodic::every(Duration::from_millis(500)).delayed();
const BARRIER_SCHEDULE: Periodic = Periodic::every(Duration::from_secs(1));
const BARRIER_PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long [`AlertService::is_alive`] waits for the state's lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// The alerts count as dead when no evaluation has been saved for this many seconds.
const MAX_SECONDS_SINCE_SAVE: i64 = 30;

/// Evaluates alerts and has them paged.
///
/// Only this crate can lock the state. All other code reads and changes it through
/// [`Self::view`], which takes an [`AccessScope`].
pub struct AlertService {
    node: Arc<Node>,
    pager: Pager,
    state: Mutex<AlertState>,
    /// Replaced only while `state` is locked. So the holder of that lock sees settings that match
    /// the state.
    settings: watch::Sender<Arc<EffectiveSettings>>,
}

impl AlertService {
    /// Loads the settings and the state. No task is started.
    pub async fn open(
        node: &Arc<Node>,
        pager: &Pager,
        config: &Config,
        owners: NodeOwners,
    ) -> Result<Self> {
        let settings = EffectiveSettings::load(config, node.store.reader(), owners).await?;
        pager.set_console_channels(settings.console_channels());
        let state = storage::load(&node.store, &node.name, Utc::now()).await?;
        Ok(Self {
            node: node.clone(),
            pager: pager.clone(),
            state: Mutex::new(state),
            settings: watch::Sender::new(Arc::new(settings)),
        })
    }

    /// The settings that are in force now.
    pub fn settings(&self) -> Arc<EffectiveSettings> {
        self.settings.borrow().clone()
    }

    /// Waits until the settings in force meet a condition.
    pub(crate) async fn wait_for_settings(&self, condition: impl Fn(&EffectiveSettings) -> bool) {
        let mut changes = self.settings.subscribe();
        // The wait cannot fail, because `self` holds the sender.
        let _ = changes.wait_for(|settings| condition(settings)).await;
    }

    /// The nodes, alerts and silences in the scope. Nothing is evaluated until the view is dropped.
    pub async fn view<'a>(&'a self, scope: &'a AccessScope) -> AlertsView<'a> {
        let state = self.lock_state().await;
        AlertsView::new(state, self.settings(), scope, &self.node.store, &self.pager)
    }

    /// The settings in the scope.
    pub fn settings_view<'a>(&self, scope: &'a AccessScope) -> SettingsView<'a> {
        SettingsView::new(self.settings(), scope)
    }

    /// Takes a batch from the health queue. The batch may be acknowledged once this has succeeded.
    pub async fn receive_health(&self, messages: Vec<Message>) -> Result<()> {
        let mut state = self.lock_state().await;
        let settings = self.settings();
        let senders = BTreeSet::from_iter(messages.iter().map(|message| message.source.clone()));
        for message in messages {
            state.receive(message, &settings, Utc::now());
        }
        // Request a new report from each node whose latest one was lost. If this request is lost
        // too, it is repeated at the node's next heartbeat.
        for sender in &senders {
            if state
                .nodes
                .get(sender)
                .is_some_and(|known| known.is_outdated)
            {
                self.node
                    .messenger
                    .send_best_effort(sender, Body::HealthRequest);
            }
        }
        self.save(&mut state).await
    }

    /// Must be called whenever the monitor has stopped reading one of its queues.
    pub async fn reset_read_position(&self) {
        self.lock_state().await.reset_read_position(Utc::now());
    }

    /// The task that looks for silent nodes and a dead broker, and makes the pages that are due.
    /// Pages link to `console_url`.
    pub async fn evaluate_periodically(self: Arc<Self>, console_url: String) -> Result<()> {
        let console_url: Arc<str> = console_url.into();
        EVALUATION_SCHEDULE
            .run(move || self.clone().evaluate(console_url.clone()))
            .await
    }

    async fn evaluate(self: Arc<Self>, console_url: Arc<str>) -> Result<()> {
        let mut state = self.lock_state().await;
        let settings = self.settings();
        let now = Utc::now();
        let broker_problem = self.node.messenger.bus().status().problem;
        state.evaluate_liveness(broker_problem, &settings, now);
        paging::make_due_pages(&mut state, &settings, &console_url, now);
        self.save(&mut state).await?;
        state.saved_at = now;
        Ok(())
    }

    /// The task that sends a barrier whenever the monitor needs to know how far it has read.
    pub async fn send_barriers(self: Arc<Self>) -> Result<()> {
        BARRIER_SCHEDULE
            .run(move || self.clone().send_barrier_if_needed())
            .await
    }

    async fn send_barrier_if_needed(self: Arc<Self>) -> Result<()> {
        let is_needed = self.lock_state().await.needs_barrier(Utc::now());
        if is_needed {
            self.send_barrier().await;
        }
        Ok(())
    }

    /// Publishes an empty heartbeat, which comes back behind everything that is in the monitor's
    /// queues now.
    pub(crate) async fn send_barrier(&self) {
        let publish = self
            .node
            .messenger
            .announce([Body::Heartbeat(Heartbeat::default())]);
        // If the broker does not take the barrier, the alert about the broker reports that.
        let _ = timeout(BARRIER_PUBLISH_TIMEOUT, publish).await;
    }

    /// Whether alerts have recently been evaluated and saved.
    pub async fn is_alive(&self) -> bool {
        let state = timeout(LOCK_TIMEOUT, self.lock_state()).await;
        state
            .is_ok_and(|state| (Utc::now() - state.saved_at).num_seconds() < MAX_SECONDS_SINCE_SAVE)
    }

    /// Puts new settings in force, and evaluates everything again by them. `state` comes from
    /// [`Self::lock_state`].
    pub(crate) async fn replace_settings(
        &self,
        new: EffectiveSettings,
        state: &mut AlertState,
    ) -> Result<()> {
        let new = Arc::new(new);
        self.pager.set_console_channels(new.console_channels());
        let old = self.settings.send_replace(new.clone());
        state.apply_new_settings(&old, &new, Utc::now());
        self.save(state).await
    }

    pub(crate) async fn lock_state(&self) -> MutexGuard<'_, AlertState> {
        self.state.lock().await
    }

    async fn save(&self, state: &mut AlertState) -> Result<()> {
        storage::save(state, &self.node.store, &self.pager).await
    }
}
