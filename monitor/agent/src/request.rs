//! Sends requests to the monitor.

use std::time::Duration;

use anyhow::{Context, Result};
use towpath_messaging::RequestError;
use towpath_node::Node;
use towpath_wire::{Body, Cause, RequestRefusal, cause};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends a request to the node's monitor, and returns the response, which may be a refusal. A node
/// that has not joined takes the response of any monitor.
pub(crate) async fn request_monitor(node: &Node, request: Body) -> Result<Body> {
    match node.trust.monitor() {
        Some(monitor) => match node
            .messenger
            .request(monitor, request, REQUEST_TIMEOUT)
            .await
        {
            Err(RequestError::Refused(_, refusal)) => Ok(Body::Refusal(refusal)),
            answer => Ok(answer?),
        },
        None => node
            .messenger
            .request_from_any_monitor(request, REQUEST_TIMEOUT)
            .await
            .with_context(|| {
                cause!(
                    "no-monitor-answers",
                    "no monitor answers; check that one is running, and on the same broker"
                )
            }),
    }
}

/// Quotes the monitor's reason. It is another node's text, so it is escaped and shortened.
pub(crate) fn quote_refusal(refusal: &RequestRefusal) -> Cause {
    cause!(
        "monitor-says",
        "the monitor says: {reason}",
        reason = refusal
            .reason
            .map_texts(|text| text.escape_debug().to_string())
            .truncated(500)
    )
}
