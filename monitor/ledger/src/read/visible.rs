//! What an organisation sees of each table of the ledger. A table that is not listed here cannot be
//! read through a view.
//!
//! A record belongs to the organisation that had its node at the time of the record. The conditions
//! use counts, which are looked up row by row, because MariaDB would turn EXISTS into a join that
//! starts from the wrong table.

use anyhow::{Result, bail};
use towpath_access::{OrganisationScope, OwnershipPeriod};

use crate::db::{Sql, sql};
use crate::totals::{midnight_millis, node_minutes_condition};

/// The part of one table that an organisation sees. In `columns` and `rows`, braces stand for a
/// list or a condition of the organisation: see [`expand_placeholder`].
pub(super) struct TableVisibility {
    pub(super) name: &'static str,
    /// What to select. A column that the organisation may not see is replaced by an empty value.
    pub(super) columns: &'static str,
    /// The condition for the rows that it sees.
    pub(super) rows: &'static str,
}

pub(super) const TABLES: &[TableVisibility] = &[
    TableVisibility {
        name: "items",
        columns: "*",
        rows: "{announced items} OR share IN {subscribed}
            OR (SELECT count(*) FROM deliveries AS own
                WHERE own.item = items.id AND {owns own.node}) > 0",
    },
    // A producer sees who got its files and when, and nothing else of those nodes. An organisation
    // that has taken a node over sees how far the node had got with its present subscriptions, but
    // not the causes of failures.
    TableVisibility {
        name: "deliveries",
        columns: "item, node, outcome, at, rows_saved, rows_refused,
            CASE WHEN {owns deliveries.node} OR node IN {nodes}
                THEN subscription ELSE '' END AS subscription,
            CASE WHEN {owns deliveries.node} THEN failures ELSE 0 END AS failures,
            CASE WHEN {owns deliveries.node} THEN failed_at END AS failed_at,
            CASE WHEN {owns deliveries.node} THEN reason END AS reason,
            CASE WHEN {owns deliveries.node} THEN reason_coded END AS reason_coded",
        rows: "{owns deliveries.node}
            OR (SELECT count(*) FROM items AS own WHERE own.id = deliveries.item
                AND ({announced own}
                    OR (own.share IN {subscribed} AND deliveries.node IN {nodes}))) > 0",
    },
    TableVisibility {
        name: "totals",
        columns: "span, at, share, node, files, bytes, records, mail,
            CASE WHEN {owns totals.node} OR (node = '' AND {owns totals.share})
                THEN failures ELSE 0 END AS failures",
        rows: "{owns totals.node} OR {owns totals.share} OR (node = '' AND share IN {subscribed})",
    },
    TableVisibility {
        name: "relayed",
        columns: "*",
        rows: "(SELECT count(*) FROM items AS own WHERE own.id = relayed.item
            AND ({announced own} OR own.share IN {subscribed})) > 0",
    },
    // What the ledger lacks of a partner is missing from the organisation's own transfers and
    // totals. So the organisation sees that the partner is behind or has a gap, but not why.
    TableVisibility {
        name: "outbox_offsets",
        columns: "node, is_behind",
        rows: "node IN {nodes} OR (is_behind = 1 AND {deals_with outbox_offsets.node})",
    },
    TableVisibility {
        name: "exceptions",
        columns: "id, at, node, kind, share, subscription, item, subject, handling, ended_at,
            retried_by,
            CASE WHEN {owns_cause} THEN cause ELSE '' END AS cause,
            CASE WHEN {owns_cause} THEN cause_coded END AS cause_coded",
        rows: "{owns exceptions.node} OR {owns_cause}
            OR (kind = 'gap' AND {deals_with exceptions.node})",
    },
    TableVisibility {
        name: "samples",
        columns: "*",
        rows: "{owns samples.node}",
    },
    TableVisibility {
        name: "verifications",
        columns: "*",
        rows: "{owns verifications.node}",
    },
    // The log lines of a monitor and its pager may be about any organisation, whoever has the
    // monitor's node.
    TableVisibility {
        name: "log_lines",
        columns: "*",
        rows: "{owns log_lines.node} AND component NOT IN ('monitor', 'pager')",
    },
    // A letter that is only on its way at its sender's handover stays the previous organisation's.
    TableVisibility {
        name: "letters",
        columns: "*",
        rows: "{owns letters.node}
            OR (SELECT count(*) FROM letter_steps AS own WHERE own.letter = letters.id
                AND ({owns own.recipient_node}
                    OR ({owns own.node}
                        AND (own.stage IN ('resent', 'failed') OR own.node <> letters.node)))) > 0",
    },
    // A sender sees every step. A recipient sees its own steps, and does not learn of other
    // recipients. Each try at a letter belongs to the organisation that had the sending node when
    // the try began.
    TableVisibility {
        name: "letter_steps",
        columns: "*",
        rows: "{owns letter_steps.recipient_node} OR {owns letter_steps.node}
            OR (SELECT count(*) FROM letters AS own
                WHERE own.id = letter_steps.letter AND {owns own.node}
                AND (SELECT count(*) FROM letter_steps AS again WHERE again.letter = own.id
                    AND again.stage = 'resent' AND again.at <= letter_steps.at) = 0) > 0
            OR (SELECT count(*) FROM letter_steps AS own WHERE own.letter = letter_steps.letter
                AND own.stage = 'resent' AND {owns own.node}
                AND own.at = (SELECT max(again.at) FROM letter_steps AS again
                    WHERE again.letter = own.letter
                    AND again.stage = 'resent' AND again.at <= letter_steps.at)) > 0",
    },
    // Terms are limited so that a recipient cannot find a letter by another recipient's address, or
    // by another recipient's failure.
    TableVisibility {
        name: "letter_terms",
        columns: "*",
        rows: "(SELECT count(*) FROM letters AS sent WHERE sent.id = letter_terms.letter
            AND (({owns sent.node}
                AND (SELECT count(*) FROM letter_steps AS again WHERE again.letter = sent.id
                    AND again.stage = 'resent' AND {owns again.node} IS NOT TRUE) = 0)
            OR (SELECT count(*) FROM letter_steps AS own WHERE own.letter = sent.id
                AND ({owns own.recipient_node} OR {owns own.node})
                AND (letter_terms.term <> 'failed' OR own.stage = 'failed')
                AND (substr(letter_terms.term, 1, 8) <> 'address '
                    OR substr(letter_terms.term, 9) IN (own.recipient, sent.sender)
                    OR substr(letter_terms.term, 9) IN {addresses})) > 0)) > 0",
    },
];

