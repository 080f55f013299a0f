//! Posts a page as JSON to a webhook. Any 2xx response counts as accepted.

use aws_lc_rs::hmac;
use reqwest::StatusCode;
use serde_json::json;
use towpath_config::SecretText;

use super::call::ProviderCall;
use super::failure::SendResult;
use crate::text::{CHARACTERS, PageText};

/// The most alerts that one request lists. Its `count` still includes the rest.
const MAX_ALERTS: usize = 500;

/// With a `secret`, a header carries the HMAC-SHA256 of the body.
pub(super) async fn send(
    call: &ProviderCall<'_>,
    url: &SecretText,
    secret: Option<&SecretText>,
) -> SendResult {
    let PageText { news, link, .. } = call.page_text;
    let text = call.page_text.text(call.size(4000), CHARACTERS);
    let body = json!({
        "v": 1,
        "text": text,
        "link": link,
        "count": news.len(),
        "alerts": news[..news.len().min(MAX_ALERTS)],
    });
    let mut request = call.post_json(url.reveal(), &body)?;
    if let Some(secret) = secret {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.reveal().as_bytes());
        let signature = hmac::sign(&key, body.to_string().as_bytes());
        request = request.header(
            "x-towpath-signature",
            format!("sha256={}", hex::encode(signature)),
        );
    }
    let response = call.execute(request).await?;
    match response.status {
        status if status.is_success() => Ok(()),
        StatusCode::TOO_MANY_REQUESTS => {
            let why = response.unexpected().reason().clone();
            Err(call.throttled(why))
        }
        _ => Err(response.unexpected()),
    }
}
