//! What WeCom and WeChat have in common: errors that come as codes under HTTP 200, and access
//! tokens that can be revoked before they expire.

use std::collections::HashMap;
use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::sync::Mutex;
use towpath_config::ProviderConfig;
use towpath_runtime::Failure;
use towpath_runtime::time::Instant;
use towpath_wire::cause;
use url::Url;

use super::call::{ProviderCall, ProviderResponse, endpoint};
use super::failure::with_reason;

/// The codes for a token that has been revoked or has expired.
const STALE_TOKEN_CODES: [i64; 3] = [40001, 40014, 42001];
/// A token is renewed this long before it expires, but not before half of its life is over.
const RENEW_MARGIN_SECONDS: u64 = 300;

/// Returns what an error code means, and whether to retry.
pub(super) type ExplainError = fn(&ProviderCall, i64) -> Failure;

/// Returns the body of a response whose `errcode` is 0, and otherwise the failure.
pub(super) fn check_errcode(
    call: &ProviderCall,
    response: ProviderResponse,
    explain_error: ExplainError,
) -> Result<Value, Failure> {
    match response.body["errcode"].as_i64() {
        Some(0) if response.status.is_success() => Ok(response.body),
        Some(0) | None => Err(response.unexpected()),
        // The provider's own message is not used, since it varies and may quote the token.
        Some(code) => {
            let failure = explain_error(call, code);
            let why = failure.reason().clone();
            let why = cause!(
                "provider-error",
                "error {number}: {why}",
                number = code,
                why
            );
            Err(with_reason(&failure, why))
        }
    }
}

/// The access token of each channel, by the channel's name. Tokens are kept because fetching them
/// often gets an account blocked.
#[derive(Default)]
pub(super) struct TokenCache(Mutex<HashMap<String, CachedToken>>);

struct CachedToken {
    /// The settings that the token was fetched with. It is not used once they change.
    provider: ProviderConfig,
    token: String,
    renew_at: Instant,
}

impl TokenCache {
    /// Posts `body` to `path` with an access token. `token_request` builds the request that fetches
    /// a token. If the provider refuses the token as stale, a new one is fetched, once.
    pub(super) async fn post(
        &self,
        call: &ProviderCall<'_>,
        api: &Url,
        path: &str,
        body: &Value,
        token_request: impl Fn() -> Result<RequestBuilder, Failure>,
        explain_error: ExplainError,
    ) -> Result<Value, Failure> {
        let mut stale = None;
        loop {
            let token = self
                .token(call, stale.as_deref(), token_request()?, explain_error)
                .await?;
            let url = endpoint(api, path, &[("access_token", &token)]);
            let response = call.execute(call.post_json(&url, body)?).await?;
            match response.body["errcode"].as_i64() {
                Some(code) if STALE_TOKEN_CODES.contains(&code) && stale.is_none() => {
                    stale = Some(token)
                }
                _ => return check_errcode(call, response, explain_error),
            }
        }
    }

    /// Returns the channel's token. A new one is fetched if the cached one is due, or is `stale`.
    async fn token(
        &self,
        call: &ProviderCall<'_>,
        stale: Option<&str>,
        token_request: RequestBuilder,
        explain_error: ExplainError,
    ) -> Result<String, Failure> {
        // The lock is held during the fetch, so that pages to several people share one fetch.
        let mut tokens = self.0.lock().await;
        let name = call.channel.name.to_string();
        if let Some(cached) = tokens.get(&name)
            && cached.provider == call.channel.provider
            && cached.renew_at > Instant::now()
            && stale != Some(&cached.token)
        {
            return Ok(cached.token.clone());
        }
        let response = call.execute(token_request).await?;
        let token = response.body["access_token"].as_str().unwrap_or_default();
        if token.is_empty() {
            let unexpected = response.unexpected();
            check_errcode(call, response, explain_error)?;
            return Err(unexpected);
        }
        let lifetime = response.body["expires_in"].as_u64().unwrap_or(0).min(7200);
        let renew_after = lifetime
            .saturating_sub(RENEW_MARGIN_SECONDS)
            .max(lifetime / 2);
        let cached = CachedToken {
            provider: call.channel.provider.clone(),
            token: token.to_owned(),
            renew_at: Instant::now() + Duration::from_secs(renew_after),
        };
        tokens.insert(name, cached);
        Ok(token.to_owned())
    }
}
