//! The monitor: it keeps the ledger, judges health, has people paged, signs the directory, and serves the console.
//!
//! Data flows without it. It only listens, apart from the commands that an operator gives in the console.

mod access_scope;
mod accounts;
mod alerts;
mod cause_fields;
mod console;
mod directory;
mod export;
mod ledger;
mod listen;
mod orders;
mod shell;
mod stored_text;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use tokio::{sync::watch, time::timeout};
use towpath_config::Config;
use towpath_node::{Listener, Node, Role, commands::Replies, lock};
use towpath_pager::Pager;
use towpath_wire::{
    Body, Message, cause,
    command::{Command, Reply},
    status::Status,
};

pub use accounts::first_password;
pub use directory::{Asked, Change, List, Task};
pub use export::{Format, LogExport};
pub use ledger::check_ledger;
pub use settings::{Flaw, flaws};

use accounts::AccountService;
use alerts::{SharedAlertState, settings};
use directory::Keeper;
use ledger::Ledger;
use settings::EffectiveSettings;

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_monitor.sql"),
    include_str!("../migrations/2_settings.sql"),
    include_str!("../migrations/3_organisations.sql"),
    include_str!("../migrations/4_ledger_progress.sql"),
];

#[derive(Clone)]
pub struct Monitor(Arc<MonitorServices>);

/// It is public only so that [`Monitor`] can lead to it.
pub struct MonitorServices {
    node: Arc<Node>,
    pager: Pager,
    ledger: Ledger,
    accounts: AccountService,
    directory: Arc<Keeper>,
    board: SharedAlertState,
    setup: Mutex<Arc<EffectiveSettings>>,
    /// Held while settings are changed.
    editing: tokio::sync::Mutex<()>,
    listener: Listener,
    /// Where the console is reached.
    url: OnceLock<String>,
    /// How many of its queues are being read.
    queues: watch::Sender<u8>,
}

impl std::ops::Deref for Monitor {
    type Target = MonitorServices;

    fn deref(&self) -> &MonitorServices {
        &self.0
    }
}

impl Monitor {
    /// `None` if the config has no `[monitor]`.
    pub async fn start(node: &Arc<Node>, pager: &Pager, config: &Config) -> Result<Option<Self>> {
        let Some(settings) = &config.monitor else {
            return Ok(None);
        };
        node.store.migrate("monitor", MIGRATIONS).await?;
        let accounts = AccountService::open(&node.store, &node.state_dir).await?;
        let directory = Arc::new(Keeper::open(node).await?);
        let setup =
            EffectiveSettings::load(config, node.store.reader(), directory.register().owners())
                .await?;
        setup.add_console_channels_to(pager);
        let monitor = Self(Arc::new(MonitorServices {
            node: node.clone(),
            pager: pager.clone(),
            ledger: Ledger::new(&settings.database)?,
            accounts,
            directory,
            board: SharedAlertState::load(&node.store, &node.name).await?,
            setup: Mutex::new(setup.into()),
            editing: Default::default(),
            listener: Listener::new(&settings.listener, &node.state_dir, &node.scope),
            url: OnceLock::new(),
            queues: watch::channel(0).0,
        }));
        monitor.listener.mount(console::routes(&monitor));
        let endpoint = monitor
            .listener
            .serve(cause!("served-console", "the console"))
            .await?;
        monitor.url.get_or_init(|| endpoint.url.clone());

        let scope = &node.scope;
        scope.supervise(
            cause!("task-reading-health", "reading health"),
            &monitor,
            Self::read_health_queue,
        );
        scope.supervise(
            cause!("task-keeping-ledger", "keeping the ledger"),
            &monitor,
            Self::read_ledger_queue,
        );
        scope.supervise(
            cause!("task-answering-enquiries", "answering enquiries"),
            &monitor,
            Self::answer_enquiries,
        );
        scope.supervise(
            cause!("task-publishing-directory", "publishing the directory"),
            &monitor.directory,
            Keeper::publish,
        );
        scope.supervise(
            cause!(
                "task-recovering-directory",
                "recovering a forgotten directory"
            ),
            &monitor.directory,
            Keeper::recover,
        );
        scope.supervise(
            cause!("task-listing-logins", "listing logins in the directory"),
            &monitor,
            Self::refresh_logins,
        );
        scope.supervise(
            cause!("task-following-organisations", "following organisations"),
            &monitor,
            Self::follow_owners,
        );
        scope.supervise(
            cause!("task-judging-alerts", "judging alerts"),
            &monitor,
            Self::judge,
        );
        scope.supervise(
            cause!("task-finding-place", "finding its place in the queue"),
            &monitor,
            Self::send_barriers,
        );
        scope.supervise(
            cause!("task-expecting-data", "expecting data"),
            &monitor,
            Self::expect,
        );
        scope.supervise(
            cause!("task-sending-heartbeat", "sending its heartbeat"),
            &monitor,
            Self::beat,
        );
        scope.supervise(
            cause!("task-trimming-ledger", "trimming the ledger"),
            &monitor,
            Self::trim,
        );
        // What this node's other roles say first must not go unheard.
        let _ = timeout(
            Duration::from_secs(2),
            monitor.queues.subscribe().wait_for(|&read| read == 3),
        )
        .await;
        Ok(Some(monitor))
    }

    async fn refresh_logins(self) -> Result<()> {
        loop {
            self.directory.refresh_logins().await?;
            self.accounts.changed.notified().await;
        }
    }

    pub fn url(&self) -> &str {
        self.url.get().map_or("", String::as_str)
    }

    fn setup(&self) -> Arc<EffectiveSettings> {
        lock(&self.setup).clone()
    }
}

#[async_trait]
impl Role for Monitor {
    async fn configure(&self, config: &Config) -> Result<()> {
        let _editing = self.editing.lock().await;
        self.reload(config).await
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        let found = match command {
            Command::Logs { node, search, .. } => self
                .search_log(
                    &access_scope::AccessScope::Network,
                    node.as_ref(),
                    search,
                    None,
                )
                .await
                .map(|found| {
                    found
                        .lines
                        .into_iter()
                        .map(Reply::Line)
                        .chain(found.unasked.map(Reply::Partial))
                        .collect()
                }),
            Command::NewPassword {
                user,
                role,
                organisation,
            } => {
                self.new_password(user, role.as_deref(), organisation.as_deref())
                    .await
            }
            Command::NewToken {
                name,
                role,
                organisation,
            } => self.new_token(name, role, organisation.as_deref()).await,
            Command::Directory { task } => self.administer(task).await,
            _ => return Ok(()),
        };
        for reply in found.unwrap_or_else(|refusal| vec![refusal.into()]) {
            replies.send(reply).await?;
        }
        Ok(())
    }

    async fn answer(&self, request: &Message) -> Option<Result<Body>> {
        self.directory.answer(request).await
    }

    async fn report(&self, _: &mut Status) -> Result<()> {
        Ok(())
    }
}
