//! Sends the test page with which an operator tries a channel. It bypasses the queue, so it has no
//! retry and no fallback.

use anyhow::Result;
use chrono::Utc;
use towpath_config::{AlertLevel, ChannelConfig, ChannelName, Config};
use towpath_http::HttpClients;
use towpath_wire::command::ChannelTestResult;
use towpath_wire::{Cause, Name, cause};
use towpath_words::Locale;

use crate::channels::{default_locale, unknown_channel};
use crate::page::{AlertEvent, AlertUpdate, Page, PageRoute};
use crate::providers::Providers;
use crate::text::PageText;

/// The routes for a test: to the recipients in `to`, or else to the channel's own. `channel` is
/// `None` if there is no channel with this `name`.
pub fn test_routes(
    name: &ChannelName,
    channel: Option<&ChannelConfig>,
    to: &[String],
) -> Result<Vec<PageRoute>, Cause> {
    let mut channel = channel.ok_or_else(|| unknown_channel(name))?.clone();
    if let Some(address) = channel.provider.address_kind().filter(|_| !to.is_empty()) {
        channel.to = to
            .iter()
            .map(|written| address.normalize(written))
            .collect::<Result<_, _>>()?;
    }
    let routes = PageRoute::to_channel_recipients(&channel);
    if routes.is_empty() {
        return Err(cause!(
            "channel-without-recipient",
            "channel {channel} has no `to`; name a recipient for the test",
            channel = name
        ));
    }
    Ok(routes)
}

/// Like [`crate::Pager::test`], for a node that is not running. Nothing is recorded. The inner
/// error is a mistake in `name` or `to`.
pub async fn test_without_node(
    config: &Config,
    name: &ChannelName,
    to: &[String],
) -> Result<Result<Vec<ChannelTestResult>, Cause>> {
    let providers = Providers::new(HttpClients::new(config)?);
    let Some(channel) = config.channels.iter().find(|channel| channel.name == *name) else {
        return Ok(Err(unknown_channel(name)));
    };
    let routes = match test_routes(name, Some(channel), to) {
        Ok(routes) => routes,
        Err(why) => return Ok(Err(why)),
    };
    let mut results = Vec::new();
    for route in routes {
        let locale = Locale {
            language: route.language.unwrap_or(config.language),
            ..default_locale(config)
        };
        let (_, tested) = send_test_page(&providers, &config.node, channel, route, locale).await;
        results.push(tested);
    }
    Ok(Ok(results))
}

/// Sends one test page, and returns it with the result.
pub(crate) async fn send_test_page(
    providers: &Providers,
    node: &Name,
    channel: &ChannelConfig,
    route: PageRoute,
    locale: Locale,
) -> (Page, ChannelTestResult) {
    let news = AlertUpdate {
        alert: None,
        event: AlertEvent::Test,
        level: AlertLevel::Minor,
        metric: None,
        node: node.clone(),
        text: locale.say("Towpath can reach you here").into(),
        detail: String::new(),
        at: Utc::now(),
        unwatched: false,
    };
    let page = Page::new(route, vec![news]);
    let text = PageText::new(&page, locale);
    let sent = providers
        .send(channel, page.route.to.as_deref(), &text)
        .await;
    let tested = ChannelTestResult {
        to: page.route.to.clone(),
        error: sent.err().map(|failure| failure.reason().clone()),
    };
    (page, tested)
}
