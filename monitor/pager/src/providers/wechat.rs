//! Sends a page as a template message from a WeChat Official Account to one follower.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Map, Value, json};
use towpath_config::{PageTemplate, SecretText};
use towpath_runtime::Failure;
use towpath_wire::cause;
use url::Url;

use super::call::{HOUR, ProviderCall, endpoint};
use super::failure::SendResult;
use super::tencent::TokenCache;
use crate::text::{CHARACTERS, truncate};

pub(super) async fn send(
    call: &ProviderCall<'_>,
    tokens: &TokenCache,
    api: &Url,
    app_id: &str,
    secret: &SecretText,
    template: &PageTemplate,
) -> SendResult {
    let data = call.page_text.fields(template).map(|(name, value)| {
        // A field's name gives its type, and a `character_string` may hold only ASCII.
        let value = if name.starts_with("character_string") {
            value
                .chars()
                .filter(char::is_ascii)
                .take(call.size(32))
                .collect()
        } else {
            truncate(&value, call.size(20), CHARACTERS)
        };
        (name.to_owned(), json!({ "value": value }))
    });
    // WeChat sends a message with the same id only once, so a retry is harmless.
    let news = String::from_iter(
        call.page_text
            .news
            .iter()
            .map(|news| news.id(call.page_text.locale.language)),
    );
    let id = hex::encode(&digest(&SHA256, news.as_bytes()).as_ref()[..16]);
    let mut body = json!({
        "touser": call.to,
        "template_id": template.id,
        "client_msg_id": id,
        "data": Map::from_iter(data),
    });
    if let Some(link) = &call.page_text.link {
        body["url"] = Value::from(link.as_str());
    }
    let login = json!({
        "grant_type": "client_credential",
        "appid": app_id,
        "secret": secret.reveal(),
        "force_refresh": false,
    });
    let token_request = || call.post_json(&endpoint(api, "/cgi-bin/stable_token", &[]), &login);
    let path = "/cgi-bin/message/template/send";
    tokens
        .post(call, api, path, &body, token_request, explain_error)
        .await?;
    Ok(())
}

fn explain_error(call: &ProviderCall, code: i64) -> Failure {
    let permanent_cause = match code {
        -1 => return Failure::Transient(cause!("wechat-busy", "WeChat is busy")),
        45011 => return call.throttled(cause!("too-many-messages", "too many messages")),
        45009 => {
            let why = cause!("wechat-quota", "the account's daily quota is spent");
            return Failure::Throttled(why, HOUR);
        }
        40013 => cause!(
            "wechat-unknown-account",
            "the account is unknown; check `app_id`"
        ),
        40125 => cause!("wrong-secret", "the secret is wrong; check `secret`"),
        40164 => {
            cause!(
                "wechat-address-not-allowed",
                "this machine's address is not on the account's allow list"
            )
        }
        40003 => cause!("wechat-unknown-user", "the OpenID is unknown"),
        43004 => cause!(
            "wechat-not-following",
            "the user does not follow the account"
        ),
        43101 => cause!("wechat-user-refuses", "the user refuses these messages"),
        40037 => cause!(
            "wechat-unknown-template",
            "the template is unknown; check `template`"
        ),
        47003 => cause!(
            "wechat-bad-field",
            "a field does not suit the template; check `fields`"
        ),
        48001 => cause!(
            "wechat-no-templates",
            "the account may not send template messages"
        ),
        _ => cause!(
            "wechat-other-error",
            "look it up in WeChat's list of error codes"
        ),
    };
    Failure::Permanent(permanent_cause)
}
