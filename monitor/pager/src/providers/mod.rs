//! Hands a page to the service that delivers it.
//!
//! Each service has a module that knows its requests, its limits and its error codes. `call` holds
//! what they all work with, `failure` how they report errors, and `tencent` what WeCom and WeChat
//! share. [`Providers::send`] chooses the module.

mod aliyun;
mod call;
mod failure;
mod gammu;
mod tencent;
mod twilio;
mod webhook;
mod wechat;
mod wecom;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use call::ProviderCall;
pub(crate) use call::quota;
pub(crate) use failure::SendResult;
use failure::with_reason;
use towpath_config::{ChannelConfig, ProviderConfig};
use towpath_http::HttpClients;
use towpath_runtime::time::Instant;
use towpath_runtime::{Failure, lock};

use crate::text::PageText;

/// What is kept between pages: HTTP clients, access tokens and cooldowns.
pub(crate) struct Providers {
    clients: HttpClients,
    tokens: tencent::TokenCache,
    /// Until when a provider has asked to get no page, by channel and recipient.
    cooldowns: Mutex<HashMap<(String, String), Instant>>,
}

/// Checks as much of a channel as is possible without sending a page.
pub fn check_channel(channel: &ChannelConfig) -> Result<()> {
    match &channel.provider {
        ProviderConfig::Gammu { config } => gammu::check(config),
        _ => Ok(()),
    }
}

impl Providers {
    pub(crate) fn new(clients: HttpClients) -> Self {
        Self {
            clients,
            tokens: tencent::TokenCache::default(),
            cooldowns: Mutex::default(),
        }
    }

    /// Makes one attempt to send a page to the recipient `to`.
    pub(crate) async fn send(
        &self,
        channel: &ChannelConfig,
        to: Option<&str>,
        page_text: &PageText,
    ) -> SendResult {
        let call = ProviderCall {
            clients: &self.clients,
            channel,
            to: to.unwrap_or_default(),
            page_text,
        };
        let sent = match &channel.provider {
            ProviderConfig::WecomRobot { url } => wecom::robot(&call, url).await,
            ProviderConfig::WecomApp {
                api,
                corp_id,
                agent_id,
                secret,
            } => wecom::app(&call, &self.tokens, api, corp_id, *agent_id, secret).await,
            ProviderConfig::WechatOfficial {
                api,
                app_id,
                secret,
                template,
            } => wechat::send(&call, &self.tokens, api, app_id, secret, template).await,
            ProviderConfig::AliyunSms {
                api,
                key_id,
                secret,
                sign_name,
                template,
            } => aliyun::send(&call, api, key_id, secret, sign_name, template).await,
            ProviderConfig::TwilioSms {
                api,
                account,
                secret,
                from,
            } => twilio::send(&call, api, account, secret, from).await,
            ProviderConfig::Gammu { config } => gammu::send(&call, config).await,
            ProviderConfig::Webhook { url, secret } => {
                webhook::send(&call, url, secret.as_ref()).await
            }
        };
        if let Err(Failure::Throttled(_, wait)) = sent {
            let mut cooldowns = lock(&self.cooldowns);
            let now = Instant::now();
            cooldowns.retain(|_, until| *until > now);
            cooldowns.insert((channel.name.to_string(), call.to.to_owned()), now + wait);
        }
        sent.map_err(|failure| with_reason(&failure, call.without_secrets(failure.reason())))
    }

    /// What is left of the cooldown that the provider has asked for, if any.
    pub(crate) fn cooldown(&self, channel: &ChannelConfig, to: Option<&str>) -> Option<Duration> {
        let key = (channel.name.to_string(), to.unwrap_or_default().to_owned());
        lock(&self.cooldowns)
            .get(&key)?
            .checked_duration_since(Instant::now())
    }
}
