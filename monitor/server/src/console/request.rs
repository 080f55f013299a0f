//! Reads what a request asks for, and says in JSON what is wrong with it.

use axum::{
    Json,
    extract::{FromRequest, Request},
    http::StatusCode,
};
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, de::DeserializeOwned};
use towpath_node::api::{Answer, Refusal};
use towpath_words::Voice;
use utoipa::IntoParams;

use super::{access, filters::field_refusal};
use crate::Monitor;

/// Of the entries of one answer.
const MAX_LIMIT: u32 = 10_001;

/// The console refuses a request with a larger body.
pub(super) const MAX_BODY_BYTES: usize = 2 << 20;

/// What a handler of the API returns: JSON, or a refusal.
pub(super) type JsonReply<T> = Answer<Json<T>>;

/// A JSON body.
pub(super) struct JsonBody<T>(pub(super) T);

impl<T: DeserializeOwned> FromRequest<Monitor> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, monitor: &Monitor) -> Answer<Self> {
        let voice = access::voice(monitor, request.headers());
        let read = Json::from_request(request, monitor).await;
        read.map(|Json(body)| Self(body))
            .map_err(|error| match error.status() {
                status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
                    status,
                    voice.count(
                        "That is too large: a request has at most {n} MiB. Split it.",
                        MAX_BODY_BYTES >> 20,
                    ),
                ),
                status => Refusal::new(status, error.body_text()),
            })
    }
}

/// How many a list holds.
pub(super) fn limit(query: Option<u32>) -> u32 {
    query.unwrap_or(50).clamp(1, MAX_LIMIT)
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ChartRange {
    /// How far back the charts reach, such as `6h`. The default is `1h`.
    pub(super) range: String,
}

/// The time that a chart covers, in stretches of `step` milliseconds.
#[derive(Clone, Copy)]
pub(super) struct ChartWindow {
    pub(super) from: DateTime<Utc>,
    pub(super) to: DateTime<Utc>,
    pub(super) step: i64,
}

impl ChartRange {
    pub(super) fn or_default_range(&self) -> &str {
        if self.range.is_empty() {
            "1h"
        } else {
            &self.range
        }
    }

    pub(super) fn window(&self, voice: Voice) -> Answer<ChartWindow> {
        let span = voice
            .duration(self.or_default_range())
            .map_err(|why| field_refusal("range", why))?;
        let span = TimeDelta::from_std(span)
            .ok()
            .filter(|span| (1..=400 * 1440).contains(&span.num_minutes()));
        let span =
            span.ok_or_else(|| field_refusal("range", voice.say("A range is from 1m to 400d.")))?;
        let to = Utc::now();
        Ok(ChartWindow {
            from: to - span,
            to,
            step: span.num_milliseconds() / 120,
        })
    }
}

impl ChartWindow {
    /// Totals are kept by the minute.
    pub(super) fn in_minutes(self) -> Self {
        Self {
            step: (self.step + 59_999) / 60_000 * 60_000,
            ..self
        }
    }
}
