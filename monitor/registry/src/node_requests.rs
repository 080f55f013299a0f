//! Answers the requests of nodes: to join, to register, and to search the catalogue.

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use towpath_http::api::ApiResult;
use towpath_wire::trust::{
    CatalogueResults, CatalogueSearch, Directory, DirectoryRevision, JoinRequest, NodeRegistration,
    RegistrationResponse, SignedDirectory,
};
use towpath_wire::{Body, Message, Name};

use crate::accounts::Actor;
use crate::draft::RegistryDraft;
use crate::service::RegistryService;
use crate::{audit_log, joining, published, registration};

/// A page of the catalogue ends after about this many bytes.
const MAX_PAGE_BYTES: usize = 256 << 10;
const MAX_PAGE_ENTRIES: usize = 500;

/// Answers a node's request. Returns `None` if the request is not for the registry.
pub async fn answer_node_request(
    service: &RegistryService,
    request: &Message,
) -> Option<Result<Body>> {
    let answer = match &request.body {
        Body::Join(join) => answer_join(service, &request.source, join)
            .await
            .map(Body::Directory),
        Body::Register(registration) => answer_registration(service, request, registration)
            .await
            .map(Body::Registered),
        Body::CatalogueSearch(search) => {
            let member = request.is_verified.then_some(&request.source);
            answer_search(service, member, search)
                .await
                .map(Body::Catalogue)
        }
        _ => return None,
    };
    Some(answer.map_err(|refusal| anyhow!(refusal.cause)))
}

/// Makes the node a member, and returns the directory that lists it.
async fn answer_join(
    service: &RegistryService,
    node: &Name,
    join: &JoinRequest,
) -> ApiResult<SignedDirectory> {
    let work = |draft: &mut RegistryDraft| joining::join(draft, node, join);
    service.edit(&Actor::node(node), work).await?;
    let signed = service.node.trust.view().signed.clone();
    Ok(signed.context("there is no directory")?)
}

/// Records what a node shares and subscribes to. A member gets its grants in return, and the
/// directory if its own is older.
async fn answer_registration(
    service: &RegistryService,
    request: &Message,
    registration: &NodeRegistration,
) -> ApiResult<RegistrationResponse> {
    let node = &request.source;
    let is_member = request.is_verified;
    if let Some(signed) = &registration.requested_directory {
        service.merge_forgotten(signed).await?;
    }
    // A node whose directory the monitor has forgotten must send it with its next registration.
    if !includes_nodes_directory(&service.node.trust.view().directory, registration) {
        return Ok(RegistrationResponse {
            wants_directory: true,
            ..RegistrationResponse::default()
        });
    }
    if is_member {
        service.startup.mark_registered(node);
    }
    // During the startup wait, a member's registration is skipped, and requested again afterwards.
    // The registration of any other node waits in `edit`.
    let is_skipped = is_member && !service.startup.is_over();
    if !is_skipped && !registration::is_unchanged(&service.snapshot(), node, registration) {
        let work = |draft: &mut RegistryDraft| {
            registration::register_node(draft, node, is_member, registration)
        };
        service.edit(&Actor::node(node), work).await?;
    }
    let trust = service.node.trust.view();
    let gets_grants = is_member && service.startup.is_over();
    let gets_directory = is_member && registration.directory_version < trust.directory.version;
    Ok(RegistrationResponse {
        grants: gets_grants.then(|| published::grants(&service.snapshot(), node)),
        directory: if gets_directory {
            trust.signed.clone()
        } else {
            None
        },
        wants_directory: false,
    })
}

/// Whether the monitor's directory is the one that the registering node has, or follows from it.
fn includes_nodes_directory(own: &Directory, registration: &NodeRegistration) -> bool {
    match registration.directory_run {
        Some(run) => own.includes(DirectoryRevision {
            run,
            version: registration.directory_version,
        }),
        None => registration.directory_version <= own.version,
    }
}

/// Returns one page of the catalogue, with the node's own requests. `member` is `None` for a node
/// that has not joined, which sees only the open shares.
async fn answer_search(
    service: &RegistryService,
    member: Option<&Name>,
    search: &CatalogueSearch,
) -> ApiResult<CatalogueResults> {
    let registry = service.snapshot();
    // One entry more than fits shows that there is another page.
    let entries = registry.catalogue_for_node(member, search, MAX_PAGE_ENTRIES + 1);
    let mut page = CatalogueResults {
        entries: Vec::new(),
        has_more: false,
    };
    let mut bytes = 0;
    for mut entry in entries {
        page.has_more = bytes > MAX_PAGE_BYTES || page.entries.len() == MAX_PAGE_ENTRIES;
        if page.has_more {
            break;
        }
        if let Some(node) = member
            && let Some(record) = registry.request(&entry.share, node)
        {
            entry.request = Some(record.request.clone());
            let organisation = service.snapshot().organisation(node).to_owned();
            let store = &service.node.store;
            entry.history =
                audit_log::request_history(store, &entry.share, node, organisation).await?;
        }
        bytes += json!(entry).to_string().len();
        page.entries.push(entry);
    }
    Ok(page)
}
