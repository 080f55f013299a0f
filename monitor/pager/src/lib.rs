//! Sends pages: by SMS, WeChat, webhook, or to the console.
//!
//! A page is a job in the node's job table, so it outlives a restart. This crate does not decide
//! who is paged, or when.

mod attempts;

mod page;
mod providers;
mod queue;
mod text;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use chrono::Utc;
use towpath_config::{Channel, ChannelName, Config, Language, Level, WEB};
use towpath_node::{Clients, Node, Role, commands::Replies, lock};
use towpath_store::{Batch, Jobs, NewJob, Store};
use towpath_wire::{
    Cause, Name, cause,
    command::{Command, Reply, Tested},
    status::Status,
};
use towpath_words::Voice;

pub use attempts::{Attempt, Attempts, Outcome};

pub use page::{Event, News, Page, Route};
pub use providers::check;

use providers::Providers;
use text::PageText;

/// The owner of the jobs that are pages, as `parked list` shows it.
pub const JOB_OWNER: &str = "pages";

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_attempts.sql"),
    include_str!("../migrations/2_organisations.sql"),
    include_str!("../migrations/3_cause_codes.sql"),
];

#[derive(Clone)]
pub struct Pager(Arc<PagerState>);

struct PagerState {
    node: Name,
    store: Store,
    jobs: Jobs<Page>,
    providers: Providers,
    settings: Mutex<PagerSettings>,
}

struct PagerSettings {
    voice: Voice,
    from_file: Vec<Channel>,
    from_console: Vec<Channel>,
}

impl Pager {
    /// Pages that wait are sent from [`Self::start`] on.
    pub async fn open(node: &Node, config: &Config) -> Result<Self> {
        node.store.migrate("pager", MIGRATIONS).await?;
        let settings = PagerSettings {
            voice: voice(config),
            from_file: config.channels.clone(),
            from_console: Vec::new(),
        };
        Ok(Self(Arc::new(PagerState {
            node: node.name.clone(),
            store: node.store.clone(),
            jobs: Jobs::new(&node.store, JOB_OWNER.into()),
            providers: Providers::new(Clients::new(config)?),
            settings: Mutex::new(settings),
        })))
    }

    /// By now it must know all channels, since a page for an unknown one is parked.
    pub fn start(&self, node: &Node) {
        node.scope.supervise(
            cause!("task-sending-pages", "sending pages"),
            self,
            Self::send_pages,
        );
        node.scope.supervise(
            cause!("task-forgetting-pages", "forgetting old pages"),
            &self.attempts(),
            Attempts::trim_daily,
        );
    }

    /// The channels that the config file does not have.
    pub fn add_channels(&self, channels: Vec<Channel>) {
        lock(&self.0.settings).from_console = channels;
    }

    pub fn channel(&self, name: &ChannelName) -> Option<Channel> {
        let settings = lock(&self.0.settings);
        settings
            .from_file
            .iter()
            .chain(&settings.from_console)
            .find(|channel| channel.name == *name)
            .cloned()
    }

    /// Without a language, in the node's.
    pub fn voice(&self, language: Option<Language>) -> Voice {
        let usual = lock(&self.0.settings).voice;
        Voice {
            language: language.unwrap_or(usual.language),
            ..usual
        }
    }

    pub fn attempts(&self) -> Attempts {
        Attempts(self.0.store.clone())
    }

    /// The pages leave once the batch is committed.
    pub fn add(&self, batch: &mut Batch, pages: impl IntoIterator<Item = Page>) {
        self.0.jobs.add(
            batch,
            &Vec::from_iter(pages.into_iter().map(|page| self.job(page))),
        );
    }

    fn job(&self, page: Page) -> NewJob<Page> {
        NewJob {
            lane: self
                .channel(&page.route.channel)
                .map_or(WEB, |channel| channel.provider.kind()),
            key: page.route.key(),
            label: page.label(),
            head_start: chrono::TimeDelta::days(page.level().map_or(0, |level| level as i64 + 1)),
            bytes: 0,
            payload: page,
        }
    }

    /// Sends a test page at once, with no retry and no fallback.
    pub async fn test(&self, name: &ChannelName, routes: Vec<Route>) -> Result<Vec<Tested>> {
        let Some(channel) = self.channel(name) else {
            bail!(unknown_channel(name))
        };
        // An organisation's test says nothing of the recipients of others.
        let is_networks = routes.iter().all(|route| route.organisation.is_none());
        let (mut batch, mut results) = (Batch::default(), Vec::new());
        for route in routes {
            let voice = self.voice(route.language);
            let (page, tested) =
                send_test_page(&self.0.providers, &self.0.node, &channel, route, voice).await;
            let outcome = if tested.error.is_none() {
                Outcome::Sent
            } else {
                Outcome::Failed
            };
            attempts::record(
                &mut batch,
                &page,
                voice.language,
                &page.news[0].text,
                outcome,
                tested.error.as_ref(),
            );
            results.push(tested);
        }
        if is_networks && results.iter().all(|tested| tested.error.is_none()) {
            batch.push(attempts::forget_unreached(name));
        }
        self.0.store.commit(batch).await?;
        Ok(results)
    }
}

