//! The fields of each kind of setting, for the forms and tables of the settings pages and for the
//! audit log. Their keys are those of the config file.

use towpath_alerts::settings::SettingKind;
use towpath_alerts::wording;
use towpath_config::{AlertLevel, Metric, ProviderConfig};
use towpath_words::Locale;

/// One field of a setting's form.
#[derive(Default)]
pub(crate) struct SettingField {
    /// The key in the config file, and in the API's JSON.
    pub(crate) key: &'static str,
    pub(crate) label: &'static str,
    /// What the field shows while it is empty.
    pub(crate) example: &'static str,
    /// How `assets/fields.js` turns the field's text into JSON: as a `list`, `table`, `number` or
    /// `flag`, or unchanged if this is empty. A `secret` is not shown.
    pub(crate) form: &'static str,
    /// The values to choose from, each with its label. Without any, the field takes free text.
    pub(crate) choices: Vec<(&'static str, &'static str)>,
    /// The kinds of channel that have this field, with spaces between them. It is empty for all
    /// kinds.
    pub(crate) channel_kinds: &'static str,
    /// The id of the list of names that the field suggests.
    pub(crate) suggestions: &'static str,
    /// Whether the table of entries has a column for this field.
    pub(crate) is_column: bool,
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

    /// Returns the label of a choice, or any other value as it is.
    pub(crate) fn display_value(&self, value: String) -> String {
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

/// Returns the fields of one kind of setting, in the order of its form. An organisation's
/// escalation cannot name channels, so one label depends on `is_for_organisation`.
pub(crate) fn fields(
    kind: SettingKind,
    locale: Locale,
    is_for_organisation: bool,
) -> Vec<SettingField> {
    match kind {
        SettingKind::Rule => rule_fields(locale),
        SettingKind::Expect => expectation_fields(locale),
        SettingKind::Contact => contact_fields(locale),
        SettingKind::Escalation => escalation_fields(locale, is_for_organisation),
        SettingKind::Channel => channel_fields(locale),
    }
}

fn rule_fields(locale: Locale) -> Vec<SettingField> {
    let say = |phrase| locale.say(phrase);
    let text = SettingField::new;
    let metrics = Metric::ALL
        .iter()
        .filter(|metric| !metric.is_expected())
        .map(|metric| (metric.name(), wording::metric_name(*metric, locale)));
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
        .chain(fields_by_level("", "", locale))
        .chain(rest)
        .collect()
}

fn expectation_fields(locale: Locale) -> Vec<SettingField> {
    let say = |phrase| locale.say(phrase);
    let text = SettingField::new;
    vec![
        name_field("", locale),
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
        text("zone", say("Time zone"), locale.zone.name()),
        level_field(locale).column(),
    ]
}

fn contact_fields(locale: Locale) -> Vec<SettingField> {
    let say = |phrase| locale.say(phrase);
    let text = SettingField::new;
    let who = [
        name_field("", locale),
        text("phone", say("Phone"), "+8613800000000").column(),
        text("wecom", say("WeCom user"), ""),
        text("openid", say("WeChat OpenID"), ""),
        language_field(locale),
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
        .chain(
            fields_by_level(say("channels"), "list", locale)
                .map(|field| field.suggestions("channels")),
        )
        .collect()
}

fn escalation_fields(locale: Locale, is_for_organisation: bool) -> Vec<SettingField> {
    let say = |phrase| locale.say(phrase);
    let text = SettingField::new;
    vec![
        text("after", say("Unacknowledged for"), "15m").column(),
        SettingField {
            label: say("From level"),
            ..level_field(locale)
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
    ]
}

fn channel_fields(locale: Locale) -> Vec<SettingField> {
    let say = |phrase| locale.say(phrase);
    let text = SettingField::new;
    vec![
        name_field("duty", locale),
        SettingField::choice(
            "kind",
            say("Kind"),
            ProviderConfig::KINDS.map(|kind| (kind, kind)),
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
        language_field(locale),
        text("rate", say("Rate limit"), "20/m"),
        text("size", say("Size limit"), "").form("number"),
        text("timeout", say("Timeout"), "30s"),
    ]
}

fn name_field(example: &'static str, locale: Locale) -> SettingField {
    SettingField::new("name", locale.say("Name"), example).column()
}

/// Returns a choice of level. Major comes first, because it is the default.
fn level_field(locale: Locale) -> SettingField {
    let levels = [AlertLevel::Major, AlertLevel::Critical, AlertLevel::Minor];
    let choices = levels.map(|level| (level.name(), locale.level(level)));
    SettingField::choice("level", locale.say("Level"), choices)
}

fn language_field(locale: Locale) -> SettingField {
    let choices = [("", ""), ("en", "English"), ("zh", "中文")];
    SettingField::choice("language", locale.say("Language"), choices)
}

/// Returns one field for each level of alert.
fn fields_by_level(example: &'static str, form: &'static str, locale: Locale) -> [SettingField; 3] {
    AlertLevel::ALL.map(|level| {
        SettingField::new(level.name(), locale.level(level), example)
            .form(form)
            .column()
    })
}
