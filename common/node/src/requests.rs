//! Passes each request of another node to the part of this node that can answer it.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use towpath_messaging::{RequestHandler, outbox};
use towpath_wire::{Body, Message, cause};

use crate::commands;
use crate::roles::RunningNode;

#[async_trait]
impl RequestHandler for RunningNode {
    async fn respond(self: Arc<Self>, request: &Message) -> Result<Body> {
        let node = &self.node;
        match &request.body {
            Body::RemoteCommand(order) => commands::obey_order(&self, &request.source, order).await,
            Body::ResendRequest(resend) => {
                outbox::resend(&node.outbox, &node.messenger, &request.source, resend).await
            }
            Body::ShareKeyRequest { key_id } => node.trust.give_key(request, key_id),
            _ => {
                for role in &self.roles {
                    if let Some(response) = role.answer_request(request).await {
                        return response;
                    }
                }
                bail!(cause!(
                    "unknown-request",
                    "this release does not know that kind of request"
                ))
            }
        }
    }
}
