//! The keys of a subscription that saves files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::DeValue;
use towpath_wire::{Name, Selector, ShareId, SharePattern, cause};

use super::SubscriptionMode;
use crate::reader::{
    BoundedNumber, ConfigSource, FromToml, TomlSection, ValueError, choices, parse_choice,
    parse_text,
};
use crate::value::duration::{IntervalOrNever, parse_duration};
use crate::value::file_pattern::read_selector;
use crate::value::path::{PathTemplate, fill_share_placeholders};
use crate::{AllowedHost, HookConfig};

/// The settings of a subscription whose destination is a folder.
#[derive(Debug, Clone, PartialEq)]
pub struct FolderDestinationConfig {
    /// The destination, which may hold `{source}` and `{share}`.
    pub path: PathBuf,
    pub selector: Selector,
    pub start: StartFrom,
    /// A file that stays unfinished at its source is saved as it grows.
    pub growing: bool,
    /// How many downloads run at once.
    pub parallel: usize,
    /// How long a failing file is retried before it is parked.
    pub retry_for: Duration,
    pub via: DownloadVia,
    /// The hosts from which it may download, besides the addresses that are allowed by default.
    pub allow_hosts: Vec<AllowedHost>,
    pub group: Option<GroupConfig>,
    /// How many earlier versions of each file are kept.
    pub keep_versions: usize,
    pub keep_for: Option<Duration>,
    pub on_saved: Option<HookConfig>,
    /// The shares of this node that publish again what the subscription saves.
    pub relayed_by: Vec<Name>,
    /// The one share that is followed, unless `from` has a `*`.
    pub(crate) only_share: Option<ShareId>,
}

/// The way by which content is downloaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DownloadVia {
    /// HTTP, or the broker while the producer's URL cannot be reached.
    Auto,
    Http,
    Broker,
}

/// The group that a subscription is a member of. Its members divide a share's files.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupConfig {
    pub name: Name,
    /// How long a member may be silent before its files go to another.
    pub lease: Duration,
}

/// Which of the files that a share already has are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StartFrom {
    All,
    Now,
    /// The files that are no older than this.
    Last(Duration),
}

impl FolderDestinationConfig {
    /// Returns the folder into which the files of the share `id` go.
    pub fn folder(&self, id: &ShareId) -> PathBuf {
        let fill = |name: &OsStr| match name.to_str() {
            Some(name) => PathBuf::from(fill_share_placeholders(name, id)),
            None => PathBuf::from(name),
        };
        self.path.iter().map(fill).collect()
    }

    /// Returns the deepest folder that holds the folders of all shares that are followed.
    pub fn base(&self) -> PathBuf {
        let is_fixed = |name: &str| !name.contains("{source}") && !name.contains("{share}");
        match &self.only_share {
            Some(id) => self.folder(id),
            None => self
                .path
                .iter()
                .take_while(|name| name.to_str().is_none_or(is_fixed))
                .collect(),
        }
    }

    /// Lists the existing folders that could each be the destination of a followed share.
    pub fn existing_folders(&self) -> Vec<PathBuf> {
        let base = self.base();
        let depth = self.path.iter().count() - base.iter().count();
        let mut folders = vec![base];
        for _ in 0..depth {
            let entries = folders
                .iter()
                .filter_map(|folder| std::fs::read_dir(folder).ok())
                .flatten();
            let paths = entries.filter_map(|entry| Some(entry.ok()?.path()));
            folders = paths.filter(|path| path.is_dir()).collect();
        }
        folders
    }

    pub(crate) fn read(
        section: &mut TomlSection,
        from: Option<&SharePattern>,
        mode: SubscriptionMode,
        topics: Vec<String>,
    ) -> Option<Self> {
        let advice = cause!(
            "config-give-destination",
            "give the folder to save in, as in path = \"incoming\", or a `database`"
        );
        let path = section
            .require("path", advice)
            .map(|PathTemplate(path)| path);
        if let Some((from, path)) = from.zip(path.as_ref()) {
            check_placeholders(section, from, path);
        }
        let selector = read_selector(section, path.as_deref(), topics);
        let start = section.get("start").unwrap_or(StartFrom::All);
        let parallel = section
            .get("parallel")
            .map_or(8, |BoundedNumber::<1, 64>(parallel)| parallel as usize);
        let retry_for = section
            .get("retry_for")
            .unwrap_or(Duration::from_secs(86_400));
        let via = section.get("via").unwrap_or(DownloadVia::Auto);
        let allow_hosts = section.get("allow_hosts").unwrap_or_default();
        let group = GroupConfig::read(section, mode);
        let growing = section
            .get("growing")
            .unwrap_or(mode == SubscriptionMode::Mirror);
        if growing && group.is_some() && mode != SubscriptionMode::Mirror {
            section.reject(
                "growing",
                cause!(
                    "config-growing-in-group",
                    "a group shares out finished files; remove `growing` or `group`"
                ),
            );
        }
        let keep_versions = section
            .get("keep_versions")
            .map_or(0, |BoundedNumber::<0, 10_000>(count)| count as usize);
        let keep_for = section.get("keep_for").and_then(|IntervalOrNever(age)| age);
        let on_saved = HookConfig::read(section);
        Some(Self {
            path: path?,
            selector: selector?,
            start,
            growing,
            parallel,
            retry_for,
            via,
            allow_hosts,
            group,
            keep_versions,
            keep_for,
            on_saved,
            relayed_by: Vec::new(),
            only_share: from?.exact(),
        })
    }
}

/// Rejects a path in which the different shares that `*` matches would get the same folder.
fn check_placeholders(section: &TomlSection, from: &SharePattern, path: &Path) {
    for (word, placeholder) in [(&from.source, "{source}"), (&from.share, "{share}")] {
        if word.is_none() && !path.to_string_lossy().contains(placeholder) {
            let why = cause!(
                "config-path-needs-placeholder",
                "needs {placeholder} in it, to keep apart the shares that * matches",
                placeholder
            );
            section.reject("path", why);
        }
    }
}

impl GroupConfig {
    fn read(section: &mut TomlSection, mode: SubscriptionMode) -> Option<Self> {
        let lease = section.get("lease").unwrap_or(Duration::from_secs(20));
        if !(Duration::from_secs(2)..=Duration::from_secs(3600)).contains(&lease) {
            section.reject(
                "lease",
                cause!("config-lease", "write a time from '2s' to '1h'"),
            );
        }
        section.needs("lease", "group");
        let name = section.get("group")?;
        if mode == SubscriptionMode::Mirror {
            section.reject(
                "group",
                cause!(
                    "config-mirror-in-group",
                    "each member gets only some files, so none can be a mirror; remove `mode`"
                ),
            );
        }
        Some(Self { name, lease })
    }
}

impl FromToml for StartFrom {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_choice(value, &[("all", Self::All), ("now", Self::Now)]).or_else(|_| {
            parse_text(value, |text| {
                parse_duration(text)
                    .map(Self::Last)
                    .map_err(|_| cause!("config-start", "write all, now, or an age such as '24h'"))
            })
        })
    }
}

choices!(DownloadVia: "auto" => Self::Auto, "http" => Self::Http, "broker" => Self::Broker);