/// Returns the SQL that a placeholder in a [`TableVisibility`] stands for.
pub(super) fn expand_placeholder(
    organisation: &OrganisationScope,
    placeholder: &str,
) -> Result<Sql> {
    let words = Vec::from_iter(placeholder.split([' ', '.']));
    Ok(match words[..] {
        ["nodes"] => Sql::list(&organisation.nodes),
        ["subscribed"] => Sql::list(organisation.subscribed.iter().map(ToString::to_string)),
        ["addresses"] => Sql::list(organisation.addresses.iter().map(ToString::to_string)),
        ["owns", table, column] => owns(organisation, table, column)?,
        ["announced", items] => announced(organisation, items)?,
        ["owns_cause"] => owns_cause(organisation)?,
        ["deals_with", table, column] => deals_with(organisation, node_in(table, column)?)?,
        _ => bail!("{{{placeholder}}} is no list or condition of an organisation"),
    })
}

/// Returns the expression for the node in a column. For the column `share`, that is the share's
/// producer.
fn node_in(table: &str, column: &str) -> Result<Sql> {
    let value = Sql::column(table, column)?;
    Ok(match column {
        "share" => sql!("substr(").append([
            value.clone(),
            sql!(", 1, instr("),
            value,
            sql!(", '.') - 1)"),
        ]),
        _ => value,
    })
}

/// Returns the condition that the column's node was the organisation's at the time of the row.
fn owns(organisation: &OrganisationScope, table: &str, column: &str) -> Result<Sql> {
    owns_at(organisation, table, column, &Sql::column(table, "at")?)
}

