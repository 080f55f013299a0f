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

use crate::letter::Letter;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// No provider's answer is longer.
const MOST_BYTES: usize = 64 << 10;

pub(crate) struct Providers {
    clients: Clients,
    tokens: tencent::Tokens,
    /// By channel and recipient: until when the provider wants no page.
    rests: Mutex<HashMap<(String, String), Instant>>,
}

/// Why a page did not leave. It never holds a URL or a secret.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) remedy: Remedy,
    pub(crate) why: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Remedy {
    Retry,
    /// A rate limit has been hit.
    Wait(Duration),
    /// The channel has had its time. It is tried again only if there is no other.
    Elsewhere,
    /// No try can succeed until somebody mends the cause.
    None,
}

type Sent = Result<(), Failure>;

impl Failure {
    pub(crate) fn new(remedy: Remedy, why: impl Into<Cause>) -> Self {
        Self {
            remedy,
            why: why.into(),
        }
    }
}

/// What one try at one recipient has to work with.
struct Call<'a> {
    providers: &'a Providers,
    channel: &'a Channel,
    to: &'a str,
    letter: &'a Letter,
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
            tokens: tencent::Tokens::default(),
            rests: Mutex::default(),
        }
    }

    pub(crate) async fn send(&self, channel: &Channel, to: Option<&str>, letter: &Letter) -> Sent {
        let call = Call {
            providers: self,
            channel,
            to: to.unwrap_or_default(),
            letter,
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
        if let Err(Failure {
            remedy: Remedy::Wait(wait),
            ..
        }) = sent
        {
            let (mut rests, now) = (lock(&self.rests), Instant::now());
            rests.retain(|_, until| *until > now);
            rests.insert((channel.name.to_string(), call.to.to_owned()), now + wait);
        }
        sent.map_err(|failure| Failure {
            why: call.without_secrets(&failure.why),
            ..failure
        })
    }

    /// What is left of the wait that a provider has asked for.
    pub(crate) fn rest(&self, channel: &Channel, to: Option<&str>) -> Option<Duration> {
        let key = (channel.name.to_string(), to.unwrap_or_default().to_owned());
        lock(&self.rests)
            .get(&key)?
            .checked_duration_since(Instant::now())
    }
}

/// A provider's answer. Its body is null unless it is JSON.
struct Answer {
    status: StatusCode,
    body: Value,
}

impl Answer {
    /// For one that says nothing that its provider's module knows.
    fn unexpected(&self) -> Failure {
        let remedy = match self.status.as_u16() {
            408 | 429 | 500.. | ..300 => Remedy::Retry,
            _ => Remedy::None,
        };
        let lack = if self.status.is_success() {
            cause!("provider-lacks-result", ", without the expected result")
        } else {
            Cause::default()
        };
        Failure::new(
            remedy,
            cause!(
                "provider-answered",
                "the provider answered {status}{lack}",
                status = self.status,
                lack
            ),
        )
    }
}

impl Call<'_> {
    fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, Failure> {
        let client = self.providers.clients.for_url(url, None);
        let client = client.map_err(|error| Failure::new(Remedy::Retry, error))?;
        Ok(client.request(method, url).timeout(self.channel.timeout))
    }

    fn post_json(&self, url: &str, body: &Value) -> Result<RequestBuilder, Failure> {
        Ok(self
            .request(Method::POST, url)?
            .header("content-type", "application/json")
            .body(body.to_string()))
    }

    async fn answer(&self, request: RequestBuilder) -> Result<Answer, Failure> {
        let failed = |error: reqwest::Error| {
            let remedy = if error.is_timeout() {
                Remedy::Elsewhere
            } else {
                Remedy::Retry
            };
            Failure::new(remedy, towpath_node::http_failure(error))
        };
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(failed)?
            .filter(|_| body.len() < MOST_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Answer {
            status: response.status(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    fn size(&self, usual: usize) -> usize {
        self.channel.size.unwrap_or(usual)
    }

    /// For a provider that says "too often": one turn of the channel's rate.
    fn rate_wait(&self) -> Remedy {
        Remedy::Wait(quota(self.channel).map_or(MINUTE, |quota| quota.per.min(HOUR)))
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
