//! The providers. Each module knows one's requests, limits and error codes.

mod aliyun;
mod gammu;
mod tencent;
mod twilio;
mod webhook;
mod wechat;
mod wecom;

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::Result;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::time::Instant;
use towpath_config::{Channel, Provider, Quota};
use towpath_node::{Clients, lock};
use towpath_wire::{Cause, cause};
use url::Url;

use crate::text::PageText;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// No provider's answer is longer.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

pub(crate) struct Providers {
    clients: Clients,
    tokens: tencent::TokenCache,
    /// By channel and recipient: until when the provider wants no page.
    cooldowns: Mutex<HashMap<(String, String), Instant>>,
}

/// Why a page did not leave. It never holds a URL or a secret.
#[derive(Debug)]
pub(crate) struct SendFailure {
    pub(crate) retry_hint: RetryHint,
    pub(crate) why: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RetryHint {
    Retry,
    /// A rate limit has been hit.
    Wait(Duration),
    /// The channel has had its time. It is tried again only if there is no other.
    FallBack,
    /// No try can succeed until somebody mends the cause.
    Never,
}

type SendResult = Result<(), SendFailure>;

impl SendFailure {
    pub(crate) fn new(retry_hint: RetryHint, why: impl Into<Cause>) -> Self {
        Self {
            retry_hint,
            why: why.into(),
        }
    }
}

/// What one try at one recipient has to work with.
struct ProviderCall<'a> {
    providers: &'a Providers,
    channel: &'a Channel,
    to: &'a str,
    page_text: &'a PageText,
}

/// How many pages one recipient may get.
pub(crate) fn quota(channel: &Channel) -> Option<Quota> {
    channel.rate.or(match channel.provider {
        Provider::WecomRobot { .. } => Some(Quota {
            pages: 20,
            per: MINUTE,
        }),
        Provider::WecomApp { .. } => Some(Quota {
            pages: 16,
            per: MINUTE,
        }),
        Provider::AliyunSms { .. } => Some(Quota {
            pages: 50,
            per: 24 * HOUR,
        }),
        _ => None,
    })
}

/// Tries what can be tried without sending a page.
pub fn check(channel: &Channel) -> Result<()> {
    match &channel.provider {
        Provider::Gammu { config } => gammu::check(config),
        _ => Ok(()),
    }
}

impl Providers {
    pub(crate) fn new(clients: Clients) -> Self {
        Self {
            clients,
            tokens: tencent::TokenCache::default(),
            cooldowns: Mutex::default(),
        }
    }

    pub(crate) async fn send(
        &self,
        channel: &Channel,
        to: Option<&str>,
        page_text: &PageText,
    ) -> SendResult {
        let call = ProviderCall {
            providers: self,
            channel,
            to: to.unwrap_or_default(),
            page_text,
        };
        let sent = match &channel.provider {
            Provider::WecomRobot { url } => wecom::robot(&call, url).await,
            Provider::WecomApp {
                api,
                corp_id,
                agent_id,
                secret,
            } => wecom::app(&call, api, corp_id, *agent_id, secret).await,
            Provider::WechatOfficial {
                api,
                app_id,
                secret,
                template,
            } => wechat::send(&call, api, app_id, secret, template).await,
            Provider::AliyunSms {
                api,
                key_id,
                secret,
                sign_name,
                template,
            } => aliyun::send(&call, api, (key_id, secret), sign_name, template).await,
            Provider::TwilioSms {
                api,
                account,
                secret,
                from,
            } => twilio::send(&call, api, account, secret, from).await,
            Provider::Gammu { config } => gammu::send(&call, config).await,
            Provider::Webhook { url, secret } => webhook::send(&call, url, secret.as_ref()).await,
        };
        if let Err(SendFailure {
            retry_hint: RetryHint::Wait(wait),
            ..
        }) = sent
        {
            let (mut cooldowns, now) = (lock(&self.cooldowns), Instant::now());
            cooldowns.retain(|_, until| *until > now);
            cooldowns.insert((channel.name.to_string(), call.to.to_owned()), now + wait);
        }
        sent.map_err(|failure| SendFailure {
            why: call.without_secrets(&failure.why),
            ..failure
        })
    }

    /// What is left of the wait that a provider has asked for.
    pub(crate) fn cooldown(&self, channel: &Channel, to: Option<&str>) -> Option<Duration> {
        let key = (channel.name.to_string(), to.unwrap_or_default().to_owned());
        lock(&self.cooldowns)
            .get(&key)?
            .checked_duration_since(Instant::now())
    }
}

/// A provider's answer. Its body is null unless it is JSON.
struct ProviderResponse {
    status: StatusCode,
    body: Value,
}

impl ProviderResponse {
    /// For one that says nothing that its provider's module knows.
    fn unexpected(&self) -> SendFailure {
        let retry_hint = match self.status.as_u16() {
            408 | 429 | 500.. | ..300 => RetryHint::Retry,
            _ => RetryHint::Never,
        };
        let lack = if self.status.is_success() {
            cause!("provider-lacks-result", ", without the expected result")
        } else {
            Cause::default()
        };
        SendFailure::new(
            retry_hint,
            cause!(
                "provider-answered",
                "the provider answered {status}{lack}",
                status = self.status,
                lack
            ),
        )
    }
}

impl ProviderCall<'_> {
    fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, SendFailure> {
        let client = self.providers.clients.for_url(url, None);
        let client = client.map_err(|error| SendFailure::new(RetryHint::Retry, error))?;
        Ok(client.request(method, url).timeout(self.channel.timeout))
    }

    fn post_json(&self, url: &str, body: &Value) -> Result<RequestBuilder, SendFailure> {
        Ok(self
            .request(Method::POST, url)?
            .header("content-type", "application/json")
            .body(body.to_string()))
    }

    async fn response(&self, request: RequestBuilder) -> Result<ProviderResponse, SendFailure> {
        let failed = |error: reqwest::Error| {
            let retry_hint = if error.is_timeout() {
                RetryHint::FallBack
            } else {
                RetryHint::Retry
            };
            SendFailure::new(retry_hint, towpath_node::http_failure(error))
        };
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(failed)?
            .filter(|_| body.len() < MAX_RESPONSE_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
        Ok(ProviderResponse {
            status: response.status(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    fn size(&self, usual: usize) -> usize {
        self.channel.size.unwrap_or(usual)
    }

    /// For a provider that says "too often": one turn of the channel's rate.
    fn rate_wait(&self) -> RetryHint {
        RetryHint::Wait(quota(self.channel).map_or(MINUTE, |quota| quota.per.min(HOUR)))
    }

    /// A provider may quote the request in its error.
    fn without_secrets(&self, why: &Cause) -> Cause {
        let secrets = match &self.channel.provider {
            Provider::WecomRobot { url } => url
                .reveal()
                .split(['=', '&'])
                .filter(|part| part.len() > 8)
                .collect(),
            Provider::WecomApp { secret, .. }
            | Provider::WechatOfficial { secret, .. }
            | Provider::AliyunSms { secret, .. }
            | Provider::TwilioSms { secret, .. } => vec![secret.reveal()],
            Provider::Gammu { .. } | Provider::Webhook { .. } => Vec::new(),
        };
        let masked = |text: &str| {
            secrets
                .iter()
                .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
        };
        why.map_texts(masked).shortened(500)
    }
}

/// A path below a provider's `api`, with a query.
fn endpoint(api: &Url, path: &str, query: &[(&str, &str)]) -> String {
    let mut url = api.clone();
    url.set_path(&format!("{}{path}", api.path().trim_end_matches('/')));
    if !query.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(query);
    }
    url.into()
}
