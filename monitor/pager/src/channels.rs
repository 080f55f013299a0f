//! The channels that pages can go by, and the language and time zone of pages.

use std::sync::Mutex;

use towpath_config::{ChannelConfig, ChannelName, Config, Language, WEB_CHANNEL};
use towpath_runtime::lock;
use towpath_wire::{Cause, cause};
use towpath_words::Locale;

use crate::page::{Page, PageRoute};

/// The current channels. They change when the config is reloaded, or is edited in the console.
pub(crate) struct PagerChannels(Mutex<PagerSettings>);

struct PagerSettings {
    locale: Locale,
    from_file: Vec<ChannelConfig>,
    from_console: Vec<ChannelConfig>,
}

impl PagerChannels {
    pub(crate) fn new(config: &Config) -> Self {
        Self(Mutex::new(PagerSettings {
            locale: default_locale(config),
            from_file: config.channels.clone(),
            from_console: Vec::new(),
        }))
    }

    /// Takes the channels, the language and the zone from a config that was reloaded.
    pub(crate) fn configure(&self, config: &Config) {
        let mut settings = lock(&self.0);
        settings.locale = default_locale(config);
        settings.from_file = config.channels.clone();
    }

    pub(crate) fn set_from_console(&self, channels: Vec<ChannelConfig>) {
        lock(&self.0).from_console = channels;
    }

    /// A channel of the config file takes precedence over one of the console with the same name.
    pub(crate) fn get(&self, name: &ChannelName) -> Option<ChannelConfig> {
        let settings = lock(&self.0);
        settings
            .from_file
            .iter()
            .chain(&settings.from_console)
            .find(|channel| channel.name == *name)
            .cloned()
    }

    /// The locale for a recipient who reads `language`, or else the node's language.
    pub(crate) fn locale(&self, language: Option<Language>) -> Locale {
        let default = lock(&self.0).locale;
        Locale {
            language: language.unwrap_or(default.language),
            ..default
        }
    }

    /// The pages that would replace `page` if its channel failed. There are none if the channel has
    /// no fallback, or if the page has failed there already.
    pub(crate) fn fallback_pages(&self, page: &Page) -> Vec<Page> {
        let routes = self.fallback_routes(page).unwrap_or_default();
        routes
            .into_iter()
            .map(|route| Page {
                route,
                ..page.clone()
            })
            .collect()
    }

    fn fallback_routes(&self, page: &Page) -> Option<Vec<PageRoute>> {
        let failed = self.get(&page.route.channel)?;
        let name = failed.fallback.as_ref()?;
        if page.tried.contains_key(name) {
            return None;
        }
        match self.get(name) {
            Some(fallback) => Some(page.route.by_fallback(&failed, &fallback)),
            None => (name.as_str() == WEB_CHANNEL).then(|| vec![PageRoute::fixed(name.clone())]),
        }
    }
}

/// The node's own language and time zone.
pub(crate) fn default_locale(config: &Config) -> Locale {
    Locale {
        language: config.language,
        zone: config.zone,
    }
}

/// The error for a name that no channel has.
pub(crate) fn unknown_channel(channel: &ChannelName) -> Cause {
    match channel.as_str() {
        WEB_CHANNEL => cause!(
            "web-channel-untestable",
            "web is the console itself, and has nothing to try"
        ),
        _ => cause!(
            "no-such-channel",
            "this node has no channel named {channel}",
            channel
        ),
    }
}
