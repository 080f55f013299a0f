//! A node's life: start the roles, reload, stop.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use futures_util::{StreamExt, future::join};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use towpath_config::Config;
use towpath_wire::{Cause, cause};

use crate::{
    Messenger, Node, Role, Trust, commands, every, outbox, running::Running, stalls, supervisor,
};

const STATE_DEADLINE: Duration = Duration::from_secs(60);

impl Node {
    /// Runs until SIGTERM or SIGINT. SIGHUP reloads the config file.
    pub async fn run(self: Arc<Self>, config: Config, roles: Vec<Box<dyn Role>>) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup())?;
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let running = Running::new(&self, roles, &config);
        self.running.get_or_init(|| Arc::downgrade(&running));
        self.scope.supervise(
            cause!("task-following-directory", "following the directory"),
            &self.messenger,
            Messenger::follow_directory,
        );
        self.scope.supervise(
            cause!("task-saving-serials", "noting which messages it has had"),
            &self.trust,
            Trust::keep_saving_serials,
        );
        self.scope.spawn(stalls::keep_inspecting());
        running.configure(&config).await?;

        let socket =
            Arc::new(commands::bind(&self.state_dir).context("cannot make the command socket")?);
        self.scope.supervise(
            cause!("task-serving-commands", "serving commands"),
            &running,
            move |running| running.serve_commands(socket.clone()),
        );
        self.scope.supervise(
            cause!("task-answering-nodes", "answering other nodes"),
            &running,
            Running::answer_requests,
        );
        self.scope.supervise(
            cause!("task-sending-outbox", "sending its outbox"),
            &self,
            outbox::Sender::run,
        );
        self.scope.supervise(
            cause!("task-trimming-outbox", "trimming its outbox"),
            &self.store,
            outbox::trim,
        );
        self.scope.supervise(
            cause!("task-using-name", "using its name"),
            &self,
            Node::watch_for_namesakes,
        );
        self.scope.supervise(
            cause!("task-trimming-log", "trimming the log"),
            &self,
            Node::trim_log,
        );
        self.scope.supervise(
            cause!("task-compacting-state", "compacting the state"),
            &self,
            Node::compact_state,
        );
        self.scope.supervise(
            cause!("task-writing-state", "writing to the state folder"),
            &self,
            Node::watch_state,
        );
        tracing::info!("node {} is running", self.name);
        self.scope.spawn(supervisor::show_life(self.store.clone()));
        // A reload may wait for a disk that hangs, and must not keep the node from stopping.
        let reloading = async {
            while hangup.recv().await.is_some() {
                running.reload(&config).await;
            }
        };
        tokio::select! {
            () = reloading => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        supervisor::tell(supervisor::STOPPING);
        let _ = timeout(
            Duration::from_secs(1),
            join(self.messenger.flush(), self.outbox.flush()),
        )
        .await;
        let _ = timeout(Duration::from_secs(5), self.scope.stop()).await;
        let _ = timeout(
            Duration::from_secs(1),
            join(self.trust.save_serials(), self.outbox.save_sent()),
        )
        .await;
        Ok(())
    }

    async fn trim_log(self: Arc<Self>) -> Result<()> {
        let mut hours = every(Duration::from_secs(3600), Utc::now());
        while hours.next().await.is_some() {
            self.log
                .trim()
                .with_context(|| cause!("cannot-remove-logs", "cannot remove old log files"))?;
        }
        Ok(())
    }

    /// Every task waits for the state's one writer, and none of them can give up on a commit.
    async fn watch_state(self: Arc<Self>) -> Result<()> {
        loop {
            let settled = timeout(STATE_DEADLINE, self.store.wait_for_commits())
                .await
                .ok();
            settled.with_context(|| {
                cause!(
                    "state-stalled",
                    "it has taken nothing for {seconds} s; check its disk",
                    seconds = STATE_DEADLINE.as_secs()
                )
            })??;
            sleep(Duration::from_secs(15)).await;
        }
    }

    async fn compact_state(self: Arc<Self>) -> Result<()> {
        let mut minutes = every(Duration::from_secs(60), DateTime::UNIX_EPOCH);
        while minutes.next().await.is_some() {
            self.store.compact().await?;
        }
        Ok(())
    }

    /// Two nodes with one name would take each other's messages.
    async fn watch_for_namesakes(self: Arc<Self>) -> Result<()> {
        loop {
            sleep(Duration::from_secs(2)).await;
            let namesakes = self.messenger.namesakes().await;
            let meanwhile = if self.messenger.has_name() {
                Cause::default()
            } else {
                cause!("namesake-idles", ". This one does nothing meanwhile")
            };
            ensure!(
                namesakes == 0,
                cause!(
                    "namesake",
                    "another node on this broker is named {node} too; give each its own `node`{meanwhile}",
                    node = self.name,
                    meanwhile
                )
            );
            sleep(Duration::from_secs(13)).await;
        }
    }
}
