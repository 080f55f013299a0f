//! Keeps what runs equal to a list of what is desired.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Result;

use crate::{Scope, lock};

/// Members `M`, each started from a setting `S` and known by a name.
pub struct Reconciler<S, M> {
    scope: Scope,
    members: Mutex<BTreeMap<String, Member<S, M>>>,
}

type Member<S, M> = (S, Scope, Arc<M>);

impl<S: Clone + PartialEq, M> Reconciler<S, M> {
    pub fn new(scope: &Scope) -> Self {
        Self {
            scope: scope.clone(),
            members: Mutex::default(),
        }
    }

    /// Stops the members that are no longer desired or whose setting changed, then starts those
    /// that are missing. The others run on undisturbed.
    pub async fn reconcile<F>(
        &self,
        desired: BTreeMap<String, S>,
        start: impl Fn(S, Scope) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Arc<M>>>,
    {
        let leaving: Vec<Scope> = lock(&self.members)
            .extract_if(.., |name, (setting, ..)| desired.get(name) != Some(setting))
            .map(|(_, (_, scope, _))| scope)
            .collect();
        for scope in leaving {
            scope.stop().await;
        }
        for (name, setting) in desired {
            if self.get(&name).is_none() {
                let scope = self.scope.child(&name);
                let member = start(setting.clone(), scope.clone()).await?;
                lock(&self.members).insert(name, (setting, scope, member));
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<Arc<M>> {
        lock(&self.members)
            .get(name)
            .map(|(.., member)| member.clone())
    }

    /// The scope in which a member's tasks run.
    pub fn scope(&self, name: &str) -> Option<Scope> {
        lock(&self.members)
            .get(name)
            .map(|(_, scope, _)| scope.clone())
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.members).keys().cloned().collect()
    }

    /// In the order of their names.
    pub fn members(&self) -> Vec<Arc<M>> {
        lock(&self.members)
            .values()
            .map(|(.., member)| member.clone())
            .collect()
    }
}
