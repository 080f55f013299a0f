//! The fields of each kind of setting. Their names are the keys of the config file.

use towpath_config::{Level, Metric, Provider};
use towpath_words::Voice;

use crate::{alerts::wording, settings::Kind};

#[derive(Default)]
pub(in crate::console) struct Field {
    pub(in crate::console) key: &'static str,
    pub(in crate::console) label: &'static str,
    pub(super) example: &'static str,
    /// How the script turns its text into JSON: list, table, number, flag, or as it is. A secret is not shown.
    pub(super) form: &'static str,
    /// Values with their names.
    pub(super) choices: Vec<(&'static str, &'static str)>,
    /// The kinds of channel that have it. Empty for all.
    pub(super) only: &'static str,
    /// The id of the list of names that it offers.
    pub(super) offers: &'static str,
    pub(super) is_column: bool,
}

impl Field {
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
    pub(in crate::console) fn shown(&self, value: String) -> String {
        self.choices
            .iter()
            .find(|(choice, _)| *choice == value)
            .map_or(value, |(_, name)| (*name).to_owned())
    }

    fn form(self, form: &'static str) -> Self {
        Self { form, ..self }
    }

    fn only(self, only: &'static str) -> Self {
        Self { only, ..self }
    }

    fn offers(self, offers: &'static str) -> Self {
        Self { offers, ..self }
    }

    fn column(self) -> Self {
        Self {
            is_column: true,
            ..self
        }
    }
}

/// An organisation's escalation cannot name channels.
pub(in crate::console) fn fields(
    kind: Kind,
    voice: Voice,
    is_for_organisation: bool,
) -> Vec<Field> {
    let (say, text) = (|phrase| voice.say(phrase), Field::new);
    let by_level = |example, form| {
        Level::ALL.map(|level| {
            text(level.name(), voice.level(level), example)
                .form(form)
                .column()
        })
    };
    let level = || {
        Field::choice(
            "level",
            say("Level"),
            [Level::Major, Level::Critical, Level::Minor]
                .map(|level| (level.name(), voice.level(level))),
        )
    };
    let language = || {
        Field::choice(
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
                Field::choice("metric", say("Metric"), metrics).column(),
                text("node", say("Node"), say("all"))
                    .offers("nodes")
                    .column(),
                text("subject", say("Subject"), say("a disk, process or share"))
                    .offers("subjects")
                    .column(),
            ];
            let rest = [
                text("for", say("For at least"), "10m").column(),
                text("margin", say("Recovery margin"), say("a twentieth")),
                Field::choice(
                    "below",
                    say("Bad values are"),
                    [
                        ("", say("as usual")),
                        ("false", say("high")),
                        ("true", say("low")),
                    ],
                )
                .form("flag"),
                Field::choice(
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
                .offers("shares")
                .column(),
            text("at", say("Saved by"), say("announced is enough"))
                .offers("nodes")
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
                    .offers("nodes")
                    .form("list")
                    .column(),
                text("shares", say("Shares"), say("all"))
                    .offers("shares")
                    .form("list")
                    .column(),
            ];
            who.into_iter()
                .chain(by_level(say("channels"), "list").map(|field| field.offers("channels")))
                .collect()
        }
        Kind::Escalation => vec![
            text("after", say("Unacknowledged for"), "15m").column(),
            Field {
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
            .offers("recipients")
            .form("list")
            .column(),
        ],
        Kind::Channel => vec![
            name("duty"),
            Field::choice(
                "kind",
                say("Kind"),
                Provider::KINDS.map(|kind| (kind, kind)),
            )
            .column(),
            text("url", say("Address"), "https://…")
                .only("wecom-robot webhook")
                .form("secret"),
            text("url", say("Address"), say("the provider's"))
                .only("wecom-app wechat-official aliyun-sms twilio-sms"),
            text("corp_id", "CorpID", "").only("wecom-app"),
            text("agent_id", "AgentID", "1000002")
                .only("wecom-app")
                .form("number"),
            text("app_id", "AppID", "").only("wechat-official"),
            text("key_id", "AccessKey ID", "").only("aliyun-sms"),
            text("account", "Account SID", "").only("twilio-sms"),
            text("secret", say("Secret"), "")
                .only("wecom-app wechat-official aliyun-sms twilio-sms webhook")
                .form("secret"),
            text("from", say("Sender"), "+15005550006").only("twilio-sms"),
            text("sign_name", say("Sender"), "").only("aliyun-sms"),
            text("template", say("Template"), "").only("wechat-official aliyun-sms"),
            text("fields", say("Template fields"), "host=node, msg=text")
                .only("wechat-official aliyun-sms")
                .form("table"),
            text("config", say("Gammu's config file"), "/etc/gammu-smsdrc").only("gammu"),
            text("to", say("Recipients"), "")
                .only("wecom-app wechat-official aliyun-sms twilio-sms gammu")
                .form("list")
                .column(),
            text("fallback", say("Fallback"), "")
                .offers("channels")
                .column(),
            language(),
            text("rate", say("Rate limit"), "20/m"),
            text("size", say("Size limit"), "").form("number"),
            text("timeout", say("Timeout"), "30s"),
        ],
    }
}
