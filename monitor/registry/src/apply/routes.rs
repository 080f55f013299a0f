//! Changes to the central route tables. Only an admin of the whole network may make them.

use towpath_http::api::ApiResult;

use super::checks::{not_found, require_network_admin};
use crate::draft::RegistryDraft;
use crate::form_fields::to_strings;

/// Adds a table, or replaces the table of that name.
pub(super) fn set_routes(draft: &mut RegistryDraft, name: &str, csv: String) -> ApiResult<()> {
    store_table(draft, name, csv, "routes set")
}

/// Puts back an earlier version of a table. `csv` is its text, or `None` if there is no such
/// version.
pub(super) fn restore_routes(
    draft: &mut RegistryDraft,
    name: &str,
    csv: Option<String>,
) -> ApiResult<()> {
    require_network_admin(draft)?;
    let Some(csv) = csv else {
        let locale = draft.actor.locale;
        let why = locale.say("there is no such version of a route table");
        return Err(not_found(why));
    };
    store_table(draft, name, csv, "routes restored")
}

fn store_table(draft: &mut RegistryDraft, name: &str, csv: String, action: &str) -> ApiResult<()> {
    require_network_admin(draft)?;
    let name = draft.fields().name("name", name)?;
    let rules = draft.fields().routes(&csv)?.rule_count();
    draft.audit(action, None, None, format!("{name}; rules: {rules}"));
    draft.registry.routes.insert(name, csv);
    Ok(())
}

/// Removes a table. If mailboxes use it, the actor must confirm that.
pub(super) fn remove_routes(draft: &mut RegistryDraft, name: &str) -> ApiResult<()> {
    require_network_admin(draft)?;
    let locale = draft.actor.locale;
    let name = draft.fields().name("name", name)?;
    if draft.registry.routes.remove(&name).is_none() {
        return Err(not_found(locale.count("there is no route table {n}", name)));
    }
    let users = to_strings(draft.registry.route_table_users(&name));
    if !users.is_empty() {
        draft.warnings.push(locale.fill(
            "The route table {name} is in use. Without it, the mailboxes of these nodes send nothing: {nodes}",
            &[("name", &name), ("nodes", &users.join(", "))],
        ));
    }
    draft.audit("routes removed", None, None, name);
    Ok(())
}