fn voice(config: &Config) -> Voice {
    Voice {
        language: config.language,
        zone: config.zone,
    }
}

/// Leaves only the last four digits of a phone number.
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

fn unknown_channel(channel: &ChannelName) -> Cause {
    match channel.as_str() {
        WEB => cause!(
            "web-channel-untestable",
            "web is the console itself, and has nothing to try"
        ),
        _ => cause!(
            "no-such-channel",
            "this node has no channel named {channel}",
            channel
        ),
    }
}

/// Where a test goes: to those named, or else to the channel's own recipients.
pub fn test_routes(
    name: &ChannelName,
    channel: Option<&Channel>,
    to: &[String],
) -> Result<Vec<Route>, Cause> {
    let mut channel = channel.ok_or_else(|| unknown_channel(name))?.clone();
    if let Some(address) = channel.provider.address().filter(|_| !to.is_empty()) {
        channel.to = to
            .iter()
            .map(|written| address.check(written))
            .collect::<Result<_, _>>()?;
    }
    match Route::all_of(&channel) {
        none if none.is_empty() => Err(cause!(
            "channel-without-recipient",
            "channel {channel} has no `to`; name a recipient for the test",
            channel = name
        )),
        routes => Ok(routes),
    }
}

/// [`Pager::test`], for a node that is not running. The inner error is the caller's mistake.
pub async fn test_alone(
    config: &Config,
    name: &ChannelName,
    to: &[String],
) -> Result<Result<Vec<Tested>, Cause>> {
    let (providers, mut results) = (Providers::new(Clients::new(config)?), Vec::new());
    let channel = config.channels.iter().find(|channel| channel.name == *name);
    let (channel, routes) = match (channel, test_routes(name, channel, to)) {
        (Some(channel), Ok(routes)) => (channel, routes),
        (_, routes) => return Ok(routes.map(|_| results)),
    };
    for route in routes {
        let voice = Voice {
            language: route.language.unwrap_or(config.language),
            ..voice(config)
        };
        results.push(
            send_test_page(&providers, &config.node, channel, route, voice)
                .await
                .1,
        );
    }
    Ok(Ok(results))
}

async fn send_test_page(
    providers: &Providers,
    node: &Name,
    channel: &Channel,
    route: Route,
    voice: Voice,
) -> (Page, Tested) {
    let news = News {
        alert: None,
        event: Event::Test,
        level: Level::Minor,
        metric: None,
        node: node.clone(),
        text: voice.say("Towpath can reach you here").into(),
        detail: String::new(),
        at: Utc::now(),
        unwatched: false,
    };
    let page = Page {
        route,
        news: vec![news],
        console: None,
        tried: BTreeMap::new(),
    };
    let sent = providers
        .send(
            channel,
            page.route.to.as_deref(),
            &PageText::new(&page, voice),
        )
        .await;
    let tested = Tested {
        to: page.route.to.clone(),
        error: sent.err().map(|failure| failure.why),
    };
    (page, tested)
}

#[async_trait]
impl Role for Pager {
    async fn configure(&self, config: &Config) -> Result<()> {
        let mut settings = lock(&self.0.settings);
        (settings.voice, settings.from_file) = (voice(config), config.channels.clone());
        Ok(())
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        for (channel, recipient, error) in self.attempts().unreached().await? {
            if channel
                .parse()
                .is_ok_and(|name| self.channel(&name).is_some())
            {
                // A node's problems reach the console and other people's pages.
                let shown = masked(&recipient);
                let error = error.map_texts(|text| text.replace(&recipient, &shown));
                let whom = if shown.is_empty() {
                    Cause::default()
                } else {
                    cause!("channel-recipient", " for {recipient}", recipient = shown)
                };
                status.problems.push(cause!("channel-failed", "channel {channel} failed{whom}: {why}; once it is mended, run `towpath alert test {channel}`", channel, whom, why = error));
            }
        }
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        let Command::TestChannel { channel, to } = command else {
            return Ok(());
        };
        let channel = &match channel.parse::<ChannelName>() {
            Ok(channel) => channel,
            Err(why) => return replies.send(Reply::Mistaken(why)).await,
        };
        match test_routes(channel, self.channel(channel).as_ref(), to) {
            Err(why) => replies.send(Reply::Mistaken(why)).await,
            Ok(routes) => {
                for tested in self.test(channel, routes).await? {
                    replies.send(Reply::Tested(tested)).await?;
                }
                Ok(())
            }
        }
    }
}
