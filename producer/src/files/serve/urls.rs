//! Download URLs. Each ends in a *ticket*: a content hash, and proof that this share has named that
//! hash. So only someone who has seen a notice or a listing can download a file.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use towpath_http::Endpoint;
use towpath_wire::Hash;

use crate::files::root::ShareRoot;

/// Makes and checks the download URLs of one share.
pub(crate) struct DownloadUrls {
    root: Arc<ShareRoot>,
    endpoint: Option<Endpoint>,
}

impl DownloadUrls {
    pub(in crate::files) fn new(root: Arc<ShareRoot>, node_endpoint: Option<&Endpoint>) -> Self {
        let endpoint = node_endpoint
            .filter(|_| !root.config.via_broker)
            .map(|node| Endpoint {
                url: format!("{}/files/{}/", node.url, root.config.name),
                ..node.clone()
            });
        Self { root, endpoint }
    }

    /// Returns the endpoint with which the share's download URLs start, if it is served over HTTP.
    ///
    /// A share that needs approval is never served without TLS. It then travels as sealed packets.
    pub(crate) fn server(&self) -> Option<&Endpoint> {
        let endpoint = self.endpoint.as_ref()?;
        let is_allowed = endpoint.url.starts_with("https:")
            || !self.root.node.trust.protects(&self.root.id.share);
        is_allowed.then_some(endpoint)
    }

    pub(super) fn url(&self, hash: &Hash) -> Option<String> {
        Some(format!("{}{}", self.server()?.url, self.ticket(hash)))
    }

    pub(crate) fn ticket(&self, hash: &Hash) -> String {
        let proof = Hash::from(blake3::keyed_hash(
            &self.root.journal.ticket_secret,
            &hash.0,
        ));
        format!("{hash}-{}", proof.short())
    }

    /// Returns the hash in a ticket, if this share has made the ticket.
    pub(super) fn verify_ticket(&self, ticket: &str) -> Option<Hash> {
        let (hash, _proof) = ticket.split_once('-')?;
        let hash = hash.parse().ok()?;
        verify_slices_are_equal(ticket.as_bytes(), self.ticket(&hash).as_bytes()).ok()?;
        Some(hash)
    }
}
