//! What every provider's module works with: the page, its channel, and HTTP requests.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use towpath_config::{ChannelConfig, PageQuota, ProviderConfig};
use towpath_http::HttpClients;
use towpath_runtime::Failure;
use towpath_wire::{Cause, cause};
use url::Url;

use crate::text::PageText;

const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
/// Reading stops here, since no provider's real response is longer.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// One attempt to send one page to one recipient.
pub(super) struct ProviderCall<'a> {
    pub(super) clients: &'a HttpClients,
    pub(super) channel: &'a ChannelConfig,
    /// The recipient's address. It is empty if the channel posts to a fixed place.
    pub(super) to: &'a str,
    pub(super) page_text: &'a PageText,
}

impl ProviderCall<'_> {
    /// Starts a request with the channel's timeout.
    pub(super) fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, Failure> {
        let client = self.clients.for_url(url, None);
        let client = client.map_err(|error| Failure::Transient(error.into()))?;
        Ok(client.request(method, url).timeout(self.channel.timeout))
    }

    pub(super) fn post_json(&self, url: &str, body: &Value) -> Result<RequestBuilder, Failure> {
        Ok(self
            .request(Method::POST, url)?
            .header("content-type", "application/json")
            .body(body.to_string()))
    }

    /// Sends a request, and reads the start of the response. An HTTP error status is not a failure
    /// here.
    pub(super) async fn execute(
        &self,
        request: RequestBuilder,
    ) -> Result<ProviderResponse, Failure> {
        let failed = |error: reqwest::Error| {
            let class = if error.is_timeout() {
                Failure::Unreachable
            } else {
                Failure::Transient
            };
            class(towpath_http::http_failure(error))
        };
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)?
            && body.len() < MAX_RESPONSE_BYTES
        {
            body.extend_from_slice(&chunk);
        }
        Ok(ProviderResponse {
            status: response.status(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    /// The size limit for a text: the channel's `size`, or else the provider's `default`.
    pub(super) fn size(&self, default: usize) -> usize {
        self.channel.size.unwrap_or(default)
    }

    /// The failure for a provider that says "too often". The page waits for one period of the
    /// channel's quota, but no more than an hour.
    pub(super) fn throttled(&self, why: Cause) -> Failure {
        let wait = quota(self.channel).map_or(MINUTE, |quota| quota.per.min(HOUR));
        Failure::Throttled(why, wait)
    }

    /// Masks the channel's secrets, since a provider may quote the request in its error.
    pub(super) fn without_secrets(&self, why: &Cause) -> Cause {
        let secrets = match &self.channel.provider {
            ProviderConfig::WecomRobot { url } => url
                .reveal()
                .split(['=', '&'])
                .filter(|part| part.len() > 8)
                .collect(),
            ProviderConfig::WecomApp { secret, .. }
            | ProviderConfig::WechatOfficial { secret, .. }
            | ProviderConfig::AliyunSms { secret, .. }
            | ProviderConfig::TwilioSms { secret, .. } => vec![secret.reveal()],
            ProviderConfig::Gammu { .. } | ProviderConfig::Webhook { .. } => Vec::new(),
        };
        let masked = |text: &str| {
            secrets
                .iter()
                .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
        };
        why.map_texts(masked).truncated(500)
    }
}

/// A provider's HTTP response.
pub(super) struct ProviderResponse {
    pub(super) status: StatusCode,
    /// The body, or null if it is not JSON.
    pub(super) body: Value,
}

impl ProviderResponse {
    /// The failure for a response that the provider's module does not recognise. Only its status
    /// decides whether to retry.
    pub(super) fn unexpected(&self) -> Failure {
        let class = match self.status.as_u16() {
            408 | 429 | 500.. | ..300 => Failure::Transient,
            _ => Failure::Permanent,
        };
        let lack = if self.status.is_success() {
            cause!("provider-lacks-result", ", without the expected result")
        } else {
            Cause::default()
        };
        class(cause!(
            "provider-answered",
            "the provider answered {status}{lack}",
            status = self.status,
            lack
        ))
    }
}

/// How many pages one recipient may get: the channel's `rate`, or else the provider's own limit.
pub(crate) fn quota(channel: &ChannelConfig) -> Option<PageQuota> {
    channel.rate.or(match channel.provider {
        ProviderConfig::WecomRobot { .. } => Some(PageQuota {
            pages: 20,
            per: MINUTE,
        }),
        ProviderConfig::WecomApp { .. } => Some(PageQuota {
            pages: 16,
            per: MINUTE,
        }),
        ProviderConfig::AliyunSms { .. } => Some(PageQuota {
            pages: 50,
            per: 24 * HOUR,
        }),
        _ => None,
    })
}

/// The URL of `path` below a provider's `api`, with a query.
pub(super) fn endpoint(api: &Url, path: &str, query: &[(&str, &str)]) -> String {
    let mut url = api.clone();
    url.set_path(&format!("{}{path}", api.path().trim_end_matches('/')));
    if !query.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(query);
    }
    url.into()
}
