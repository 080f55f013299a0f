//! The API that sends a test page, to show that a channel works or that a contact can be reached.

use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_pager::PageRoute;
use utoipa::{IntoParams, ToSchema};

use crate::access::OperatorCaller;
use crate::request::JsonBody;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChannelTestRequest {
    /// The recipients. Without them, the page goes to the channel's own recipients, or else to the
    /// first contact that it reaches.
    #[serde(default)]
    to: Vec<String>,
}

/// Sends a test page by a channel. It fails if any recipient was refused. For operators who have no
/// organisation.
#[utoipa::path(post, path = "/channels/{name}/test", request_body = ChannelTestRequest, responses((status = NO_CONTENT)))]
pub(crate) async fn test_channel(
    caller: OperatorCaller,
    Path(name): Path<String>,
    JsonBody(test): JsonBody<ChannelTestRequest>,
) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    let Some(mut routes) = caller.settings().routes_by_channel(&name) else {
        return Err(not_found(locale.count(
            "There is no channel {n} that you could test.",
            format!("{name:.60}"),
        )));
    };
    if !test.to.is_empty() {
        let name = towpath_http::api::parse_parameter(&name)?;
        let named = towpath_pager::test_routes(
            &name,
            caller.services.pager.channel(&name).as_ref(),
            &test.to,
        );
        routes = named.map_err(|why| ApiError::bad_request(why).in_field("to"))?;
    }
    if routes.is_empty() {
        return Err(ApiError::bad_request(locale.say(
            "This channel reaches nobody yet. Give it a recipient, or a contact.",
        )));
    }
    send_tests(&caller, routes).await
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ContactOwner {
    /// The contact's `organisation`, if the caller has none.
    organisation: Option<String>,
}

/// Sends a contact a test page by each of its channels. For operators.
#[utoipa::path(post, path = "/contacts/{name}/test", params(ContactOwner), responses((status = NO_CONTENT)))]
pub(crate) async fn test_contact(
    caller: OperatorCaller,
    Path(name): Path<String>,
    QueryParameters(owner): QueryParameters<ContactOwner>,
) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    let routes = caller
        .settings()
        .routes_to_contact(owner.organisation.as_deref(), &name);
    match routes {
        None => Err(not_found(
            locale.count("There is no contact {n}.", format!("{name:.60}")),
        )),
        Some(routes) if routes.is_empty() => Err(ApiError::bad_request(
            locale.say("No channel reaches this contact."),
        )),
        Some(routes) => send_tests(&caller, routes).await,
    }
}

/// Describes where a test page goes, such as `sms → +8613800000000`.
pub(crate) fn destination(route: &PageRoute) -> String {
    route.to.as_ref().map_or(route.channel.to_string(), |to| {
        format!("{} → {to}", route.channel)
    })
}

/// Sends a test page by each route, and notes that in the audit log. If any fails, the refusal
/// gives the result of each.
async fn send_tests(caller: &OperatorCaller, routes: Vec<PageRoute>) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    let mut lines = Vec::new();
    let mut has_failed = false;
    for routes in routes.chunk_by(|route, next| route.channel == next.channel) {
        let results = caller
            .services
            .pager
            .test(&routes[0].channel, routes.to_vec())
            .await?;
        for (route, tested) in routes.iter().zip(results) {
            has_failed |= tested.error.is_some();
            lines.push(match tested.error {
                None => locale.count("The provider took the test page: {n}.", destination(route)),
                Some(why) => locale.fill(
                    "The test page by {route} failed: {why}.",
                    &[("route", &destination(route)), ("why", &locale.cause(&why))],
                ),
            });
        }
    }
    // The audit log names contacts, and not their addresses.
    let mut reached = Vec::from_iter(routes.iter().map(|route| match &route.contact {
        Some(contact) => format!("{} → {contact}", route.channel),
        None => route.channel.to_string(),
    }));
    reached.dedup();
    let action = if has_failed {
        "test page failed"
    } else {
        "test page sent"
    };
    caller.record_audit(action, reached.join(", ")).await?;
    if has_failed {
        Err(ApiError::new(StatusCode::BAD_GATEWAY, lines.join(" ")))
    } else {
        Ok(StatusCode::NO_CONTENT)
    }
}

fn not_found(why: String) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, why)
}
