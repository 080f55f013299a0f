//! Why a page failed, in the reader's language. The record of an attempt holds the cause in English.

use towpath_config::Language;
use towpath_words::Voice;

/// What a provider has said itself is quoted as it came.
pub fn explain(why: &str, voice: Voice) -> String {
    if voice.language == Language::English {
        return why.to_owned();
    }
    if let Some(status) = why.strip_prefix("the provider answered ") {
        let code = status.split(' ').next().unwrap_or_default();
        return match why.ends_with("without the expected result") {
            true => voice.count("the provider answered {n}, without the expected result", code),
            false => voice.count("the provider answered {n}", code),
        };
    }
    if let Some((code, words)) = why.strip_prefix("error ").and_then(|rest| rest.split_once(": "))
        && code.parse::<i64>().is_ok()
    {
        return voice.fill("error {code}: {words}", &[("code", &code), ("words", &voice.say(words))]);
    }
    let say = |phrase| voice.say(phrase);
    let causes = [
        ("timed out", say("the provider did not answer in time")),
        ("dns error", say("the provider's host name is not known")),
        ("certificate", say("the provider's certificate is not trusted")),
        ("error sending request", say("no connection to the provider could be made")),
        (
            "stayed in Gammu's outbox",
            say("the text stayed in Gammu's outbox; check gammu-smsd and the modem"),
        ),
        ("the modem could not", say("the modem could not send the text; see gammu-smsd's log")),
        ("the user is unknown", say("the user is unknown, or out of the application's range")),
        ("the user has no licence", say("the user has no licence")),
        ("its rate limit is reached", say("its rate limit is reached")),
        ("has no channel named", say("the channel no longer exists")),
    ];
    match causes.into_iter().find(|(sign, _)| why.contains(sign)) {
        Some((_, cause)) => cause.to_owned(),
        None => voice.count("the channel reports: {n}", why),
    }
}
