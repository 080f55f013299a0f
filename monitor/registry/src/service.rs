//! The service that owns the registry. It makes one change at a time, commits it, and signs the
//! directory that results.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use towpath_http::api::ApiResult;
use towpath_node::Node;
use towpath_runtime::{crash, lock};
use towpath_store::{Batch, StoreQuery};
use towpath_wire::trust::{
    AuditEvent, CatalogueSearch, Directory, DirectoryRevision, MembershipState, NodeKeys,
    SignedDirectory,
};

use crate::accounts::{self, Actor};
use crate::audit_log::{self, AuditSearch};
use crate::commands::{RegistryChange, RegistryChangeRequest, RegistryListing};
use crate::draft::RegistryDraft;
use crate::notifications::NodeNotifications;
use crate::outcome::RegistryChangeOutcome;
use crate::reconcile::reconcile;
use crate::registry::Registry;
use crate::route_history::{self, RouteTableVersion};
use crate::startup_wait::StartupWait;
use crate::views::RegistrySnapshot;
use crate::{apply, joining, merge, published, signing, storage};

/// How many lines `towpath admin list audit` shows.
const MAX_LISTED_AUDIT_LINES: u32 = 1000;

/// Keeps the registry, the audit log and the earlier versions of route tables.
pub struct RegistryService {
    pub(crate) node: Arc<Node>,
    /// A random number that identifies the directories that this process signs.
    run: u32,
    registry: Mutex<Arc<Registry>>,
    /// Held from the copying of the registry until the changed copy is committed.
    edit_lock: tokio::sync::Mutex<()>,
    pub(crate) startup: StartupWait,
    pub(crate) notifications: NodeNotifications,
}

