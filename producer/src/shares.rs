//! The shares that are running, and the routing of a broker request to one of them.

use std::sync::Arc;

use anyhow::Result;
use towpath_node::Node;
use towpath_runtime::{Reconciler, Scope};
use towpath_wire::{Body, Message, Name, RequestRefusal, cause};

use crate::files::FolderShares;
use crate::tables::TableShare;

/// A handle on all running shares. Folders and tables have one namespace.
#[derive(Clone)]
pub(crate) struct RunningShares {
    pub(crate) node: Arc<Node>,
    pub(crate) folders: FolderShares,
    pub(crate) tables: Arc<Reconciler<towpath_config::TableShareConfig, TableShare>>,
}

impl RunningShares {
    pub(crate) fn new(node: &Arc<Node>) -> Self {
        Self {
            node: node.clone(),
            folders: Arc::new(Reconciler::new(&node.scope)),
            tables: Arc::new(Reconciler::new(&node.scope)),
        }
    }

    pub(crate) fn contains(&self, name: &Name) -> bool {
        self.folders.get(name.as_str()).is_some() || self.tables.get(name.as_str()).is_some()
    }

    /// Returns the scope in which the share's tasks run.
    pub(crate) fn scope(&self, name: &Name) -> Option<Scope> {
        self.folders
            .scope(name.as_str())
            .or_else(|| self.tables.scope(name.as_str()))
    }

    /// Responds to a request about the share `name`, or refuses it if its sender has no access.
    pub(crate) async fn respond(&self, name: &Name, request: &Message) -> Result<Body> {
        if let Some(refusal) = self.access_refusal(name, request) {
            return Ok(refusal);
        }
        let responding = self.dispatch(name, request);
        let response = match self.scope(name) {
            Some(scope) => {
                // If a disk call hangs while serving, `status` then shows it for this share.
                let task = cause!(
                    "task-serving-share",
                    "serving {node}.{share}",
                    node = self.node.name,
                    share = name
                );
                scope.attribute(task, responding).await
            }
            None => responding.await,
        };
        // A response may take minutes, and the approval may have ended in that time.
        self.access_refusal(name, request).map_or(response, Ok)
    }

    /// Passes a request to its share. The caller has checked the sender's access.
    async fn dispatch(&self, name: &Name, request: &Message) -> Result<Body> {
        let folder = self.folders.get(name.as_str());
        let tables = self.tables.get(name.as_str());
        let reason = match (&request.body, folder, tables) {
            (Body::ListRequest(list), Some(share), _) => {
                return share
                    .lister
                    .page(&request.source, list)
                    .await
                    .map(Body::JournalPage);
            }
            (Body::DigestRequest(digest), Some(share), _) => {
                return share
                    .verifier
                    .digests(digest)
                    .await
                    .map(Body::DigestResponse);
            }
            (Body::PacketRequest(read), Some(share), _) => return share.read_packet(read).await,
            (Body::RowRequest(rows), _, Some(share)) => {
                return share.server.select(&request.source, rows).await;
            }
            (Body::PacketRequest(read), _, Some(share)) => {
                return share.server.read_packet(read).await;
            }
            (_, Some(_), _) => cause!(
                "share-is-folder",
                "its share {share} is a folder; give the subscription a `path` instead of \
                 a `database`",
                share = name
            ),
            (_, _, Some(_)) => cause!(
                "share-is-tables",
                "its share {share} has tables; give the subscription a `database` instead \
                 of a `path`",
                share = name
            ),
            _ => cause!(
                "no-such-share",
                "it has no share named {share}; check `from`",
                share = name
            ),
        };
        Ok(Body::Refusal(RequestRefusal {
            reason,
            gone: matches!(request.body, Body::ListRequest(_) | Body::RowRequest(_)),
        }))
    }

    /// Returns a refusal if the request's sender may not have the share at this moment.
    fn access_refusal(&self, name: &Name, request: &Message) -> Option<Body> {
        let trust = &self.node.trust;
        let reason = if trust.admits_sender(name, request) {
            trust.why_withheld(name)?
        } else {
            let advice = if request.is_verified {
                cause!(
                    "see-catalog",
                    "`towpath catalog` shows how its request stands"
                )
            } else {
                cause!("join-first", "first run `towpath join`")
            };
            cause!(
                "approval-lacking",
                "its share {share} needs an approval that {node} lacks; {advice}",
                share = name,
                node = request.source,
                advice
            )
        };
        Some(Body::Refusal(RequestRefusal {
            reason,
            gone: false,
        }))
    }
}
