//! OpenAPI schemas for fields that hold a cause.
//!
//! A cause is serialised as two fields side by side: its English text, and its code under the same
//! name with `_coded`. A type with such a field points to one of these structs to describe both.

#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use utoipa::ToSchema;

/// A cause in a form that a program can match, or translate.
#[derive(ToSchema)]
#[schema(as = Coded)]
pub(crate) struct CodedCauseSchema {
    code: String,
    /// Each parameter is a text, a list, or another cause with its `text`, `code` and `params`.
    #[schema(value_type = Option<Object>)]
    params: BTreeMap<String, String>,
}

/// A cause, as English text and as a code.
#[derive(ToSchema)]
pub(crate) struct CauseFields {
    cause: String,
    cause_coded: Option<CodedCauseSchema>,
}

/// The details, as English text and as a code.
#[derive(ToSchema)]
pub struct DetailFields {
    detail: String,
    detail_coded: Option<CodedCauseSchema>,
}

/// The reason, if there is one, as English text and as a code.
#[derive(ToSchema)]
pub(crate) struct ReasonFields {
    reason: Option<String>,
    reason_coded: Option<CodedCauseSchema>,
}
