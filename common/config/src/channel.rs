//! `[[channel]]`: a way to reach people.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::{Cause, cause};
use url::Url;

use crate::{
    Language, Secret,
    schema::ValueShape,
    secret::SecretUrl,
    section::{ConfigSource, TomlSection},
    setting::{
        BoundedNumber, FromToml, Interval, ValueError, choices, parse_choice, parse_duration,
        parse_text,
    },
};

/// The channel that every monitor has: its open consoles.
pub const WEB: &str = "web";

#[derive(Debug, Clone, PartialEq)]
pub struct Channel {
    pub name: ChannelName,
    pub provider: Provider,
    /// Whom it reaches when no contact is meant.
    pub to: Vec<String>,
    pub language: Option<Language>,
    /// In place of the provider's usual limits.
    pub rate: Option<Quota>,
    pub size: Option<usize>,
    pub fallback: Option<ChannelName>,
    /// How long one try may take, and how long a page may keep failing before it goes to the fallback.
    pub timeout: Duration,
}

/// Letters and digits of any script, hyphens and underscores.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChannelName(String);

impl ChannelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ChannelName {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        if (1..=60).contains(&text.chars().count()) && text.chars().all(is_allowed) {
            Ok(Self(text.to_owned()))
        } else {
            Err(cause!(
                "config-channel-name",
                "a channel's name has 1 to 60 letters, digits, hyphens or underscores"
            ))
        }
    }
}

impl TryFrom<String> for ChannelName {
    type Error = Cause;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromToml for ChannelName {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, str::parse)
    }
}

/// `api` is where the provider's paths start.
#[derive(Debug, Clone, PartialEq)]
pub enum Provider {
    WecomRobot {
        url: Secret,
    },
    WecomApp {
        api: Url,
        corp_id: String,
        agent_id: u32,
        secret: Secret,
    },
    WechatOfficial {
        api: Url,
        app_id: String,
        secret: Secret,
        template: Template,
    },
    AliyunSms {
        api: Url,
        key_id: String,
        secret: Secret,
        sign_name: String,
        template: Template,
    },
    TwilioSms {
        api: Url,
        account: String,
        secret: Secret,
        from: String,
    },
    Gammu {
        config: PathBuf,
    },
    Webhook {
        url: Secret,
        secret: Option<Secret>,
    },
}

/// A text that the provider has approved, and what goes into each of its fields.
#[derive(Debug, Clone, PartialEq)]
pub struct Template {
    pub id: String,
    pub fields: BTreeMap<String, Part>,
}

/// A part of a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Level,
    Node,
    Text,
    Count,
    Time,
}

/// What a channel needs to know of a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Phone,
    Wecom,
    Openid,
}

/// So many pages in so much time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub pages: u32,
    pub per: Duration,
}

impl Address {
    pub(crate) const ALL: [Self; 3] = [Self::Phone, Self::Wecom, Self::Openid];

    /// A contact's key for it.
    pub fn key(self) -> &'static str {
        ["phone", "wecom", "openid"][self as usize]
    }

    /// Gives it in the form that providers take.
    pub fn check(self, written: &str) -> Result<String, Cause> {
        if self != Self::Phone {
            let is_id = |c: char| c.is_ascii_alphanumeric() || "_-@.".contains(c);
            let id = Some(written.trim())
                .filter(|id| (1..=64).contains(&id.len()) && id.chars().all(is_id));
            return id.map(str::to_owned).ok_or_else(|| {
                cause!(
                    "config-user-id",
                    "write one user's id, in letters, digits and _ - @ ."
                )
            });
        }
        let number = written.replace([' ', '-', '(', ')'], "");
        let digits = number.strip_prefix('+').unwrap_or(&number);
        let is_number =
            (3..=20).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then_some(number).ok_or_else(|| {
            cause!(
                "config-phone-number",
                "write one phone number, such as '+8613800000000'"
            )
        })
    }
}

type ProviderReader = fn(&mut TomlSection) -> Option<Provider>;

impl Provider {
    pub const KINDS: [&str; 7] = [
        "wecom-robot",
        "wecom-app",
        "wechat-official",
        "aliyun-sms",
        "twilio-sms",
        "gammu",
        "webhook",
    ];

