//! Describes why a request over HTTP got no response.

use towpath_wire::{Cause, cause};

/// Turns an error of the HTTP client into a cause. The English text is the library's own, without the
/// URL, which may hold a secret.
///
/// The library has no error codes to translate by. So the cause's code says which step failed, and
/// the innermost error is a parameter.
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
