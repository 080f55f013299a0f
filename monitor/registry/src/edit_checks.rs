//! Checks that edits of accounts and edits of the registry have in common.
//!
//! Both use optimistic locking. Whatever a person can edit is shown with a `version`. An edit sends
//! that version back as `seen`, and is refused if the thing has another version by then.

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use towpath_http::api::ApiError;
use towpath_wire::Hash;
use towpath_words::Locale;

/// The version of a thing that does not exist. A form that adds something sends this as `seen`.
pub(crate) const ABSENT_VERSION: &str = "none";

/// The version of a thing: a short hash of its editable content.
pub(crate) fn version_of(content: Option<impl Serialize>) -> String {
    let Some(content) = content else {
        return ABSENT_VERSION.to_owned();
    };
    let hash = Hash::of(json!(content).to_string().as_bytes());
    hash.to_string()[..16].to_owned()
}

/// The refusal for an edit whose `seen` is not the current version.
pub(crate) fn version_conflict(locale: Locale) -> ApiError {
    let why = locale
        .say("somebody has changed this since you saw it, so nothing was done; look at it again");
    ApiError::new(StatusCode::CONFLICT, why)
}

/// Whether a name consists of dots alone. Such a name cannot be part of a link, because browsers
/// read `.` and `..` as folders.
pub fn is_only_dots(name: &str) -> bool {
    name.chars().all(|character| character == '.')
}
