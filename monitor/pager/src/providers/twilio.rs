//! Twilio SMS.

use reqwest::{Method, StatusCode};
use towpath_config::Secret;
use url::{Url, form_urlencoded::Serializer};

use super::{Call, Failure, Sent, endpoint};
use crate::letter::CHARACTERS;

/// Twilio takes 1,600 characters, and advises no more than this for China.
const SIZE: usize = 500;
/// A page that has stood in Twilio's queue for an hour is of no use.
const VALID_SECONDS: &str = "3600";

pub(super) async fn send(call: &Call<'_>, api: &Url, account: &str, secret: &Secret, from: &str) -> Sent {
    let text = call.letter.text(call.size(SIZE).min(1600), CHARACTERS);
    let sender = if from.starts_with("MG") && from.len() == 34 { "MessagingServiceSid" } else { "From" };
    let fields = [("To", call.to), (sender, from), ("Body", &text), ("ValidityPeriod", VALID_SECONDS)];
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    let url = endpoint(api, &format!("/2010-04-01/Accounts/{account}/Messages.json"), &[]);
    let request = call.request(Method::POST, &url)?.basic_auth(account, Some(secret.reveal()));
    let answer =
        call.answer(request.header("content-type", "application/x-www-form-urlencoded").body(form)).await?;
    if answer.status == StatusCode::CREATED && answer.body["sid"].is_string() {
        return Ok(());
    }
    let message = answer.body["message"].as_str().or(answer.body["title"].as_str()).unwrap_or_default();
    Err(match answer.body["code"].as_i64() {
        Some(code) => Failure { why: format!("error {code}: {message:.200}"), ..answer.unexpected() },
        None => answer.unexpected(),
    })
}
