//! What WeCom and WeChat have in common: error codes under HTTP 200, and access tokens that can end early.

use std::{collections::HashMap, time::Duration};

use reqwest::RequestBuilder;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use towpath_wire::{Cause, cause};
use url::Url;

use super::{Answer, Call, Failure, Remedy, endpoint};

/// The codes for a token that has been revoked or has expired.
const STALE: [i64; 3] = [40001, 40014, 42001];
const RENEW_BEFORE: u64 = 300;

/// By channel, with the time to renew each. Fetching them often gets an account blocked.
#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<String, (towpath_config::Provider, String, Instant)>>);

/// How a provider words an error code, and what follows from it.
pub(super) type Meaning = fn(&Call, i64) -> (Remedy, Cause);

impl Call<'_> {
    /// The body of an answer whose `errcode` is 0.
    pub(super) fn accepted(&self, answer: Answer, meaning: Meaning) -> Result<Value, Failure> {
        match answer.body["errcode"].as_i64() {
            Some(0) if answer.status.is_success() => Ok(answer.body),
            Some(0) | None => Err(answer.unexpected()),
            // The provider's own message varies, and may quote the token.
            Some(code) => {
                let (remedy, words) = meaning(self, code);
                Err(Failure::new(
                    remedy,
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
        fetch: impl Fn() -> Result<RequestBuilder, Failure>,
        meaning: Meaning,
    ) -> Result<Value, Failure> {
        let mut stale = None;
        loop {
            let token = self.token(stale.as_deref(), fetch()?, meaning).await?;
            let answer = self
                .answer(self.post_json(&endpoint(api, path, &[("access_token", &token)]), body)?)
                .await?;
            match answer.body["errcode"].as_i64() {
                Some(code) if STALE.contains(&code) && stale.is_none() => stale = Some(token),
                _ => return self.accepted(answer, meaning),
            }
        }
    }

    async fn token(
        &self,
        stale: Option<&str>,
        fetch: RequestBuilder,
        meaning: Meaning,
    ) -> Result<String, Failure> {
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
        let answer = self.answer(fetch).await?;
        let Some(token) = answer.body["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
        else {
            let lack = answer.unexpected();
            return Err(self.accepted(answer, meaning).err().unwrap_or(lack));
        };
        let lasts = answer.body["expires_in"].as_u64().unwrap_or(0).min(7200);
        let until =
            Instant::now() + Duration::from_secs(lasts.saturating_sub(RENEW_BEFORE).max(lasts / 2));
        tokens.insert(
            name,
            (self.channel.provider.clone(), token.to_owned(), until),
        );
        Ok(token.to_owned())
    }
}
