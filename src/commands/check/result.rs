//! The result of one check, and how it is printed.

use anyhow::Result;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct CheckResult {
    /// What was checked, in words.
    pub(super) what: String,
    /// Why the check failed, if it did.
    pub(super) problem: Option<String>,
    /// Warnings do not make a check fail.
    pub(super) warnings: Vec<String>,
}

impl CheckResult {
    pub(super) fn of(what: String, outcome: Result<()>) -> Self {
        Self {
            what,
            problem: outcome.err().map(|error| format!("{error:#}")),
            warnings: Vec::new(),
        }
    }

    pub(super) fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    pub(super) fn passed(&self) -> bool {
        self.problem.is_none()
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let first = match &self.problem {
            None => format!("ok      {}", self.what),
            Some(problem) => format!("FAILED  {}: {problem}", self.what),
        };
        let warnings = self
            .warnings
            .iter()
            .map(|warning| format!("warning {warning}"));
        [first].into_iter().chain(warnings)
    }
}
