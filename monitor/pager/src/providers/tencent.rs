//! What WeCom and WeChat have in common: error codes under HTTP 200, and access tokens that can end early.

use std::{collections::HashMap, time::Duration};

use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use towpath_wire::{Cause, cause};
use url::Url;

use super::{ProviderCall, ProviderResponse, RetryHint, SendFailure, endpoint};

/// The codes for a token that has been revoked or has expired.
const STALE_TOKEN_CODES: [i64; 3] = [40001, 40014, 42001];
const RENEW_MARGIN_SECONDS: u64 = 300;

/// By channel, with the time to renew each. Fetching them often gets an account blocked.
#[derive(Default)]
pub(super) struct TokenCache(Mutex<HashMap<String, (towpath_config::Provider, String, Instant)>>);

/// How a provider words an error code, and what follows from it.
pub(super) type ExplainError = fn(&ProviderCall, i64) -> (RetryHint, Cause);

impl ProviderCall<'_> {
    /// The body of an answer whose `errcode` is 0.
    pub(super) fn accepted(
        &self,
        response: ProviderResponse,
        explain_error: ExplainError,
    ) -> Result<Value, SendFailure> {
        match response.body["errcode"].as_i64() {
            Some(0) if response.status.is_success() => Ok(response.body),
            Some(0) | None => Err(response.unexpected()),
            // The provider's own message varies, and may quote the token.
            Some(code) => {
                let (retry_hint, words) = explain_error(self, code);
                Err(SendFailure::new(
                    retry_hint,
                    cause!(
                        "provider-error",
                        "error {number}: {why}",
                        number = code,
                        why = words
                    ),
                ))
            }
        }
    }

    /// Posts with an access token. If the provider calls that stale, a new one is fetched, once.
    pub(super) async fn post_with_token(
        &self,
        (api, path): (&Url, &str),
        body: &Value,
        fetch: impl Fn() -> Result<RequestBuilder, SendFailure>,
        explain_error: ExplainError,
    ) -> Result<Value, SendFailure> {
        let mut stale = None;
        loop {
            let token = self
                .token(stale.as_deref(), fetch()?, explain_error)
                .await?;
            let response = self
                .response(self.post_json(&endpoint(api, path, &[("access_token", &token)]), body)?)
                .await?;
            match response.body["errcode"].as_i64() {
                Some(code) if STALE_TOKEN_CODES.contains(&code) && stale.is_none() => {
                    stale = Some(token)
                }
                _ => return self.accepted(response, explain_error),
            }
        }
    }

    async fn token(
        &self,
        stale: Option<&str>,
        fetch: RequestBuilder,
        explain_error: ExplainError,
    ) -> Result<String, SendFailure> {
        // Held while fetching, so that pages to several people share one fetch.
        let (mut tokens, name) = (
            self.providers.tokens.0.lock().await,
            self.channel.name.to_string(),
        );
        if let Some((provider, token, until)) = tokens.get(&name)
            && *provider == self.channel.provider
            && *until > Instant::now()
            && stale != Some(token)
        {
            return Ok(token.clone());
        }
        let response = self.response(fetch).await?;
        let Some(token) = response.body["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
        else {
            let lack = response.unexpected();
            return Err(self.accepted(response, explain_error).err().unwrap_or(lack));
        };
        let lasts = response.body["expires_in"].as_u64().unwrap_or(0).min(7200);
        let until = Instant::now()
            + Duration::from_secs(lasts.saturating_sub(RENEW_MARGIN_SECONDS).max(lasts / 2));
        tokens.insert(
            name,
            (self.channel.provider.clone(), token.to_owned(), until),
        );
        Ok(token.to_owned())
    }
}
