//! The fields of each kind of setting. Their names are the keys of the config file.

use towpath_config::{Level, Metric, Provider};
use towpath_words::Voice;

use crate::{alerts::wording, settings::Kind};

#[derive(Default)]
pub(super) struct SettingField {
    pub(super) key: &'static str,
    pub(super) label: &'static str,
    pub(super) example: &'static str,
    /// How the script turns its text into JSON: list, table, number, flag, or as it is. A secret is not shown.
    pub(super) form: &'static str,
    /// Values with their names.
    pub(super) choices: Vec<(&'static str, &'static str)>,
    /// The kinds of channel that have it. Empty for all.
    pub(super) channel_kinds: &'static str,
    /// The id of the list of names that it offers.
    pub(super) suggestions: &'static str,
    pub(super) is_column: bool,
}

impl SettingField {
    fn new(key: &'static str, label: &'static str, example: &'static str) -> Self {
        Self {
            key,
            label,
            example,
            ..Self::default()
        }
    }

    fn choice(
        key: &'static str,
        label: &'static str,
        choices: impl IntoIterator<Item = (&'static str, &'static str)>,
    ) -> Self {
        Self {
            choices: choices.into_iter().collect(),
            ..Self::new(key, label, "")
        }
    }

    /// The name of a choice, or else the value as it is.
    pub(super) fn display_value(&self, value: String) -> String {
        self.choices
            .iter()
            .find(|(choice, _)| *choice == value)
            .map_or(value, |(_, name)| (*name).to_owned())
    }

    fn form(self, form: &'static str) -> Self {
        Self { form, ..self }
    }

    fn channel_kinds(self, channel_kinds: &'static str) -> Self {
        Self {
            channel_kinds,
            ..self
        }
    }

    fn suggestions(self, suggestions: &'static str) -> Self {
        Self {
            suggestions,
            ..self
        }
    }

    fn column(self) -> Self {
        Self {
            is_column: true,
            ..self
        }
    }
}

/// An organisation's escalation cannot name channels.
pub(super) fn fields(kind: Kind, voice: Voice, is_for_organisation: bool) -> Vec<SettingField> {
    let (say, text) = (|phrase| voice.say(phrase), SettingField::new);
    let by_level = |example, form| {
        Level::ALL.map(|level| {
            text(level.name(), voice.level(level), example)
                .form(form)
                .column()
        })
    };
    let level = || {
        SettingField::choice(
            "level",
            say("Level"),
            [Level::Major, Level::Critical, Level::Minor]
                .map(|level| (level.name(), voice.level(level))),
        )
    };
    let language = || {
        SettingField::choice(
            "language",
            say("Language"),
            [("", ""), ("en", "English"), ("zh", "中文")],
        )
    };
    let name = |example| text("name", say("Name"), example).column();
    match kind {
        Kind::Rule => {
            let metrics = Metric::ALL
                .iter()
                .filter(|metric| !metric.is_expected())
                .map(|metric| (metric.name(), wording::name(*metric, voice)));
            let about = [
                SettingField::choice("metric", say("Metric"), metrics).column(),
                text("node", say("Node"), say("all"))
                    .suggestions("nodes")
                    .column(),
                text("subject", say("Subject"), say("a disk, process or share"))
                    .suggestions("subjects")
                    .column(),
            ];
            let rest = [
                text("for", say("For at least"), "10m").column(),
                text("margin", say("Recovery margin"), say("a twentieth")),
                SettingField::choice(
                    "below",
                    say("Bad values are"),
                    [
                        ("", say("as usual")),
                        ("false", say("high")),
                        ("true", say("low")),
                    ],
                )
                .form("flag"),
                SettingField::choice(
                    "enabled",
                    say("State"),
                    [("", say("on")), ("false", say("off"))],
                )
                .form("flag")
                .column(),
            ];
            about
                .into_iter()
                .chain(by_level("", ""))
                .chain(rest)
                .collect()
        }
        Kind::Expect => vec![
            name(""),
            text("share", say("Share"), "centre.grid")
                .suggestions("shares")
                .column(),
            text("at", say("Saved by"), say("announced is enough"))
                .suggestions("nodes")
                .column(),
            text("files", say("Files"), "*_%Y%m%d_*.grb2").column(),
            text("table", say("Table"), ""),
            text("count", say("Count"), "81").form("number").column(),
            text("by", say("Each day by"), "08:30").column(),
            text("days_back", say("Dated days before"), "0").form("number"),
            text("every", say("Or at least every"), "10m").column(),
            text("zone", say("Time zone"), voice.zone.name()),
            level().column(),
        ],
        Kind::Contact => {
            let who = [
                name(""),
                text("phone", say("Phone"), "+8613800000000").column(),
                text("wecom", say("WeCom user"), ""),
                text("openid", say("WeChat OpenID"), ""),
                language(),
                text("nodes", say("Nodes"), say("all"))
                    .suggestions("nodes")
                    .form("list")
                    .column(),
                text("shares", say("Shares"), say("all"))
                    .suggestions("shares")
                    .form("list")
                    .column(),
            ];
            who.into_iter()
                .chain(by_level(say("channels"), "list").map(|field| field.suggestions("channels")))
                .collect()
        }
        Kind::Escalation => vec![
            text("after", say("Unacknowledged for"), "15m").column(),
            SettingField {
                label: say("From level"),
                ..level()
            }
            .column(),
            text(
                "to",
                if is_for_organisation {
                    say("Contacts")
                } else {
                    say("Contacts and channels")
                },
                "",
            )
            .suggestions("recipients")
            .form("list")
            .column(),
        ],
        Kind::Channel => vec![
            name("duty"),
            SettingField::choice(
                "kind",
                say("Kind"),
                Provider::KINDS.map(|kind| (kind, kind)),
            )
            .column(),
            text("url", say("Address"), "https://…")
                .channel_kinds("wecom-robot webhook")
                .form("secret"),
            text("url", say("Address"), say("the provider's"))
                .channel_kinds("wecom-app wechat-official aliyun-sms twilio-sms"),
            text("corp_id", "CorpID", "").channel_kinds("wecom-app"),
            text("agent_id", "AgentID", "1000002")
                .channel_kinds("wecom-app")
                .form("number"),
            text("app_id", "AppID", "").channel_kinds("wechat-official"),
            text("key_id", "AccessKey ID", "").channel_kinds("aliyun-sms"),
            text("account", "Account SID", "").channel_kinds("twilio-sms"),
            text("secret", say("Secret"), "")
                .channel_kinds("wecom-app wechat-official aliyun-sms twilio-sms webhook")
                .form("secret"),
            text("from", say("Sender"), "+15005550006").channel_kinds("twilio-sms"),
            text("sign_name", say("Sender"), "").channel_kinds("aliyun-sms"),
            text("template", say("Template"), "").channel_kinds("wechat-official aliyun-sms"),
            text("fields", say("Template fields"), "host=node, msg=text")
                .channel_kinds("wechat-official aliyun-sms")
                .form("table"),
            text("config", say("Gammu's config file"), "/etc/gammu-smsdrc").channel_kinds("gammu"),
            text("to", say("Recipients"), "")
                .channel_kinds("wecom-app wechat-official aliyun-sms twilio-sms gammu")
                .form("list")
                .column(),
            text("fallback", say("Fallback"), "")
                .suggestions("channels")
                .column(),
            language(),
            text("rate", say("Rate limit"), "20/m"),
            text("size", say("Size limit"), "").form("number"),
            text("timeout", say("Timeout"), "30s"),
        ],
    }
}
