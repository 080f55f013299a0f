//! The services through which a channel can send, and the keys of each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use toml::de::DeValue;
use towpath_wire::cause;
use url::Url;

use super::AddressKind;
use crate::SecretText;
use crate::reader::{
    BoundedNumber, ConfigSource, FromToml, TomlSection, ValueError, ValueShape, choices,
    parse_choice,
};
use crate::value::secret::SecretUrl;

/// A service and its credentials. `api` is the URL at which the provider's paths start.
#[derive(Debug, Clone, PartialEq)]
pub enum ProviderConfig {
    WecomRobot {
        url: SecretText,
    },
    WecomApp {
        api: Url,
        corp_id: String,
        agent_id: u32,
        secret: SecretText,
    },
    WechatOfficial {
        api: Url,
        app_id: String,
        secret: SecretText,
        template: PageTemplate,
    },
    AliyunSms {
        api: Url,
        key_id: String,
        secret: SecretText,
        sign_name: String,
        template: PageTemplate,
    },
    TwilioSms {
        api: Url,
        account: String,
        secret: SecretText,
        from: String,
    },
    Gammu {
        config: PathBuf,
    },
    Webhook {
        url: SecretText,
        secret: Option<SecretText>,
    },
}

/// A message text that the provider has approved, and what goes into each of its fields.
#[derive(Debug, Clone, PartialEq)]
pub struct PageTemplate {
    pub id: String,
    pub fields: BTreeMap<String, PagePart>,
}

/// The part of a page that fills a field of a template.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PagePart {
    Level,
    Node,
    Text,
    Count,
    Time,
}

impl ProviderConfig {
    /// The values of `kind`.
    pub const KINDS: [&str; 7] = [
        "wecom-robot",
        "wecom-app",
        "wechat-official",
        "aliyun-sms",
        "twilio-sms",
        "gammu",
        "webhook",
    ];

    /// The reader of each of [`Self::KINDS`], in the same order. A reader gets all its keys before
    /// it gives up, so that every mistake is reported.
    const READERS: [ProviderReader; 7] = [
        read_wecom_robot,
        read_wecom_app,
        read_wechat_official,
        read_aliyun_sms,
        read_twilio_sms,
        read_gammu,
        read_webhook,
    ];

    /// The value of `kind` for this provider.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::WecomRobot { .. } => "wecom-robot",
            Self::WecomApp { .. } => "wecom-app",
            Self::WechatOfficial { .. } => "wechat-official",
            Self::AliyunSms { .. } => "aliyun-sms",
            Self::TwilioSms { .. } => "twilio-sms",
            Self::Gammu { .. } => "gammu",
            Self::Webhook { .. } => "webhook",
        }
    }

    /// The kind of address that the provider sends to, or `None` if it posts to a fixed place.
    pub fn address_kind(&self) -> Option<AddressKind> {
        match self {
            Self::WecomRobot { .. } | Self::Webhook { .. } => None,
            Self::WecomApp { .. } => Some(AddressKind::Wecom),
            Self::WechatOfficial { .. } => Some(AddressKind::Openid),
            Self::AliyunSms { .. } | Self::TwilioSms { .. } | Self::Gammu { .. } => {
                Some(AddressKind::Phone)
            }
        }
    }
}

pub(super) type ProviderReader = fn(&mut TomlSection) -> Option<ProviderConfig>;

/// The value of `kind`, as the function that reads the provider's other keys.
pub(super) struct ProviderKind(pub(super) ProviderReader);

impl FromToml for ProviderKind {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_choice(
            value,
            &Vec::from_iter(
                ProviderConfig::KINDS
                    .into_iter()
                    .zip(ProviderConfig::READERS),
            ),
        )
        .map(Self)
    }

    fn shape() -> ValueShape {
        ValueShape::Word(ProviderConfig::KINDS.into())
    }
}

fn read_wecom_robot(section: &mut TomlSection) -> Option<ProviderConfig> {
    let advice = cause!("config-give-robot-url", "copy the robot's webhook address");
    let SecretUrl(url) = section.require("url", advice)?;
    Some(ProviderConfig::WecomRobot { url })
}

