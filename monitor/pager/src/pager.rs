//! The pager's role in a node, and the interface through which other crates queue pages.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use towpath_config::{ChannelConfig, ChannelName, Config, Language};
use towpath_http::HttpClients;
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_runtime::Periodic;
use towpath_store::{Batch, JobTable, Store};
use towpath_wire::command::{ChannelTestResult, Command, CommandReply};
use towpath_wire::status::Status;
use towpath_wire::{Cause, Name, cause};
use towpath_words::Locale;

use crate::attempts::{self, AttemptLog, AttemptOutcome, UnreachedRecipient};
use crate::channels::{PagerChannels, unknown_channel};
use crate::page::{Page, PageRoute};
use crate::providers::Providers;
use crate::queue::PageQueue;
use crate::test_page::{send_test_page, test_routes};

/// When old records of attempts are deleted.
const RETENTION_SCHEDULE: Periodic = Periodic::DAILY;

/// The owner of the jobs that are pages, as `parked list` shows it.
pub const JOB_OWNER: &str = "pages";

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_attempts.sql"),
    include_str!("../migrations/2_organisations.sql"),
    include_str!("../migrations/3_cause_codes.sql"),
];

/// Queues and sends a node's pages. Clones share their state.
#[derive(Clone)]
pub struct Pager {
    node: Name,
    store: Store,
    channels: Arc<PagerChannels>,
    providers: Arc<Providers>,
    queue: Arc<PageQueue>,
}

impl Pager {
    /// Migrates the pager's tables. Pages can be queued from now on, but none is sent before
    /// [`Self::start`].
    pub async fn open(node: &Node, config: &Config) -> Result<Self> {
        node.store.migrate("pager", MIGRATIONS).await?;
        let channels = Arc::new(PagerChannels::new(config));
        let providers = Arc::new(Providers::new(HttpClients::new(config)?));
        let jobs = JobTable::new(&node.store, JOB_OWNER.into());
        let queue = PageQueue::new(&node.store, jobs, &channels, &providers);
        Ok(Self {
            node: node.name.clone(),
            store: node.store.clone(),
            channels,
            providers,
            queue: Arc::new(queue),
        })
    }

    /// Starts sending. Add the console's channels first, because a page for an unknown channel is
    /// parked.
    pub fn start(&self, node: &Node) {
        node.scope.supervise(
            cause!("task-sending-pages", "sending pages"),
            &self.queue,
            PageQueue::run,
        );
        node.scope.repeat(
            cause!("task-forgetting-pages", "forgetting old pages"),
            RETENTION_SCHEDULE,
            &self.attempts(),
            AttemptLog::delete_expired,
        );
    }

    /// Replaces the channels that were set up in the console, as opposed to the config file.
    pub fn set_console_channels(&self, channels: Vec<ChannelConfig>) {
        self.channels.set_from_console(channels);
    }

    pub fn channel(&self, name: &ChannelName) -> Option<ChannelConfig> {
        self.channels.get(name)
    }

    /// The locale for a recipient who reads `language`, or else the node's language.
    pub fn locale(&self, language: Option<Language>) -> Locale {
        self.channels.locale(language)
    }

    pub fn attempts(&self) -> AttemptLog {
        AttemptLog(self.store.clone())
    }

    /// Queues pages. They are sent once `batch` is committed.
    pub fn enqueue(&self, batch: &mut Batch, pages: impl IntoIterator<Item = Page>) {
        self.queue.add(batch, pages);
    }

    /// Sends a test page by each route at once, with no retry and no fallback, and records the
    /// attempts.
    pub async fn test(
        &self,
        name: &ChannelName,
        routes: Vec<PageRoute>,
    ) -> Result<Vec<ChannelTestResult>> {
        let Some(channel) = self.channel(name) else {
            bail!(unknown_channel(name))
        };
        // A test by one organisation proves nothing about the recipients of others.
        let is_network_test = routes.iter().all(|route| route.organisation.is_none());
        let mut batch = Batch::default();
        let mut results = Vec::new();
        for route in routes {
            let locale = self.locale(route.language);
            let (page, tested) =
                send_test_page(&self.providers, &self.node, &channel, route, locale).await;
            let outcome = if tested.error.is_none() {
                AttemptOutcome::Sent
            } else {
                AttemptOutcome::Failed
            };
            attempts::record(
                &mut batch,
                &page,
                locale.language,
                &page.news[0].text,
                outcome,
                tested.error.as_ref(),
            );
            results.push(tested);
        }
        if is_network_test && results.iter().all(|tested| tested.error.is_none()) {
            batch.push(attempts::forget_unreached(name));
        }
        self.store.commit(batch).await?;
        Ok(results)
    }
}

#[async_trait]
impl Role for Pager {
    async fn configure(&self, config: &Config) -> Result<()> {
        self.channels.configure(config);
        Ok(())
    }

    async fn report_status(&self, status: &mut Status) -> Result<()> {
        for unreached in self.attempts().unreached().await? {
            let name = unreached.channel.parse();
            let still_exists = name.is_ok_and(|name| self.channel(&name).is_some());
            if still_exists {
                status.problems.push(describe_unreached(unreached));
            }
        }
        Ok(())
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        let Command::TestChannel { channel, to } = command else {
            return Ok(());
        };
        let channel = &match channel.parse::<ChannelName>() {
            Ok(channel) => channel,
            Err(why) => return replies.send(CommandReply::UsageError(why)).await,
        };
        match test_routes(channel, self.channel(channel).as_ref(), to) {
            Err(why) => replies.send(CommandReply::UsageError(why)).await,
            Ok(routes) => {
                for tested in self.test(channel, routes).await? {
                    replies.send(CommandReply::ChannelTested(tested)).await?;
                }
                Ok(())
            }
        }
    }
}

/// A node's problems appear in the console and in other people's pages, so phone numbers are
/// masked.
fn describe_unreached(unreached: UnreachedRecipient) -> Cause {
    let UnreachedRecipient {
        channel,
        recipient,
        error,
    } = unreached;
    let shown = masked(&recipient);
    let error = error.map_texts(|text| text.replace(&recipient, &shown));
    let whom = if shown.is_empty() {
        Cause::default()
    } else {
        cause!("channel-recipient", " for {recipient}", recipient = shown)
    };
    cause!(
        "channel-failed",
        "channel {channel} failed{whom}: {why}; once it is fixed, run `towpath alert test {channel}`",
        channel,
        whom,
        why = error
    )
}

/// Hides all but the last four digits of a phone number. Any other recipient is returned as it is.
fn masked(recipient: &str) -> String {
    let is_phone = recipient.len() > 4
        && recipient
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'+');
    if is_phone {
        format!("…{}", &recipient[recipient.len() - 4..])
    } else {
        recipient.to_owned()
    }
}
