//! Sends a page as an SMS through Twilio.

use reqwest::{Method, StatusCode};
use towpath_config::SecretText;
use towpath_wire::cause;
use url::Url;
use url::form_urlencoded::Serializer;

use super::call::{ProviderCall, endpoint};
use super::failure::{SendResult, with_reason};
use crate::text::CHARACTERS;

/// Twilio advises no more than this for China.
const DEFAULT_CHARACTERS: usize = 500;
const MAX_CHARACTERS: usize = 1600;
/// A page that has stood in Twilio's queue for an hour is of no use.
const VALID_SECONDS: &str = "3600";

pub(super) async fn send(
    call: &ProviderCall<'_>,
    api: &Url,
    account: &str,
    secret: &SecretText,
    from: &str,
) -> SendResult {
    let limit = call.size(DEFAULT_CHARACTERS).min(MAX_CHARACTERS);
    let mut text = call.page_text.text(limit, CHARACTERS);
    // Twilio forbids links in a message to China. It accepts such a message, and filters it out
    // afterwards.
    if may_be_in_china(call.to) {
        text = without_links(&text, call.page_text.link.as_deref());
    }
    // `from` is a phone number, or the id of a messaging service.
    let sender = if from.starts_with("MG") && from.len() == 34 {
        "MessagingServiceSid"
    } else {
        "From"
    };
    let fields = [
        ("To", call.to),
        (sender, from),
        ("Body", &text),
        ("ValidityPeriod", VALID_SECONDS),
    ];
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    let url = endpoint(
        api,
        &format!("/2010-04-01/Accounts/{account}/Messages.json"),
        &[],
    );
    let request = call
        .request(Method::POST, &url)?
        .basic_auth(account, Some(secret.reveal()))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form);
    let response = call.execute(request).await?;
    if response.status == StatusCode::CREATED && response.body["sid"].is_string() {
        return Ok(());
    }
    let message = response.body["message"]
        .as_str()
        .or(response.body["title"].as_str())
        .unwrap_or_default();
    let failure = response.unexpected();
    let Some(code) = response.body["code"].as_i64() else {
        return Err(failure);
    };
    let why = cause!(
        "provider-error",
        "error {number}: {why}",
        number = code,
        why = format!("{message:.200}")
    );
    Err(with_reason(&failure, why))
}

/// Whether a phone number has the country code 86, or is written as a Chinese mobile number without
/// a country code. The second form can also be a North American number, whose page then only lacks
/// its link.
fn may_be_in_china(number: &str) -> bool {
    let digits = String::from_iter(number.chars().filter(char::is_ascii_digit));
    // 00 and 011 are dialled before a country code, and 0 before a national number.
    let significant = digits
        .strip_prefix("011")
        .unwrap_or(&digits)
        .trim_start_matches('0');
    let is_national_mobile = !number.contains('+')
        && matches!(significant.as_bytes(), [b'1', b'3'..=b'9', rest @ ..] if rest.len() == 9);
    significant.starts_with("86") || is_national_mobile
}

/// Removes the console's link from the end of a page, and writes … for each URL that an alert
/// quotes.
fn without_links(page: &str, console: Option<&str>) -> String {
    let mut rest = console
        .and_then(|link| page.strip_suffix(link))
        .unwrap_or(page)
        .trim_end();
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("://") {
        text += before.trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        text.push('…');
        rest = after.trim_start_matches(|c: char| c.is_ascii_graphic());
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use towpath_config::AddressKind;

    use super::*;

    #[test]
    fn every_spelling_of_a_chinese_number_is_known() {
        let is_chinese = |written| may_be_in_china(&AddressKind::Phone.normalize(written).unwrap());
        for written in [
            "+8613800000000",
            "+86 138-0000-0000",
            "(+86) 138 0000 0000",
            "+86 (0)10 1234 5678",
            "8613800000000",
            "0086 13800000000",
            "+0086 13800000000",
            "011 86 13800000000",
            "138 0000 0000",
            "013800000000",
        ] {
            assert!(is_chinese(written), "{written}");
        }
        for written in [
            "+15005550001",
            "+1 860 555 0100",
            "+852 9123 4567",
            "+886 912 345 678",
            "0049 8612345",
        ] {
            assert!(!is_chinese(written), "{written}");
        }
    }

    #[test]
    fn no_url_is_left_in_a_page() {
        let console = Some("https://m/alerts");
        assert_eq!(
            without_links("[Major] jx: x\nhttps://m/alerts", console),
            "[Major] jx: x"
        );
        assert_eq!(
            without_links(
                "无法访问http://a.example/b?c=d，见 amqps://u@h/%2f (01-01)",
                console
            ),
            "无法访问…，见 … (01-01)"
        );
    }
}