/// Returns the condition that an item's producer was the organisation's when it announced the item.
/// That time is `announced_at` if a receipt was recorded first, and otherwise `at`.
fn announced(organisation: &OrganisationScope, items: &str) -> Result<Sql> {
    let times = [
        Sql::column(items, "announced_at")?,
        sql!(","),
        Sql::column(items, "at")?,
        sql!(")"),
    ];
    owns_at(
        organisation,
        items,
        "share",
        &sql!("coalesce(").append(times),
    )
}

/// Returns the condition that the column's node was the organisation's at the time in `at`.
fn owns_at(organisation: &OrganisationScope, table: &str, column: &str, at: &Sql) -> Result<Sql> {
    let node = node_in(table, column)?;
    let unmoved = organisation.nodes.iter().filter(|name| {
        organisation
            .ownership_periods
            .iter()
            .all(|tenure| tenure.node != **name)
    });
    let mut condition = sql!("(").append([node.clone(), sql!("IN"), Sql::list(unmoved)]);
    for tenure in &organisation.ownership_periods {
        let is_within = within_tenure(tenure, table, at);
        condition = condition.append([
            sql!("OR ("),
            node.clone(),
            sql!("= ? AND", &tenure.node),
            is_within,
            sql!(")"),
        ]);
    }
    Ok(condition.append([sql!(")")]))
}

/// Returns the condition that the organisation may see an exception's cause. The cause of a gap
/// happened at the gap's end.
fn owns_cause(organisation: &OrganisationScope) -> Result<Sql> {
    Ok(sql!("CASE WHEN exceptions.kind = 'gap' THEN").append([
        owns_at(
            organisation,
            "exceptions",
            "node",
            &sql!("exceptions.ended_at"),
        )?,
        sql!("ELSE"),
        owns(organisation, "exceptions", "node")?,
        sql!("END"),
    ]))
}

/// Returns the condition that the time in `at` lies within the period in which the organisation had
/// a node.
fn within_tenure(
    OwnershipPeriod { from, until, .. }: &OwnershipPeriod,
    table: &str,
    at: &Sql,
) -> Sql {
    let between = |from: Option<i64>, until: Option<i64>| {
        at.clone().append([sql!(
            "BETWEEN ? AND ?",
            from.unwrap_or(i64::MIN),
            until.unwrap_or(i64::MAX)
        )])
    };
    // Log lines have their times in microseconds.
    let per_ms = if table == "log_lines" { 1000 } else { 1 };
    let [first, last] = [from, until].map(|end| end.map(|end| end.at.timestamp_millis() * per_ms));
    if table != "totals" {
        return between(first, last);
    }
    // The day of a handover has the work of both organisations in it. Neither sees that day's
    // total, and each sees only its own minutes of it.
    let first_day = from.map(|arrival| midnight_millis(arrival.day) + 1);
    let last_day = until.map(|departure| midnight_millis(departure.day) - 1);
    let by_span = [
        between(first_day, last_day),
        sql!("ELSE"),
        between(first, last),
        sql!("END"),
    ];
    sql!("CASE WHEN totals.span = 'day' THEN").append(by_span)
}

/// Returns the condition that a node is a partner of the organisation now, has saved its files,
/// rows or letters, or has sent it some.
fn deals_with(organisation: &OrganisationScope, node: Sql) -> Result<Sql> {
    let split_days = organisation
        .ownership_changes()
        .flat_map(|(moved, when)| [sql!("OR"), node_minutes_condition(moved, when.day_bounds)]);
    let is_partner =
        sql!("(").append([node.clone(), sql!("IN"), Sql::list(&organisation.partners)]);
    Ok(is_partner
        .append([sql!(
            "OR (SELECT count(*) FROM totals WHERE (totals.span = 'day'"
        )])
        .append(split_days)
        .append([
            sql!(") AND ((totals.node ="),
            node.clone(),
            sql!("AND"),
            owns(organisation, "totals", "share")?,
            sql!(") OR ("),
            node_in("totals", "share")?,
            sql!("="),
            node,
            sql!("AND"),
            owns(organisation, "totals", "node")?,
            sql!("))) > 0)"),
        ]))
}
