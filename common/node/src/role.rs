//! What a node asks of each part that it plays: producer, consumer, mail, agent, pager or monitor.

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::Config;
use towpath_store::{Batch, ParkedJob};
use towpath_wire::command::Command;
use towpath_wire::status::Status;
use towpath_wire::{Body, Message, ReceiptOutcome};

use crate::commands::ReplySender;

/// One part that a node plays. Roles never call each other: they meet on the bus.
///
/// Every command and request is offered to every role, so a role ignores those that are not its own.
/// Any method but `configure` may run at the same time as any other, and may be cancelled.
#[async_trait]
pub trait Role: Send + Sync {
    /// Makes what runs match the config. This is called at the start and at each reload.
    async fn configure(&self, config: &Config) -> Result<()>;

    /// Adds the role's part to the node's status.
    async fn report_status(&self, status: &mut Status) -> Result<()>;

    /// Carries out the command, if it is one of this role's.
    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()>;

    /// Adds receipts for those of `jobs` that are this role's. `batch` is the one in which an operator
    /// retries or drops these parked jobs.
    async fn add_parked_receipts(
        &self,
        _jobs: &[ParkedJob],
        _outcome: ReceiptOutcome,
        _batch: &mut Batch,
    ) -> Result<()> {
        Ok(())
    }

    /// Answers another node's request, if it is one for this role.
    async fn answer_request(&self, _request: &Message) -> Option<Result<Body>> {
        None
    }
}
