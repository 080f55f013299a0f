//! Why a request over HTTP got no answer.

use towpath_wire::{Cause, cause};

/// The text is the HTTP library's own, without the URL, which may hold a secret.
///
/// That library has no codes, so the cause says which step failed, and keeps the innermost error as a parameter.
pub fn http_failure(error: reqwest::Error) -> Cause {
    let is_timeout = error.is_timeout();
    let is_connect = error.is_connect();
    let error = anyhow::Error::from(error.without_url());
    let why = Cause::of_single_error(error.root_cause());
    let meaning = if is_timeout {
        cause!("http-timeout", "no answer came in time")
    } else if is_connect {
        cause!(
            "http-no-connection",
            "no connection could be made: {why}",
            why
        )
    } else {
        cause!("http-failed", "the request failed: {why}", why)
    };
    meaning.with_text(format!("{error:#}"))
}