fn read_wecom_app(section: &mut TomlSection) -> Option<ProviderConfig> {
    let api = read_api_url(section, "https://qyapi.weixin.qq.com");
    let secret = read_secret(section);
    let advice = cause!("config-give-corp-id", "give the company's id");
    let corp_id = section.require("corp_id", advice);
    let advice = cause!("config-give-agent-id", "give the application's id");
    let BoundedNumber::<1, { u32::MAX }>(agent_id) = section.require("agent_id", advice)?;
    Some(ProviderConfig::WecomApp {
        api: api?,
        corp_id: corp_id?,
        agent_id,
        secret: secret?,
    })
}

fn read_wechat_official(section: &mut TomlSection) -> Option<ProviderConfig> {
    let api = read_api_url(section, "https://api.weixin.qq.com");
    let secret = read_secret(section);
    let advice = cause!("config-give-app-id", "give the account's AppID");
    let app_id = section.require("app_id", advice);
    let template = read_template(section);
    Some(ProviderConfig::WechatOfficial {
        api: api?,
        app_id: app_id?,
        secret: secret?,
        template: template?,
    })
}

fn read_aliyun_sms(section: &mut TomlSection) -> Option<ProviderConfig> {
    let api = read_api_url(section, "https://dysmsapi.aliyuncs.com");
    let secret = read_secret(section);
    let advice = cause!("config-give-key-id", "give the AccessKey ID");
    let key_id = section.require("key_id", advice);
    let template = read_template(section);
    let advice = cause!("config-give-sign-name", "give the approved sender name");
    let sign_name = section.require("sign_name", advice)?;
    Some(ProviderConfig::AliyunSms {
        api: api?,
        key_id: key_id?,
        secret: secret?,
        sign_name,
        template: template?,
    })
}

fn read_twilio_sms(section: &mut TomlSection) -> Option<ProviderConfig> {
    let api = read_api_url(section, "https://api.twilio.com");
    let secret = read_secret(section);
    let advice = cause!("config-give-account", "give the account's SID");
    let account = section.require("account", advice);
    let advice = cause!(
        "config-give-sender",
        "give the sender's number, or a messaging service's SID"
    );
    let from = section.require("from", advice)?;
    Some(ProviderConfig::TwilioSms {
        api: api?,
        account: account?,
        secret: secret?,
        from,
    })
}

fn read_gammu(section: &mut TomlSection) -> Option<ProviderConfig> {
    let config = section.get("config").unwrap_or("/etc/gammu-smsdrc".into());
    Some(ProviderConfig::Gammu { config })
}

fn read_webhook(section: &mut TomlSection) -> Option<ProviderConfig> {
    let secret = section.get("secret");
    let advice = cause!("config-give-webhook-url", "give the address to post to");
    let SecretUrl(url) = section.require("url", advice)?;
    Some(ProviderConfig::Webhook { url, secret })
}

/// Reads `url`, which replaces the provider's public address.
fn read_api_url(section: &mut TomlSection, default: &str) -> Option<Url> {
    section
        .get("url")
        .map_or(default.parse().ok(), |SecretUrl(url)| {
            url.reveal().parse().ok()
        })
}

fn read_secret(section: &mut TomlSection) -> Option<SecretText> {
    section.require(
        "secret",
        cause!(
            "config-give-secret",
            "give the provider's secret, as in secret = \"{example}\"",
            example = "${SECRET}"
        ),
    )
}

fn read_template(section: &mut TomlSection) -> Option<PageTemplate> {
    let fields = section.read_named("fields", |section, name| section.get(name));
    if !section.has("fields") {
        let advice = cause!(
            "config-give-template-fields",
            "say what goes into the template, as in {example}",
            example = "{ host = \"node\", msg = \"text\" }"
        );
        section.reject_missing("fields", advice);
    }
    Some(PageTemplate {
        id: section.require(
            "template",
            cause!("config-give-template", "give the approved template's id"),
        )?,
        fields,
    })
}

choices!(PagePart: "level" => Self::Level, "node" => Self::Node, "text" => Self::Text, "count" => Self::Count, "time" => Self::Time);
