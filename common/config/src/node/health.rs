//! `[health]`: what a node watches on its machine, and when it pages by itself.

use std::collections::HashSet;
use std::time::Duration;

use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, ValueShape};
use crate::value::duration::Interval;
use crate::value::pattern_mistakes::LIST_SEPARATORS;
use crate::{ChannelConfig, ChannelName};

/// The settings for a node's health reports.
#[derive(Debug, Clone, PartialEq)]
pub struct HealthConfig {
    /// The interval between samples of the machine.
    pub every: Duration,
    pub processes: Vec<WatchedProcess>,
    /// The interval between heartbeats, which test the broker.
    pub probe_every: Duration,
    /// How long the broker may be unreachable before somebody is paged.
    pub page_after: Duration,
    /// The channels through which the node itself sends that page.
    pub notify: Vec<ChannelName>,
}

/// A program whose processes are sampled.
#[derive(Debug, Clone, PartialEq)]
pub struct WatchedProcess {
    pub name: String,
    /// A part of the command line that identifies the processes. Without it, `name` is the
    /// program's name.
    pub command: Option<String>,
}

const MAX_PROCESSES: usize = 200;

impl HealthConfig {
    pub(crate) fn read(root: &mut TomlSection, channels: &[ChannelConfig]) -> Self {
        // A monitor has a rule for its broker. If its node paged too, people would be paged twice.
        let pages_by_default =
            |channel: &&ChannelConfig| channel.has_recipients() && !root.has("monitor");
        let default_channels = channels.iter().filter(pages_by_default);
        let default = Self {
            every: Duration::from_secs(300),
            processes: Vec::new(),
            probe_every: Duration::from_secs(15),
            page_after: Duration::from_secs(120),
            notify: default_channels
                .map(|channel| channel.name.clone())
                .collect(),
        };
        let read = root.read_within("health", |section| {
            let every = section
                .get("every")
                .map_or(default.every, |Interval(every)| every);
            let health = Self {
                every,
                processes: section.get("processes").unwrap_or_default(),
                probe_every: section
                    .get("probe_every")
                    .map_or(every.min(default.probe_every), |Interval(time)| time),
                page_after: section.get("page_after").unwrap_or(default.page_after),
                notify: section.get("notify").unwrap_or(default.notify.clone()),
            };
            health.check_processes(section);
            health.check_channels(section, channels);
            health
        });
        read.unwrap_or(default)
    }

    fn check_processes(&self, section: &TomlSection) {
        let mut names = HashSet::new();
        if let Some(twice) = self
            .processes
            .iter()
            .find(|process| !names.insert(&process.name))
        {
            section.reject(
                "processes",
                cause!(
                    "config-process-twice",
                    "{name} is there twice; remove one",
                    name = format!("{:?}", twice.name)
                ),
            );
        }
        let is_no_name =
            |name: &str| name.contains(LIST_SEPARATORS) || name.contains(['*', '?', '\\']);
        if let Some(process) = self
            .processes
            .iter()
            .find(|one| one.command.is_none() && is_no_name(&one.name))
        {
            let why = cause!(
                "config-not-one-program",
                "is not one program's name; list each in full, or give part of its command line as `command`"
            );
            section.reject(
                "processes",
                Cause::joined(" ", [format!("{:?}", process.name).into(), why]),
            );
        }
        if self.processes.len() > MAX_PROCESSES {
            section.reject(
                "processes",
                cause!(
                    "config-too-many-processes",
                    "the limit is {limit} names",
                    limit = MAX_PROCESSES
                ),
            );
        }
    }

    fn check_channels(&self, section: &TomlSection, channels: &[ChannelConfig]) {
        for name in &self.notify {
            match channels.iter().find(|channel| channel.name == *name) {
                Some(channel) if channel.has_recipients() => {}
                Some(_) => section.reject(
                    "notify",
                    cause!(
                        "config-channel-reaches-nobody",
                        "channel {name} reaches nobody; give it a `to`",
                        name
                    ),
                ),
                None => section.reject(
                    "notify",
                    cause!(
                        "config-unknown-channel",
                        "no [[channel]] of this node is named {name}",
                        name
                    ),
                ),
            }
        }
    }
}

impl FromToml for WatchedProcess {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        fn expected_format() -> Cause {
            cause!(
                "config-process",
                "write a program's name, or {example}",
                example = "{ name = \"tomcat\", command = \"part of its command line\" }"
            )
        }

        let word = |value: &DeValue| match String::read(value, source)?.trim() {
            text if (1..=200).contains(&text.len()) => Ok::<_, ValueError>(text.to_owned()),
            _ => Err(expected_format().into()),
        };
        let Some(table) = value.as_table() else {
            return Ok(Self {
                name: word(value)?,
                command: None,
            });
        };
        match (table.get("name"), table.get("command")) {
            (Some(name), Some(command)) if table.len() == 2 => Ok(Self {
                name: word(name.get_ref())?,
                command: Some(word(command.get_ref())?),
            }),
            _ => Err(expected_format().into()),
        }
    }

    fn shape() -> ValueShape {
        ValueShape::TextOrTable(&["name", "command"])
    }
}
