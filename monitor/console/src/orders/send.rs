//! Sends one order to a node, and waits for its report.

use std::time::Duration;

use axum::http::StatusCode;
use towpath_http::api::ApiError;
use towpath_node::Node;
use towpath_wire::command::{Command, CommandReply, RemoteCommand};
use towpath_wire::{Body, Cause, Name, cause};
use towpath_words::Locale;

const ORDER_TIMEOUT: Duration = Duration::from_secs(8);

/// Has `node` run the command, and returns its replies. `ticket` identifies an order whose result
/// arrives later, through the ledger.
pub(super) async fn send_order(
    monitor: &Node,
    node: &Name,
    command: Command,
    ticket: Option<String>,
) -> Result<Vec<CommandReply>, OrderError> {
    let request = Body::RemoteCommand(RemoteCommand { command, ticket });
    let answer = monitor
        .messenger
        .request(node, request, ORDER_TIMEOUT)
        .await;
    let answer = answer.map_err(|error| OrderError::bad_gateway(Cause::from_display(&error)))?;
    let Body::CommandReport(report) = answer else {
        let why = cause!(
            "answer-unknown",
            "{node} gave an answer that this release cannot read",
            node
        );
        return Err(OrderError::bad_gateway(why));
    };
    let replies = report.replies.into_iter().map(|reply| match reply {
        CommandReply::UsageError(why) => Err(OrderError {
            status: StatusCode::BAD_REQUEST,
            why,
        }),
        CommandReply::Failed(why) => Err(OrderError::bad_gateway(why)),
        reply => Ok(reply),
    });
    replies.collect()
}

/// Why a node has not carried out an order.
pub(super) struct OrderError {
    /// The HTTP status with which the console reports the error.
    status: StatusCode,
    pub(super) why: Cause,
}

impl OrderError {
    fn bad_gateway(why: Cause) -> Self {
        Self {
            status: StatusCode::BAD_GATEWAY,
            why,
        }
    }

    pub(super) fn to_refusal(&self, locale: Locale) -> ApiError {
        ApiError::new(self.status, locale.cause(&self.why))
    }
}