    const READERS: [ProviderReader; 7] = [
        |section| {
            section
                .require(
                    "url",
                    cause!("config-give-robot-url", "copy the robot's webhook address"),
                )
                .map(|SecretUrl(url)| Self::WecomRobot { url })
        },
        |section| {
            let (api, secret) = (
                read_api_url(section, "https://qyapi.weixin.qq.com"),
                read_secret(section),
            );
            let corp_id = section.require(
                "corp_id",
                cause!("config-give-corp-id", "give the company's id"),
            );
            let BoundedNumber::<1, { u32::MAX }>(agent_id) = section.require(
                "agent_id",
                cause!("config-give-agent-id", "give the application's id"),
            )?;
            Some(Self::WecomApp {
                api: api?,
                corp_id: corp_id?,
                agent_id,
                secret: secret?,
            })
        },
        |section| {
            let (api, secret) = (
                read_api_url(section, "https://api.weixin.qq.com"),
                read_secret(section),
            );
            let (app_id, template) = (
                section.require(
                    "app_id",
                    cause!("config-give-app-id", "give the account's AppID"),
                ),
                read_template(section),
            );
            Some(Self::WechatOfficial {
                api: api?,
                app_id: app_id?,
                secret: secret?,
                template: template?,
            })
        },
        |section| {
            let (api, secret) = (
                read_api_url(section, "https://dysmsapi.aliyuncs.com"),
                read_secret(section),
            );
            let (key_id, template) = (
                section.require(
                    "key_id",
                    cause!("config-give-key-id", "give the AccessKey ID"),
                ),
                read_template(section),
            );
            let sign_name = section.require(
                "sign_name",
                cause!("config-give-sign-name", "give the approved sender name"),
            )?;
            Some(Self::AliyunSms {
                api: api?,
                key_id: key_id?,
                secret: secret?,
                sign_name,
                template: template?,
            })
        },
        |section| {
            let (api, secret) = (
                read_api_url(section, "https://api.twilio.com"),
                read_secret(section),
            );
            let account = section.require(
                "account",
                cause!("config-give-account", "give the account's SID"),
            );
            let from = section.require(
                "from",
                cause!(
                    "config-give-sender",
                    "give the sender's number, or a messaging service's SID"
                ),
            )?;
            Some(Self::TwilioSms {
                api: api?,
                account: account?,
                secret: secret?,
                from,
            })
        },
        |section| {
            Some(Self::Gammu {
                config: section.get("config").unwrap_or("/etc/gammu-smsdrc".into()),
            })
        },
        |section| {
            let secret = section.get("secret");
            section
                .require(
                    "url",
                    cause!("config-give-webhook-url", "give the address to post to"),
                )
                .map(|SecretUrl(url)| Self::Webhook { url, secret })
        },
    ];

    pub fn kind(&self) -> &'static str {
        Self::KINDS[match self {
            Self::WecomRobot { .. } => 0,
            Self::WecomApp { .. } => 1,
            Self::WechatOfficial { .. } => 2,
            Self::AliyunSms { .. } => 3,
            Self::TwilioSms { .. } => 4,
            Self::Gammu { .. } => 5,
            Self::Webhook { .. } => 6,
        }]
    }

    /// `None` for one that posts to a fixed place.
    pub fn address(&self) -> Option<Address> {
        match self {
            Self::WecomRobot { .. } | Self::Webhook { .. } => None,
            Self::WecomApp { .. } => Some(Address::Wecom),
            Self::WechatOfficial { .. } => Some(Address::Openid),
            Self::AliyunSms { .. } | Self::TwilioSms { .. } | Self::Gammu { .. } => {
                Some(Address::Phone)
            }
        }
    }
}

fn read_api_url(section: &mut TomlSection, default: &str) -> Option<Url> {
    section
        .get("url")
        .map_or(default.parse().ok(), |SecretUrl(url)| {
            url.reveal().parse().ok()
        })
}

fn read_secret(section: &mut TomlSection) -> Option<Secret> {
    section.require(
        "secret",
        cause!(
            "config-give-secret",
            "give the provider's secret, as in secret = \"{example}\"",
            example = "${SECRET}"
        ),
    )
}

fn read_template(section: &mut TomlSection) -> Option<Template> {
    let fields = section.read_named("fields", |section, name| section.get(name));
    if !section.has("fields") {
        let advice = cause!(
            "config-give-template-fields",
            "say what goes into the template, as in {example}",
            example = "{ host = \"node\", msg = \"text\" }"
        );
        section.reject_missing("fields", advice);
    }
    Some(Template {
        id: section.require(
            "template",
            cause!("config-give-template", "give the approved template's id"),
        )?,
        fields,
    })
}

