//! `[health]`: what a node watches on its machine, and when it pages by itself.

use std::{collections::HashSet, time::Duration};

use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::{
    Channel, ChannelName,
    pattern::LIST_SIGNS,
    schema::Shape,
    section::{Section, Source},
    setting::{Fault, Interval, Setting},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Health {
    pub every: Duration,
    pub processes: Vec<Watched>,
    pub probe_every: Duration,
    /// How long the broker may be away before somebody is paged.
    pub page_after: Duration,
    /// The channels through which the node itself does that.
    pub notify: Vec<ChannelName>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Watched {
    pub name: String,
    /// Part of its command line. Without it, the program has that name.
    pub command: Option<String>,
}

const MOST_PROCESSES: usize = 200;

impl Health {
    pub(crate) fn read(top: &mut Section, channels: &[Channel]) -> Self {
        // A monitor has a rule for its broker, and would page twice.
        let all = channels
            .iter()
            .filter(|channel| channel.reaches_somebody() && !top.has("monitor"));
        let usual = Self {
            every: Duration::from_secs(300),
            processes: Vec::new(),
            probe_every: Duration::from_secs(15),
            page_after: Duration::from_secs(120),
            notify: all.map(|channel| channel.name.clone()).collect(),
        };
        let read = top.within("health", |section| {
            let every = section
                .get("every")
                .map_or(usual.every, |Interval(every)| every);
            let health = Self {
                every,
                processes: section.get("processes").unwrap_or_default(),
                probe_every: section
                    .get("probe_every")
                    .map_or(every.min(usual.probe_every), |Interval(p)| p),
                page_after: section.get("page_after").unwrap_or(usual.page_after),
                notify: section.get("notify").unwrap_or(usual.notify.clone()),
            };
            health.check(section, channels);
            health
        });
        read.unwrap_or(usual)
    }

    fn check(&self, section: &Section, channels: &[Channel]) {
        let mut names = HashSet::new();
        if let Some(twice) = self
            .processes
            .iter()
            .find(|process| !names.insert(&process.name))
        {
            section.refuse(
                "processes",
                cause!(
                    "config-process-twice",
                    "{name} is there twice; remove one",
                    name = format!("{:?}", twice.name)
                ),
            );
        }
        let is_no_name = |name: &str| name.contains(LIST_SIGNS) || name.contains(['*', '?', '\\']);
        if let Some(process) = self
            .processes
            .iter()
            .find(|one| one.command.is_none() && is_no_name(&one.name))
        {
            let why = cause!(
                "config-not-one-program",
                "is not one program's name; list each in full, or give part of its command line as `command`"
            );
            section.refuse(
                "processes",
                Cause::joined(" ", [format!("{:?}", process.name).into(), why]),
            );
        }
        if self.processes.len() > MOST_PROCESSES {
            section.refuse(
                "processes",
                cause!(
                    "config-too-many-processes",
                    "the limit is {limit} names",
                    limit = MOST_PROCESSES
                ),
            );
        }
        for name in &self.notify {
            match channels.iter().find(|channel| channel.name == *name) {
                Some(channel) if channel.reaches_somebody() => {}
                Some(_) => section.refuse(
                    "notify",
                    cause!(
                        "config-channel-reaches-nobody",
                        "channel {name} reaches nobody; give it a `to`",
                        name
                    ),
                ),
                None => section.refuse(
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

impl Setting for Watched {
    fn read(value: &DeValue, source: &Source) -> Result<Self, Fault> {
        fn form() -> Cause {
            cause!(
                "config-process",
                "write a program's name, or {example}",
                example = "{ name = \"tomcat\", command = \"part of its command line\" }"
            )
        }

        let word = |value: &DeValue| match String::read(value, source)?.trim() {
            text if (1..=200).contains(&text.len()) => Ok::<_, Fault>(text.to_owned()),
            _ => Err(form().into()),
        };
        match value
            .as_table()
            .map(|table| (table.get("name"), table.get("command"), table.len()))
        {
            None => Ok(Self {
                name: word(value)?,
                command: None,
            }),
            Some((Some(name), Some(command), 2)) => Ok(Self {
                name: word(name.get_ref())?,
                command: Some(word(command.get_ref())?),
            }),
            Some(_) => Err(form().into()),
        }
    }

    fn shape() -> Shape {
        Shape::TextOrTable(&["name", "command"])
    }
}
