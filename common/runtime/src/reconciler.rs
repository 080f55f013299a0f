//! Keeps the running shares, subscriptions or mailboxes equal to those that a config names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::mutex::lock;
use crate::scope::Scope;

/// A set of named members of type `M`. Each is started from settings of type `S`, and runs its tasks
/// in a scope of its own.
pub struct Reconciler<S, M> {
    scope: Scope,
    members: Mutex<BTreeMap<String, RunningMember<S, M>>>,
}

struct RunningMember<S, M> {
    settings: S,
    scope: Scope,
    handle: Arc<M>,
}

impl<S: Clone + PartialEq, M> Reconciler<S, M> {
    pub fn new(scope: &Scope) -> Self {
        Self {
            scope: scope.clone(),
            members: Mutex::default(),
        }
    }

    /// Stops the members that are no longer desired or whose settings have changed, and then starts
    /// those that are missing. The others run on undisturbed.
    pub async fn reconcile<F>(
        &self,
        desired: BTreeMap<String, S>,
        start: impl Fn(S, Scope) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Arc<M>>>,
    {
        let outdated: Vec<Scope> = lock(&self.members)
            .extract_if(.., |name, member| {
                desired.get(name) != Some(&member.settings)
            })
            .map(|(_, member)| member.scope)
            .collect();
        for scope in outdated {
            scope.stop().await;
        }
        for (name, settings) in desired {
            if self.get(&name).is_none() {
                let scope = self.scope.child(&name);
                let handle = start(settings.clone(), scope.clone()).await?;
                lock(&self.members).insert(
                    name,
                    RunningMember {
                        settings,
                        scope,
                        handle,
                    },
                );
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<Arc<M>> {
        Some(lock(&self.members).get(name)?.handle.clone())
    }

    /// The scope in which a member's tasks run.
    pub fn scope(&self, name: &str) -> Option<Scope> {
        Some(lock(&self.members).get(name)?.scope.clone())
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.members).keys().cloned().collect()
    }

    /// All members, in the order of their names.
    pub fn members(&self) -> Vec<Arc<M>> {
        lock(&self.members)
            .values()
            .map(|member| member.handle.clone())
            .collect()
    }
}
