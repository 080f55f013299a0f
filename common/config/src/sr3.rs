//! The keys with which a subscription follows a Sarracenia feed, and a share is announced as one.

use std::time::Duration;

use towpath_wire::{Name, SharePattern, cause};

use crate::BrokerConfig;
use crate::reader::{TomlSection, choices};
use crate::value::duration::Interval;
use crate::value::path::{check_path, has_drive};
use crate::value::topic::topic_mistake;

/// Takes the place of the producer's node wherever a feed is named like a share.
const SR3_SOURCE: &str = "sr3";
const DEFAULT_EXCHANGE: &str = "xpublic";
const MAX_QUEUE_EXPIRY: Duration = Duration::from_secs(3650 * 86_400);

/// The keys of a subscription that mean nothing for a Sarracenia feed.
const NATIVE_ONLY_KEYS: [&str; 8] = [
    "from",
    "database",
    "start",
    "group",
    "via",
    "verify_every",
    "repair",
    "purpose",
];

/// The exchange on which Sarracenia's notices are published, and its broker.
#[derive(Debug, Clone, PartialEq)]
pub struct Sr3ExchangeConfig {
    pub broker: BrokerConfig,
    pub name: String,
}

/// The Sarracenia feed that a subscription follows.
#[derive(Debug, Clone, PartialEq)]
pub struct Sr3FeedConfig {
    pub exchange: Sr3ExchangeConfig,
    /// Patterns for whole routing keys.
    pub topics: Vec<String>,
    queue: Option<String>,
    /// How long the broker keeps the queue without a reader.
    pub queue_expires: Duration,
    /// The feed's folder on its producer's machine. A rename gives the old name as a path on that
    /// machine.
    pub base_dir: Option<String>,
}

/// A value of a subscription's `format`, or of a share's `announce`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NoticeFormat {
    Towpath,
    Sr3,
}

choices!(NoticeFormat: "towpath" => NoticeFormat::Towpath, "sr3" => NoticeFormat::Sr3);

impl Sr3ExchangeConfig {
    fn read(section: &mut TomlSection) -> Self {
        let name: String = section.get("exchange").unwrap_or(DEFAULT_EXCHANGE.into());
        if !(1..=255).contains(&name.len()) || name.starts_with("towpath.") {
            section.reject(
                "exchange",
                cause!(
                    "config-sr3-exchange",
                    "name one of Sarracenia's, such as 'xpublic' or 'xs_<login>'"
                ),
            );
        }
        Self {
            broker: BrokerConfig::read_addresses(section, false),
            name,
        }
    }

    /// Reads where a share is announced to Sarracenia, if it is. Towpath's own notices are
    /// published in any case.
    pub(crate) fn read_announced(section: &mut TomlSection) -> Option<Self> {
        let formats: Vec<NoticeFormat> = section.get("announce").unwrap_or_default();
        let exchange = section.read_within("sr3", Self::read);
        section.needs("sr3", "announce");
        let default = || Self {
            broker: BrokerConfig::Embedded,
            name: DEFAULT_EXCHANGE.into(),
        };
        formats
            .contains(&NoticeFormat::Sr3)
            .then(|| exchange.unwrap_or_else(default))
    }

    /// Uses the node's `broker` if the section names none. Rejects `key` if that is the embedded
    /// bus.
    pub(crate) fn default_to(&mut self, broker: &BrokerConfig, section: &TomlSection, key: &str) {
        if self.broker == BrokerConfig::Embedded {
            self.broker = broker.clone();
        }
        if self.broker == BrokerConfig::Embedded {
            section.reject(
                key,
                cause!(
                    "config-sr3-broker",
                    "Sarracenia needs RabbitMQ; give the node or this a `broker`"
                ),
            );
        }
    }
}

impl Sr3FeedConfig {
    pub(crate) fn read(section: &mut TomlSection) -> Self {
        let topics: Vec<String> = section.get("topics").unwrap_or(vec!["v03.#".into()]);
        check_topics(section, &topics);
        let queue: Option<String> = section.get("queue");
        if queue
            .as_ref()
            .is_some_and(|queue| !(1..=255).contains(&queue.len()))
        {
            section.reject(
                "queue",
                cause!("config-queue-name", "a queue's name has 1 to 255 bytes"),
            );
        }
        let queue_expires = section
            .get("queue_expires")
            .map_or(Duration::from_secs(86_400), |Interval(time)| time);
        if queue_expires > MAX_QUEUE_EXPIRY {
            section.reject(
                "queue_expires",
                cause!("config-queue-expires", "RabbitMQ takes at most '3650d'"),
            );
        }
        let base_dir: Option<String> = section.get("base_dir");
        if let Some(folder) = &base_dir {
            // The producer may run on Windows, so a drive letter is allowed here.
            let without_drive = if has_drive(folder) {
                &folder[2..]
            } else {
                folder
            };
            section.accept("base_dir", check_path(without_drive));
        }
        for key in NATIVE_ONLY_KEYS {
            if section.has(key) {
                let why = cause!(
                    "config-not-for-sr3",
                    "a Sarracenia feed has no use for this; remove it"
                );
                section.reject(key, why);
            }
        }
        Self {
            exchange: Sr3ExchangeConfig::read(section),
            topics,
            queue,
            queue_expires,
            base_dir,
        }
    }

    /// Returns the share that stands for the feed with this name.
    pub(crate) fn share(name: Name) -> SharePattern {
        SharePattern {
            source: SR3_SOURCE.parse().ok(),
            share: Some(name),
        }
    }

    /// Returns the name of the feed's queue. The default starts with `q_` and the login, because
    /// Sarracenia's brokers allow a login only such queues.
    pub fn queue(&self, node: &Name, subscription: &str) -> String {
        let default = || {
            format!(
                "q_{}.towpath.{node}.{subscription}",
                self.exchange.broker.login(node)
            )
        };
        self.queue.clone().unwrap_or_else(default)
    }
}

/// Rejects topics that could match no routing key of Sarracenia's.
fn check_topics(section: &TomlSection, topics: &[String]) {
    let is_no_key = |topic: &String| topic.len() > 255 || topic.contains('/');
    if topics.is_empty() || topics.iter().any(is_no_key) {
        let why = cause!(
            "config-sr3-topics",
            "list routing keys with dots between their words, such as 'v03.*.radar.#'"
        );
        section.reject("topics", why);
    }
    let is_partly_wild = |word: &str| word.len() > 1 && word.contains(['*', '#']);
    for topic in topics {
        let why = match topic_mistake(topic) {
            Some(why) => why,
            None if topic.split('.').any(is_partly_wild) => cause!(
                "config-topic-partly-wild",
                "has * or # inside a word; each stands for whole words, and `include` takes globs"
            ),
            None => continue,
        };
        let topic = format!("{topic:?}");
        section.reject(
            "topics",
            cause!("config-topic", "topic {topic} {why}", topic, why),
        );
    }
}
