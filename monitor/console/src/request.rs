//! Reads the parts of a request that many handlers share: a JSON body, the length of a list, and
//! the range of a chart.

use axum::Json;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towpath_http::api::{ApiError, ApiResult};
use towpath_words::Locale;
use utoipa::IntoParams;

use crate::access;
use crate::filters::field_refusal;
use crate::services::SharedServices;

/// No answer has more entries than this.
const MAX_LIMIT: u32 = 10_001;

/// The console refuses a request with a larger body.
pub(crate) const MAX_BODY_BYTES: usize = 2 << 20;

/// What a handler of the API returns: JSON, or a refusal.
pub(crate) type JsonReply<T> = ApiResult<Json<T>>;

/// A request's JSON body. Unlike axum's `Json`, it refuses a bad one in the API's own form.
pub(crate) struct JsonBody<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<SharedServices> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, services: &SharedServices) -> ApiResult<Self> {
        let locale = access::locale(services, request.headers());
        let error = match Json::from_request(request, services).await {
            Ok(Json(body)) => return Ok(Self(body)),
            Err(error) => error,
        };
        let status = error.status();
        let why = if status == StatusCode::PAYLOAD_TOO_LARGE {
            locale.count(
                "That is too large: a request has at most {n} MiB. Split it.",
                MAX_BODY_BYTES >> 20,
            )
        } else {
            error.body_text()
        };
        Err(ApiError::new(status, why))
    }
}

/// Returns how many entries a list may have, given the `limit` in its query.
pub(crate) fn limit(requested: Option<u32>) -> u32 {
    requested.unwrap_or(50).clamp(1, MAX_LIMIT)
}

/// The query of a page or a call that has charts.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ChartRange {
    /// How far back the charts reach, such as `6h`. The default is `1h`.
    pub(crate) range: String,
}

/// The period that a chart covers, in buckets of `step` milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct ChartWindow {
    pub(crate) from: DateTime<Utc>,
    pub(crate) to: DateTime<Utc>,
    pub(crate) step: i64,
}

impl ChartRange {
    pub(crate) fn or_default_range(&self) -> &str {
        if self.range.is_empty() {
            "1h"
        } else {
            &self.range
        }
    }

    /// Returns the period that ends now, divided into 120 buckets.
    pub(crate) fn window(&self, locale: Locale) -> ApiResult<ChartWindow> {
        let span = locale
            .parse_duration(self.or_default_range())
            .map_err(|why| field_refusal("range", why))?;
        let span = TimeDelta::from_std(span)
            .ok()
            .filter(|span| (1..=400 * 1440).contains(&span.num_minutes()));
        let span =
            span.ok_or_else(|| field_refusal("range", locale.say("A range is from 1m to 400d.")))?;
        let to = Utc::now();
        Ok(ChartWindow {
            from: to - span,
            to,
            step: span.num_milliseconds() / 120,
        })
    }
}

impl ChartWindow {
    /// Rounds the buckets up to whole minutes, because totals are kept by the minute.
    pub(crate) fn in_minutes(self) -> Self {
        Self {
            step: (self.step + 59_999) / 60_000 * 60_000,
            ..self
        }
    }
}
