//! What the console has other nodes do.

mod logs;
mod parked;

use std::time::Duration;

use axum::http::StatusCode;
use chrono::Utc;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Body, Cause, Epoch, Name, cause,
    command::{Command, Order, Reply},
};

use towpath_words::Voice;

pub(crate) use logs::FoundLines;

use crate::{Monitor, ledger::VerificationTask};

const ORDER_TIMEOUT: Duration = Duration::from_secs(8);

/// Why a node has not carried out an order.
struct OrderError {
    status: StatusCode,
    why: Cause,
}

impl OrderError {
    fn refusal(&self, voice: Voice) -> Refusal {
        Refusal::new(self.status, voice.cause(&self.why))
    }
}

impl Monitor {
    async fn order(
        &self,
        node: &Name,
        command: Command,
        ticket: Option<String>,
    ) -> Result<Vec<Reply>, OrderError> {
        let failed = |why| OrderError {
            status: StatusCode::BAD_GATEWAY,
            why,
        };
        let answer = self
            .node
            .post
            .ask(node, Body::Order(Order { command, ticket }), ORDER_TIMEOUT)
            .await;
        let Body::Report(report) = answer.map_err(|error| failed(Cause::shown(&error)))? else {
            return Err(failed(cause!(
                "answer-unknown",
                "{node} gave an answer that this release cannot read",
                node
            )));
        };
        let replies = report.replies.into_iter().map(|reply| match reply {
            Reply::Mistaken(why) => Err(OrderError {
                status: StatusCode::BAD_REQUEST,
                why,
            }),
            Reply::Failed(why) => Err(failed(why)),
            reply => Ok(reply),
        });
        replies.collect()
    }

    /// Returns once the node has begun. Its result goes into the ledger. `target` is the task as the node is told it.
    pub(crate) async fn verify(
        &self,
        task: &VerificationTask<'_>,
        target: Option<String>,
        voice: Voice,
    ) -> Answer<()> {
        let ticket = Epoch::random().to_string();
        self.ledger
            .begin_verification(&ticket, task, Utc::now())
            .await?;
        let command = Command::Verify {
            subscription: target,
            repair: task.repair,
        };
        let outcome = self.order(task.node, command, Some(ticket.clone())).await;
        if let Err(unmet) = &outcome {
            self.ledger.fail_verification(&ticket, &unmet.why).await?;
        }
        outcome.map(drop).map_err(|unmet| unmet.refusal(voice))
    }
}
