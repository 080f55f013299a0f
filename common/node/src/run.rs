//! A node's life: start the roles, serve commands and requests, reload, stop.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::{DateTime, SubsecRound, Utc};
use futures_util::StreamExt;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use towpath_bus::Delivery;
use towpath_config::Config;
use towpath_wire::{
    Body, Frame, Message, Queue, Refusal,
    command::{Command, Reply},
    decode, envelope,
    status::Status,
};

use crate::{
    Node, Role,
    commands::{self, Replies},
    lock, tail,
};

struct Running {
    node: Arc<Node>,
    roles: Vec<Box<dyn Role>>,
    started_at: DateTime<Utc>,
    failed_reload: Mutex<Option<String>>,
}

impl Node {
    /// Runs until SIGTERM or SIGINT. SIGHUP reloads the config file.
    pub async fn run(self: Arc<Self>, config: Config, roles: Vec<Box<dyn Role>>) -> Result<()> {
        let mut hangup = signal(SignalKind::hangup())?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let started_at = Utc::now().trunc_subsecs(0);
        let running =
            Arc::new(Running { node: self.clone(), roles, started_at, failed_reload: Mutex::default() });
        running.configure(&config).await?;

        let socket = Arc::new(commands::bind(&self.state_dir).context("cannot make the command socket")?);
        self.scope
            .supervise("serving commands", &running, move |running| running.serve_commands(socket.clone()));
        self.scope.supervise("answering other nodes", &running, Running::answer_requests);
        self.scope.supervise("using its name", &self, Node::watch_for_namesakes);
        tracing::info!("node {} is running", self.name);
        loop {
            tokio::select! {
                _ = hangup.recv() => running.reload(&config).await,
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        tracing::info!("stopping");
        let _ = timeout(Duration::from_secs(1), self.post.flush()).await;
        let _ = timeout(Duration::from_secs(5), self.scope.stop()).await;
        Ok(())
    }

    /// Two nodes with one name would take each other's messages.
    async fn watch_for_namesakes(self: Arc<Self>) -> Result<()> {
        loop {
            let readers = self.post.bus().readers(&Queue::replies(&self.name).name).await.unwrap_or(0);
            ensure!(
                readers < 2,
                "another node on this broker is named {} too; give each its own `node`",
                self.name
            );
            sleep(Duration::from_secs(15)).await;
        }
    }
}

impl Running {
    async fn configure(&self, config: &Config) -> Result<()> {
        for role in &self.roles {
            role.configure(config).await?;
        }
        Ok(())
    }

    async fn reload(&self, first: &Config) {
        let reloading = async {
            let config = Config::load(&first.file)
                .map_err(|all| anyhow!(all.lines().collect::<Vec<_>>().join("; ")))?;
            let keys = first.needs_restart(&config);
            ensure!(keys.is_empty(), "a change of {} needs a restart", keys.join(", "));
            self.configure(&config).await
        };
        let failure = reloading.await.err().map(|error| format!("the config was not reloaded: {error:#}"));
        match &failure {
            Some(failure) => tracing::error!("{failure}"),
            None => tracing::info!("the config was reloaded"),
        }
        *lock(&self.failed_reload) = failure;
    }

    async fn serve_commands(self: Arc<Self>, socket: Arc<UnixListener>) -> Result<()> {
        loop {
            let ((stream, _), running) = (socket.accept().await?, self.clone());
            self.node.scope.spawn(async move {
                let execute = |command, replies| async move { running.execute(&command, &replies).await };
                if let Err(error) = commands::serve(stream, execute).await {
                    tracing::debug!("a command was cut short: {error:#}");
                }
            });
        }
    }

    async fn execute(&self, command: &Command, replies: &Replies) -> Result<()> {
        let store = &self.node.store;
        match command {
            Command::Status => replies.send(Reply::Status(self.status().await?)).await,
            Command::Tail { pattern } => tail(self.node.post.bus(), &self.node.name, pattern, replies).await,
            Command::ParkedList => {
                let mut after = 0;
                while let page @ [.., last] = &store.parked(after).await?[..] {
                    after = last.id;
                    for parked in page {
                        replies.send(Reply::Parked(parked.clone())).await?;
                    }
                }
                Ok(())
            }
            Command::ParkedRetry { ids } | Command::ParkedDrop { ids } => {
                let unknown = store.not_parked(ids.as_deref().unwrap_or_default()).await?;
                let reply = match (unknown.first(), command) {
                    (Some(id), _) => {
                        Reply::Mistaken(format!("nothing is parked as {id}; see `towpath parked list`"))
                    }
                    (None, Command::ParkedRetry { .. }) => {
                        Reply::Changed(store.retry_parked(ids.as_deref()).await?)
                    }
                    (None, _) => Reply::Changed(store.drop_parked(ids.as_deref()).await?),
                };
                replies.send(reply).await
            }
            _ => {
                for role in &self.roles {
                    role.command(command, replies).await?;
                }
                Ok(())
            }
        }
    }

    async fn status(&self) -> Result<Status> {
        let failed_reload = lock(&self.failed_reload).clone();
        let mut status = Status {
            node: self.node.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            ok: false,
            problems: failed_reload.into_iter().chain(self.node.scope.failures()).collect(),
            broker: self.node.post.bus().status(),
            shares: Vec::new(),
            subscriptions: Vec::new(),
        };
        for role in &self.roles {
            role.report(&mut status).await?;
        }
        Ok(status.judged())
    }

    async fn answer_requests(self: Arc<Self>) -> Result<()> {
        loop {
            let requests = self.node.post.listen(&Queue::requests(&self.node.name)).await?;
            self.node.answering.send_replace(true);
            // Acknowledged last, a request that a crash cuts short is answered after the restart.
            let handle = async |Delivery { frame, ack }| {
                self.answer(&frame).await;
                ack.done();
            };
            requests.for_each_concurrent(8, handle).await;
            self.node.answering.send_replace(false);
        }
    }

    async fn ask_roles(&self, request: &Message) -> Result<Body> {
        for role in &self.roles {
            if let Some(answer) = role.answer(request).await {
                return answer;
            }
        }
        Err(anyhow!("this release does not know that kind of request"))
    }

    async fn answer(&self, frame: &Frame) {
        let (request, answer) = match decode(frame) {
            Ok(request) => {
                let answer = self.ask_roles(&request).await;
                (request, answer)
            }
            Err(why) => match envelope(frame) {
                Some(request) => (request, Err(why.into())),
                None => return tracing::warn!("a request was ignored: {why}"),
            },
        };
        let answer = answer
            .unwrap_or_else(|error| Body::Refusal(Refusal { reason: format!("{error:#}"), gone: false }));
        if let Err(error) = self.node.post.reply(&request, answer).await {
            tracing::debug!("an answer to {} was lost: {error:#}", request.source);
        }
    }
}
