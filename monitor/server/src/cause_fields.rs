//! How the API's document describes a field with a cause, which is its English text with its code beside it.

#![expect(dead_code, reason = "only their schemas are used")]

use std::collections::BTreeMap;

use utoipa::ToSchema;

/// A cause, for a program or a translation.
#[derive(ToSchema)]
#[schema(as = Coded)]
pub(crate) struct CodedCauseSchema {
    code: String,
    /// Each is a text, a list, or another cause with its `text`, `code` and `params`.
    #[schema(value_type = Option<Object>)]
    params: BTreeMap<String, String>,
}

#[derive(ToSchema)]
pub(crate) struct CauseFields {
    cause: String,
    cause_coded: Option<CodedCauseSchema>,
}

#[derive(ToSchema)]
pub(crate) struct DetailFields {
    detail: String,
    detail_coded: Option<CodedCauseSchema>,
}

#[derive(ToSchema)]
pub(crate) struct ReasonFields {
    reason: Option<String>,
    reason_coded: Option<CodedCauseSchema>,
}
