//! What the console has other nodes do.

mod logs;
mod parked;

use std::time::Duration;

use axum::http::StatusCode;
use chrono::Utc;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Body, Epoch, Name,
    command::{Command, Order, Reply},
};

pub(crate) use logs::FoundLines;

use crate::{Monitor, ledger::VerificationTask};

const PATIENCE: Duration = Duration::from_secs(8);

impl Monitor {
    async fn order(&self, node: &Name, command: Command, ticket: Option<String>) -> Answer<Vec<Reply>> {
        let failed = |why| Refusal::new(StatusCode::BAD_GATEWAY, why);
        let answer = self.node.post.ask(node, Body::Order(Order { command, ticket }), PATIENCE).await;
        let Body::Report(report) = answer.map_err(|error| failed(error.to_string()))? else {
            return Err(failed(format!("{node} gave an answer that this release cannot read")));
        };
        let replies = report.replies.into_iter().map(|reply| match reply {
            Reply::Mistaken(why) => Err(Refusal::mistaken(why)),
            Reply::Failed(why) => Err(failed(why)),
            reply => Ok(reply),
        });
        replies.collect()
    }

    /// Returns once the node has begun. Its result goes into the ledger. `target` is the task as the node is told it.
    pub(crate) async fn verify(&self, task: &VerificationTask<'_>, target: Option<String>) -> Answer<()> {
        let ticket = Epoch::random().to_string();
        self.ledger.begin_verification(&ticket, task, Utc::now()).await?;
        let command = Command::Verify { subscription: target, repair: task.repair };
        let outcome = self.order(task.node, command, Some(ticket.clone())).await;
        if let Err(refusal) = &outcome {
            self.ledger.fail_verification(&ticket, &refusal.why).await?;
        }
        outcome.map(drop)
    }
}
