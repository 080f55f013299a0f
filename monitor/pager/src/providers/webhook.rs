//! A plain webhook: the page as JSON. Any 2xx answer counts as taken.

use aws_lc_rs::hmac;
use reqwest::StatusCode;
use serde_json::json;
use towpath_config::Secret;

use super::{ProviderCall, SendFailure, SendResult};
use crate::text::CHARACTERS;

const MAX_ALERTS: usize = 500;

pub(super) async fn send(
    call: &ProviderCall<'_>,
    url: &Secret,
    secret: Option<&Secret>,
) -> SendResult {
    let (page_text, count) = (call.page_text, call.page_text.news.len());
    let text = page_text.text(call.size(4000), CHARACTERS);
    let body = json!({ "v": 1, "text": text, "link": page_text.link, "count": count, "alerts": page_text.news[..count.min(MAX_ALERTS)] });
    let mut request = call.post_json(url.reveal(), &body)?;
    if let Some(secret) = secret {
        let signature = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, secret.reveal().as_bytes()),
            body.to_string().as_bytes(),
        );
        request = request.header(
            "x-towpath-signature",
            format!("sha256={}", hex::encode(signature)),
        );
    }
    let response = call.response(request).await?;
    match response.status {
        status if status.is_success() => Ok(()),
        StatusCode::TOO_MANY_REQUESTS => Err(SendFailure {
            retry_hint: call.rate_wait(),
            ..response.unexpected()
        }),
        _ => Err(response.unexpected()),
    }
}
