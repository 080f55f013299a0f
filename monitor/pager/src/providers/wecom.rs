//! WeCom: a group's robot, and messages from an application to one person.

use reqwest::Method;
use serde_json::json;
use towpath_config::Secret;
use towpath_wire::{Cause, cause};
use url::Url;

use super::{ProviderCall, RetryHint, SendFailure, SendResult, endpoint};
use crate::text::BYTES;

const DEFAULT_BYTES: usize = 2048;

pub(super) async fn robot(call: &ProviderCall<'_>, url: &Secret) -> SendResult {
    let body = json!({ "msgtype": "text", "text": { "content": call.page_text.text(call.size(DEFAULT_BYTES), BYTES) } });
    call.accepted(
        call.response(call.post_json(url.reveal(), &body)?).await?,
        explain_error,
    )
    .map(drop)
}

pub(super) async fn app(
    call: &ProviderCall<'_>,
    api: &Url,
    corp_id: &str,
    agent_id: u32,
    secret: &Secret,
) -> SendResult {
    // A retry has the same text and is dropped if the first try came through. A reminder has another time.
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
    let fetch = || call.request(Method::GET, &login);
    let response = call
        .post_with_token((api, "/cgi-bin/message/send"), &body, fetch, explain_error)
        .await?;
    let lists = [
        ("invaliduser", unknown_user()),
        (
            "unlicenseduser",
            cause!("wecom-no-licence", "the user has no licence"),
        ),
    ];
    match lists.iter().find(|(list, _)| {
        response[list]
            .as_str()
            .is_some_and(|users| !users.is_empty())
    }) {
        Some((_, why)) => Err(SendFailure::new(RetryHint::Never, why)),
        None => Ok(()),
    }
}

fn unknown_user() -> Cause {
    cause!(
        "wecom-unknown-user",
        "the user is unknown, or out of the application's range"
    )
}

fn explain_error(call: &ProviderCall, code: i64) -> (RetryHint, Cause) {
    let lasting = match code {
        -1 | 45033 => return (RetryHint::Retry, cause!("wecom-busy", "WeCom is busy")),
        45009 => {
            return (
                call.rate_wait(),
                cause!("too-many-messages", "too many messages"),
            );
        }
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
    (RetryHint::Never, lasting)
}
