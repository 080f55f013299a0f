//! A plain webhook: the page as JSON. Any 2xx answer counts as taken.

use aws_lc_rs::hmac;
use reqwest::StatusCode;
use serde_json::json;
use towpath_config::Secret;

use super::{Call, Failure, Sent};
use crate::letter::CHARACTERS;

const MOST_ALERTS: usize = 500;

pub(super) async fn send(call: &Call<'_>, url: &Secret, secret: Option<&Secret>) -> Sent {
    let (letter, count) = (call.letter, call.letter.news.len());
    let text = letter.text(call.size(4000), CHARACTERS);
    let body = json!({ "v": 1, "text": text, "link": letter.link, "count": count, "alerts": letter.news[..count.min(MOST_ALERTS)] });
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
    let answer = call.answer(request).await?;
    match answer.status {
        status if status.is_success() => Ok(()),
        StatusCode::TOO_MANY_REQUESTS => Err(Failure {
            remedy: call.rate_wait(),
            ..answer.unexpected()
        }),
        _ => Err(answer.unexpected()),
    }
}
