//! Sends a page by WeCom: through a robot into a group chat, or from an application to one person.

use reqwest::Method;
use serde_json::json;
use towpath_config::SecretText;
use towpath_runtime::Failure;
use towpath_wire::{Cause, cause};
use url::Url;

use super::call::{ProviderCall, endpoint};
use super::failure::SendResult;
use super::tencent::{TokenCache, check_errcode};
use crate::text::BYTES;

/// The size of the longest text that WeCom accepts.
const DEFAULT_BYTES: usize = 2048;

/// Posts to a group's robot. The robot's key is part of `url`.
pub(super) async fn robot(call: &ProviderCall<'_>, url: &SecretText) -> SendResult {
    let text = call.page_text.text(call.size(DEFAULT_BYTES), BYTES);
    let body = json!({ "msgtype": "text", "text": { "content": text } });
    let response = call.execute(call.post_json(url.reveal(), &body)?).await?;
    check_errcode(call, response, explain_error).map(drop)
}

/// Sends a message from an application to one person.
pub(super) async fn app(
    call: &ProviderCall<'_>,
    tokens: &TokenCache,
    api: &Url,
    corp_id: &str,
    agent_id: u32,
    secret: &SecretText,
) -> SendResult {
    // With the duplicate check, WeCom drops a retry if the first attempt came through, since the
    // text is the same. A reminder is not dropped, since its text has another time.
    let body = json!({
        "touser": call.to,
        "msgtype": "text",
        "agentid": agent_id,
        "text": { "content": call.page_text.text(call.size(DEFAULT_BYTES), BYTES) },
        "enable_duplicate_check": 1,
    });
    let login = endpoint(
        api,
        "/cgi-bin/gettoken",
        &[("corpid", corp_id), ("corpsecret", secret.reveal())],
    );
    let token_request = || call.request(Method::GET, &login);
    let path = "/cgi-bin/message/send";
    let response = tokens
        .post(call, api, path, &body, token_request, explain_error)
        .await?;
    // WeCom reports success, and lists the users that it has left out.
    let lists_user = |list: &str| {
        response[list]
            .as_str()
            .is_some_and(|users| !users.is_empty())
    };
    if lists_user("invaliduser") {
        return Err(Failure::Permanent(unknown_user()));
    }
    if lists_user("unlicenseduser") {
        let why = cause!("wecom-no-licence", "the user has no licence");
        return Err(Failure::Permanent(why));
    }
    Ok(())
}

fn unknown_user() -> Cause {
    cause!(
        "wecom-unknown-user",
        "the user is unknown, or out of the application's range"
    )
}

fn explain_error(call: &ProviderCall, code: i64) -> Failure {
    let permanent_cause = match code {
        -1 | 45033 => return Failure::Transient(cause!("wecom-busy", "WeCom is busy")),
        45009 => return call.throttled(cause!("too-many-messages", "too many messages")),
        93000 => cause!("wecom-wrong-key", "the robot's key is wrong; check `url`"),
        40001 | 40091 => cause!("wrong-secret", "the secret is wrong; check `secret`"),
        40013 => cause!(
            "wecom-unknown-company",
            "the company is unknown; check `corp_id`"
        ),
        40056 | 301002 => cause!(
            "wecom-unknown-application",
            "the application is unknown; check `agent_id`"
        ),
        40003 | 81013 | 82001 => unknown_user(),
        60020 => cause!(
            "wecom-address-not-trusted",
            "this machine's address is not among the application's trusted IPs"
        ),
        40058 | 45002 => cause!(
            "wecom-message-refused",
            "the message was refused; try a smaller `size`"
        ),
        _ => cause!(
            "wecom-other-error",
            "look it up in WeCom's list of error codes"
        ),
    };
    Failure::Permanent(permanent_cause)
}