impl RegistryService {
    /// Loads the registry. No task is started.
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        let registry = storage::load(&node.store).await?;
        let others = registry.members().filter(|(name, member)| {
            member.state == MembershipState::Active && **name != node.name
        });
        let startup = StartupWait::new(others.map(|(name, _)| name.clone()).collect());
        let service = Self {
            node: node.clone(),
            run: DirectoryRevision::random_run(),
            registry: Mutex::new(registry.into()),
            edit_lock: Default::default(),
            startup,
            notifications: NodeNotifications::default(),
        };
        // Otherwise, the publishing task does this when the wait is over.
        if service.startup.is_over() {
            service.enrol_monitor().await?;
        }
        Ok(service)
    }

    /// The registry as of the last commit.
    pub fn snapshot(&self) -> RegistrySnapshot {
        RegistrySnapshot::new(self.current())
    }

    /// Waits for the registry with every change that has been decided by now. That includes a
    /// change in progress, and the changes that a restored monitor must recover.
    pub async fn settled_registry(&self) -> Arc<Registry> {
        self.startup.wait().await;
        let _edit_guard = self.edit_lock.lock().await;
        self.current()
    }

    /// Makes a person's change. A change that would end subscriptions, or that has a warning, is
    /// made only if the request confirms it.
    pub async fn change(
        self: &Arc<Self>,
        request: RegistryChangeRequest,
        actor: Actor,
    ) -> ApiResult<RegistryChangeOutcome> {
        let service = self.clone();
        // The change runs in a task of its own. Otherwise a caller that disconnects could leave the
        // registry committed and the directory unsigned.
        tokio::spawn(async move { service.apply_change(request, &actor).await }).await?
    }

    async fn apply_change(
        &self,
        request: RegistryChangeRequest,
        actor: &Actor,
    ) -> ApiResult<RegistryChangeOutcome> {
        let monitor_keys = self.keys()?.public();
        let restored_routes = match &request.change {
            RegistryChange::RestoreRoutes { name, version } => {
                self.route_table_version_csv(actor, name, *version).await?
            }
            _ => None,
        };
        let context = apply::ChangeContext {
            monitor: &self.node.name,
            monitor_keys,
            restored_routes,
        };
        let work = |draft: &mut RegistryDraft| apply::apply_request(draft, request, context);
        self.edit_if(actor, work, |outcome| outcome.is_done).await
    }

    /// Makes the monitor a member, and signs a directory if a crash came before that was done.
    pub(crate) async fn enrol_monitor(&self) -> Result<()> {
        let keys = self.keys()?.public();
        self.edit_as_monitor(|draft| joining::enrol_monitor(draft, &self.node.name, keys))
            .await
    }

    /// Signs a new directory if the logins have changed since the last one.
    pub async fn refresh_logins(&self) -> Result<()> {
        self.edit_as_monitor(|_| {}).await
    }

    async fn edit_as_monitor(&self, work: impl FnOnce(&mut RegistryDraft)) -> Result<()> {
        let actor = Actor::node(&self.node.name);
        let outcome = self
            .edit(&actor, |draft| {
                work(draft);
                Ok(())
            })
            .await;
        outcome.map_err(|refusal| anyhow!(refusal.cause))
    }

    /// Runs `work` on a draft, and commits the draft unless `work` refuses.
    pub(crate) async fn edit(
        &self,
        actor: &Actor,
        work: impl FnOnce(&mut RegistryDraft) -> ApiResult<()>,
    ) -> ApiResult<()> {
        self.edit_if(actor, work, |()| true).await
    }

    /// Runs `work` on a draft, and commits the draft if `should_commit` accepts the result.
    async fn edit_if<T>(
        &self,
        actor: &Actor,
        work: impl FnOnce(&mut RegistryDraft) -> ApiResult<T>,
        should_commit: fn(&T) -> bool,
    ) -> ApiResult<T> {
        self.startup.wait().await;
        let _edit_guard = self.edit_lock.lock().await;
        let before = self.current();
        let mut draft = RegistryDraft::new(&before, actor, Utc::now());
        let result = work(&mut draft)?;
        if should_commit(&result) {
            self.sign_and_commit(&before, draft, None).await?;
        }
        Ok(result)
    }

    /// Reconciles the draft, signs a new directory if one is needed, and commits. `merged` is a
    /// forgotten directory that has been merged into the draft. The caller must hold `edit_lock`.
    async fn sign_and_commit(
        &self,
        before: &Registry,
        mut draft: RegistryDraft,
        merged: Option<&Directory>,
    ) -> Result<()> {
        reconcile(&mut draft);
        let latest = self.node.trust.view().directory.clone();
        let logins = accounts::load_logins(&self.node.store).await?;
        let login_ids = BTreeSet::from_iter(logins.into_keys());
        let signed = match signing::next_directory(&mut draft, &latest, merged, login_ids, self.run)
        {
            Some(next) => Some(next.sign(self.keys()?)?),
            None => None,
        };
        self.commit(before, draft, signed).await
    }

    /// Commits the registry before the directory is adopted, because a directory that a crash loses
    /// can be made from the registry again.
    async fn commit(
        &self,
        before: &Registry,
        draft: RegistryDraft,
        signed: Option<SignedDirectory>,
    ) -> Result<()> {
        let mut batch = storage::changes(before, &draft.registry);
        for line in &draft.audit_lines {
            batch.push(line.insert_query());
        }
        route_history::archive_replaced(&mut batch, before, &draft);
        self.node.store.commit(batch).await?;
        crash::point("register-committed");
        let registry = Arc::new(draft.registry);
        *lock(&self.registry) = registry.clone();
        if let Some(signed) = signed {
            self.node.trust.directory.adopt(signed).await?;
        }
        let has_new_grants =
            |name: &&_| published::grants(before, name) != published::grants(&registry, name);
        let affected = registry
            .members()
            .map(|(name, _)| name)
            .filter(has_new_grants);
        self.notifications.add(affected.cloned());
        self.notifications.wake_publisher();
        Ok(())
    }

    /// The task that merges the forgotten directories that the monitor finds in its own queue. That
    /// queue always keeps the newest directory.
    pub async fn recover_forgotten_directories(self: Arc<Self>) -> Result<()> {
        loop {
            let signed = self.node.trust.directory.next_unmerged().await?;
            self.merge_forgotten(&signed).await?;
        }
    }

    /// Merges a directory that this monitor signed after the backup that it was restored from. Does
    /// nothing if the current directory already includes it.
    pub(crate) async fn merge_forgotten(&self, signed: &SignedDirectory) -> Result<()> {
        let forgotten = signed.verify(&self.keys()?.public())?;
        let _edit_guard = self.edit_lock.lock().await;
        let is_known = self
            .node
            .trust
            .view()
            .directory
            .includes(forgotten.revision());
        if is_known {
            return Ok(());
        }
        tracing::warn!(
            "this monitor was restored, and recovers a directory that it had forgotten; check the rights and requests"
        );
        let before = self.current();
        let mut draft = RegistryDraft::new(&before, &Actor::node(&self.node.name), Utc::now());
        merge::merge_directory(&mut draft, &forgotten);
        self.end_logins(&mut draft, &forgotten).await?;
        self.sign_and_commit(&before, draft, Some(&forgotten)).await
    }

    /// Ends the logins that were removed or changed after the backup.
    async fn end_logins(&self, draft: &mut RegistryDraft, forgotten: &Directory) -> Result<()> {
        let mut batch = Batch::default();
        for (id, login) in accounts::load_logins(&self.node.store).await? {
            if merge::has_login_ended(&draft.registry, forgotten, &id) {
                let description = login.end(&mut batch);
                // Viewers read the log, and must not learn the names of users from it.
                tracing::warn!(
                    "a login was removed or changed after the backup, and no longer works; `towpath admin list audit` names it"
                );
                draft.audit("login ended", None, None, description);
            }
        }
        self.node.store.commit(batch).await?;
        Ok(())
    }

    /// Adds a line to the audit log about a change to accounts, settings or alerts. The admins of
    /// the whole network and of `organisation` can read it. It stays out of the node's log, which
    /// viewers can read.
    pub async fn append_audit_line(
        &self,
        actor: &Actor,
        organisation: &str,
        action: &str,
        detail: String,
    ) -> Result<()> {
        audit_log::append(&self.node.store, actor, organisation, action, detail).await
    }

    /// Searches the lines of the audit log that the reader may see, newest first.
    pub async fn search_audit_log(
        &self,
        reader: &Actor,
        search: &AuditSearch,
        limit: u32,
    ) -> Result<Vec<AuditEvent>> {
        audit_log::search(&self.node.store, reader, search, limit).await
    }

    /// The statement that deletes the audit lines from before `horizon`.
    pub fn delete_audit_lines(horizon: DateTime<Utc>) -> StoreQuery {
        audit_log::delete_before(horizon)
    }

    /// Lists the earlier versions of all route tables, newest first.
    pub async fn route_table_versions(&self, reader: &Actor) -> Result<Vec<RouteTableVersion>> {
        route_history::list(&self.node.store, reader).await
    }

    /// The text of an earlier version of a route table.
    pub async fn route_table_version_csv(
        &self,
        reader: &Actor,
        name: &str,
        version: i64,
    ) -> Result<Option<String>> {
        route_history::load_csv(&self.node.store, reader, name, version).await
    }

    /// The rows of `towpath admin list`.
    pub async fn list(&self, list: RegistryListing) -> Result<Vec<Value>> {
        let registry = self.snapshot();
        let admin = Actor::shell();
        let rows = match list {
            RegistryListing::Nodes => json!(registry.member_views(&admin, Utc::now())),
            RegistryListing::Shares => json!(
                registry
                    .catalogue(&admin, &CatalogueSearch::default(), usize::MAX)
                    .entries
            ),
            RegistryListing::Categories => json!(registry.category_views(&admin)),
            RegistryListing::Requests => json!(registry.request_views(&admin, None)),
            RegistryListing::Rights => json!(registry.right_views(&admin)),
            RegistryListing::Routes => {
                let tables = registry.route_tables(&admin).into_iter();
                tables
                    .map(|table| json!({ "name": table.name, "csv": table.csv }))
                    .collect()
            }
            RegistryListing::RouteVersions => json!(self.route_table_versions(&admin).await?),
            RegistryListing::Audit => {
                let search = AuditSearch::default();
                json!(
                    self.search_audit_log(&admin, &search, MAX_LISTED_AUDIT_LINES)
                        .await?
                )
            }
        };
        Ok(serde_json::from_value(rows)?)
    }

    fn current(&self) -> Arc<Registry> {
        lock(&self.registry).clone()
    }

    fn keys(&self) -> Result<&NodeKeys> {
        self.node.trust.keys().context("a monitor has keys")
    }
}