impl Channel {
    pub fn reaches_somebody(&self) -> bool {
        self.provider.address().is_none() || !self.to.is_empty()
    }

    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let name: Option<ChannelName> = section.require(
            "name",
            cause!(
                "config-give-channel-name",
                "name the channel, as in name = \"duty\""
            ),
        );
        if name
            .as_ref()
            .is_some_and(|name| name.as_str().eq_ignore_ascii_case(WEB))
        {
            section.reject(
                "name",
                cause!(
                    "config-channel-named-web",
                    "web is the console, which every monitor has; choose another name"
                ),
            );
        }
        let Some(ProviderKind(read)) = section.require(
            "kind",
            cause!(
                "config-choose",
                "choose one of {choices}",
                choices = Provider::KINDS.join(", ")
            ),
        ) else {
            section.ignore_remaining_keys();
            return None;
        };
        let provider = read(section);
        let to: Vec<String> = section.get("to").unwrap_or_default();
        let (language, rate, fallback) = (
            section.get("language"),
            section.get("rate"),
            section.get("fallback"),
        );
        let size = section
            .get("size")
            .map(|BoundedNumber::<6, 1_000_000>(size)| size as usize);
        let timeout = section.get("timeout").map(|Interval(timeout)| timeout);
        if fallback.is_some() && fallback == name {
            section.reject(
                "fallback",
                cause!(
                    "config-own-fallback",
                    "a channel cannot stand in for itself; name another"
                ),
            );
        }
        let provider = provider?;
        let check = |written: &String| match provider.address() {
            Some(address) => address.check(written),
            None => Err(cause!(
                "config-channel-without-recipients",
                "this kind of channel posts to its `url`; remove the key"
            )),
        };
        let to = to
            .iter()
            .map(check)
            .collect::<Result<_, _>>()
            .map_err(|why| section.reject("to", why))
            .ok()?;
        // The modem's daemon looks at its outbox only twice a minute.
        let default = Duration::from_secs(if matches!(provider, Provider::Gammu { .. }) {
            120
        } else {
            30
        });
        Some(Self {
            name: name?,
            provider,
            to,
            language,
            rate,
            size,
            fallback,
            timeout: timeout.unwrap_or(default),
        })
    }

    pub(crate) fn read_all(root: &mut TomlSection) -> Vec<Self> {
        let channels = root.read_each("channel", Self::read);
        let is_whole = channels.len() == root.count("channel");
        for (channel, section) in channels.iter().filter(|_| is_whole && !root.has("monitor")) {
            let is_known =
                |name: &&ChannelName| channels.iter().any(|(other, _)| other.name == **name);
            if let Some(name) = channel.fallback.as_ref().filter(|name| !is_known(name)) {
                section.reject(
                    "fallback",
                    cause!(
                        "config-unknown-fallback",
                        "no [[channel]] is named {name}",
                        name
                    ),
                );
            }
        }
        crate::section::reject_duplicates(channels, "name", |channel| channel.name.to_string())
    }
}

struct ProviderKind(ProviderReader);

impl FromToml for ProviderKind {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_choice(
            value,
            &Vec::from_iter(Provider::KINDS.into_iter().zip(Provider::READERS)),
        )
        .map(Self)
    }

    fn shape() -> ValueShape {
        ValueShape::Word(Provider::KINDS.into())
    }
}

choices!(Part: "level" => Self::Level, "node" => Self::Node, "text" => Self::Text, "count" => Self::Count, "time" => Self::Time);

impl FromToml for Quota {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let parse = |text: &str| {
            let (pages, per) = text.split_once('/')?;
            let per = parse_duration(per)
                .or_else(|_| parse_duration(&format!("1{}", per.trim())))
                .ok()?;
            let pages = pages.trim().parse().ok().filter(|&pages| pages > 0)?;
            (1..=86_400)
                .contains(&per.as_secs())
                .then_some(Self { pages, per })
        };
        parse_text(value, |text| {
            parse(text).ok_or_else(|| {
                cause!(
                    "config-quota",
                    "write pages per time, up to a day, such as '20/m' or '50/d'"
                )
            })
        })
    }
}
