//! `[[share]]` with a `path`: a folder that this node publishes.

use std::path::PathBuf;
use std::time::Duration;

use towpath_wire::{Name, Selector, cause};

use super::FilePriority;
use crate::reader::{TomlSection, choices};
use crate::value::amount::BoundedSize;
use crate::value::duration::IntervalOrNever;
use crate::value::file_pattern::read_selector;
use crate::value::secret::read_token;
use crate::{ApiTokens, Sr3ExchangeConfig};

/// The settings of a share of a folder.
#[derive(Debug, Clone, PartialEq)]
pub struct ShareConfig {
    pub name: Name,
    pub path: PathBuf,
    pub selector: Selector,
    pub recursive: bool,
    pub watch: WatchMode,
    /// How long a file must stay unchanged before it is announced. If this is set, it applies even
    /// to a file that was seen to be closed.
    pub settle: Option<Duration>,
    /// The interval between scans. `None` leaves it to the producer.
    pub scan_every: Option<Duration>,
    pub skip_temporary: bool,
    /// The content travels only as packets, and the notices have no URL.
    pub via_broker: bool,
    pub hold: Option<HoldConfig>,
    pub priority: FilePriority,
    pub tokens: ApiTokens,
    /// The largest file that the HTTP API accepts, in bytes.
    pub max_upload: u64,
    /// The exchange on which the share is also announced to Sarracenia.
    pub sr3: Option<Sr3ExchangeConfig>,
    /// A subscription of this node saves into the share's folder.
    pub is_relay: bool,
    /// The subscriptions that save exactly one share into the folder: the id of each, and the
    /// subfolder that it fills.
    pub filled_by: Vec<(String, PathBuf)>,
}

/// For how long, and up to how many bytes, versions are kept for `collect` subscriptions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HoldConfig {
    pub max_age: Duration,
    pub quota: u64,
}

/// How changes in a folder are noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatchMode {
    Auto,
    Events,
    Poll,
}

impl ShareConfig {
    pub(super) fn read(section: &mut TomlSection) -> Option<Self> {
        let name = section.require(
            "name",
            cause!(
                "config-give-share-name",
                "name the share, as in name = \"grid\""
            ),
        );
        let path: Option<PathBuf> = section.require(
            "path",
            cause!(
                "config-give-share-path",
                "give the folder to share, as in path = \"products\", or a `database`"
            ),
        );
        let selector = read_selector(section, path.as_deref(), Vec::new());
        let recursive = section.get("recursive").unwrap_or(true);
        let watch = section.get("watch").unwrap_or(WatchMode::Auto);
        let settle = section.get("settle");
        let scan_every = read_scan_interval(section);
        let skip_temporary = section.get("skip_temporary").unwrap_or(true);
        let via_broker = section.get("via").is_some_and(|ViaBroker(broker)| broker);
        let quota = section
            .get("hold_quota")
            .map_or(10 << 30, |BoundedSize::<1, { u64::MAX }>(quota)| quota);
        let hold = section
            .get("hold")
            .and_then(|IntervalOrNever(hold)| hold)
            .map(|at_most| HoldConfig {
                max_age: at_most,
                quota,
            });
        section.needs("hold_quota", "hold");
        let priority = FilePriority::read(section, path.as_deref());
        let tokens = ApiTokens {
            read: read_token(section, "read_token"),
            write: read_token(section, "write_token"),
        };
        let max_upload = section
            .get("max_upload")
            .map_or(10 << 30, |BoundedSize::<1, { u64::MAX }>(size)| size);
        section.needs("max_upload", "write_token");
        let sr3 = Sr3ExchangeConfig::read_announced(section);
        if sr3.is_some() && via_broker {
            section.reject(
                "announce",
                cause!(
                    "config-sr3-via",
                    "Sarracenia downloads over HTTP; remove `via`"
                ),
            );
        }
        Some(Self {
            name: name?,
            path: path?,
            selector: selector?,
            recursive,
            watch,
            settle,
            scan_every,
            skip_temporary,
            via_broker,
            hold,
            priority,
            tokens,
            max_upload,
            sr3,
            is_relay: false,
            filled_by: Vec::new(),
        })
    }
}

/// Reads `scan_every`, which cannot be `never`.
fn read_scan_interval(section: &mut TomlSection) -> Option<Duration> {
    let IntervalOrNever(interval) = section.get("scan_every")?;
    if interval.is_none() {
        let why = cause!(
            "config-scans-off",
            "scans find what events miss and cannot be turned off; try '7d'"
        );
        section.reject("scan_every", why);
    }
    interval
}

choices!(WatchMode: "auto" => Self::Auto, "events" => Self::Events, "poll" => Self::Poll);

/// The value of a share's `via`.
#[derive(Clone, Copy)]
struct ViaBroker(bool);

choices!(ViaBroker: "http" => Self(false), "broker" => Self(true));
