//! What an organisation sees of each table. A table that is not listed here cannot be read through a view.
//!
//! The conditions use counts, which are looked up row by row. MariaDB would turn EXISTS into a join that starts at
//! the wrong end.

use anyhow::{Result, bail};

use crate::{access_scope::Organisation, ledger::db::Sql};

/// In `columns` and `rows`, a word in braces stands for one of the organisation's lists: see [`list`].
pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) columns: &'static str,
    pub(super) rows: &'static str,
}

const fn of_own_nodes(name: &'static str) -> Table {
    Table { name, columns: "*", rows: "node IN {nodes}" }
}

pub(super) const TABLES: &[Table] = &[
    Table {
        name: "items",
        columns: "*",
        rows: "substr(share, 1, instr(share, '.') - 1) IN {nodes} OR share IN {subscribed}
            OR (SELECT count(*) FROM deliveries AS own WHERE own.item = items.id AND own.node IN {nodes}) > 0",
    },
    // A producer sees who got its files and when, and nothing else of those nodes.
    Table {
        name: "deliveries",
        columns: "item, node, outcome, at, rows_saved, rows_refused,
            CASE WHEN node IN {nodes} THEN subscription ELSE '' END AS subscription,
            CASE WHEN node IN {nodes} THEN failures ELSE 0 END AS failures,
            CASE WHEN node IN {nodes} THEN failed_at END AS failed_at,
            CASE WHEN node IN {nodes} THEN reason END AS reason,
            CASE WHEN node IN {nodes} THEN reason_coded END AS reason_coded",
        rows: "node IN {nodes} OR (SELECT count(*) FROM items AS own WHERE own.id = deliveries.item
            AND substr(own.share, 1, instr(own.share, '.') - 1) IN {nodes}) > 0",
    },
    Table {
        name: "totals",
        columns: "span, at, share, node, files, bytes, records, mail,
            CASE WHEN node IN {nodes} OR (node = '' AND substr(share, 1, instr(share, '.') - 1) IN {nodes})
                THEN failures ELSE 0 END AS failures",
        rows: "node IN {nodes} OR substr(share, 1, instr(share, '.') - 1) IN {nodes}
            OR (node = '' AND share IN {subscribed})",
    },
    Table {
        name: "relayed",
        columns: "*",
        rows: "(SELECT count(*) FROM items AS own WHERE own.id = relayed.item
            AND (substr(own.share, 1, instr(own.share, '.') - 1) IN {nodes} OR own.share IN {subscribed})) > 0",
    },
    of_own_nodes("outbox_offsets"),
    of_own_nodes("exceptions"),
    of_own_nodes("samples"),
    of_own_nodes("verifications"),
    // What a monitor and its pager write may be about any organisation, whoever has the monitor's node.
    Table { name: "log_lines", columns: "*", rows: "node IN {nodes} AND component NOT IN ('monitor', 'pager')" },
    Table {
        name: "letters",
        columns: "*",
        rows: "node IN {nodes} OR (SELECT count(*) FROM letter_steps AS own WHERE own.letter = letters.id
            AND (own.recipient_node IN {nodes} OR own.node IN {nodes})) > 0",
    },
    // A sender sees every step. A recipient sees its own, and does not learn of other recipients.
    Table {
        name: "letter_steps",
        columns: "*",
        rows: "recipient_node IN {nodes} OR node IN {nodes}
            OR (SELECT count(*) FROM letters AS own WHERE own.id = letter_steps.letter AND own.node IN {nodes}) > 0",
    },
    // So a recipient cannot find a letter by another recipient's address, or by another recipient's failure.
    Table {
        name: "letter_terms",
        columns: "*",
        rows: "(SELECT count(*) FROM letters AS sent WHERE sent.id = letter_terms.letter AND (sent.node IN {nodes}
            OR (SELECT count(*) FROM letter_steps AS own WHERE own.letter = sent.id
                AND (own.recipient_node IN {nodes} OR own.node IN {nodes})
                AND (letter_terms.term <> 'failed' OR own.stage = 'failed')
                AND (substr(letter_terms.term, 1, 8) <> 'address '
                    OR substr(letter_terms.term, 9) IN (own.recipient, sent.sender)
                    OR substr(letter_terms.term, 9) IN {addresses})) > 0)) > 0",
    },
];

pub(super) fn list(organisation: &Organisation, name: &str) -> Result<Sql> {
    Ok(match name {
        "nodes" => Sql::list(&organisation.nodes),
        "subscribed" => Sql::list(organisation.subscribed.iter().map(ToString::to_string)),
        "addresses" => Sql::list(organisation.addresses.iter().map(ToString::to_string)),
        _ => bail!("an organisation has no list of {name}"),
    })
}
