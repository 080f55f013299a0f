//! Tests the queries on each engine, as the whole network and as organisations see them.

use std::sync::Arc;

use chrono::{DateTime, NaiveDate};
use towpath_access::{AccessScope, OrganisationScope, OwnershipChange, OwnershipPeriod};
use towpath_wire::log::LogSearch;

use super::*;
use crate::db::{LedgerDb, sql};
use crate::{Ledger, LetterTerm};

/// A small ledger, in which `centre` produces and sends, and `harbour` and `airport` subscribe and
/// receive.
const ROWS: [&str; 10] = [
    "INSERT INTO items (id, at, share, seq, op, path, path_key, name_key, size) VALUES
        (1, 1, 'centre.grid', 1, 'put', 'a', 'a', 'a', 1),
        (2, 2, 'centre.secret', 1, 'put', 'b', 'b', 'b', 1),
        (3, 3, 'centre.past', 1, 'put', 'c', 'c', 'c', 1),
        (4, 4, 'centre-2.own', 1, 'put', 'd', 'd', 'd', 1)",
    "INSERT INTO deliveries (item, node, subscription, outcome, at, failures, failed_at, reason)
        VALUES
        (1, 'airport', 'inbox', 'parked', 5, 3, 4, 'disk full'),
        (3, 'harbour', 'old', 'saved', 5, 1, 4, 'busy')",
    "INSERT INTO totals (span, at, share, node, files, bytes, records, failures) VALUES
        ('day', 0, 'centre.grid', '', 1, 0, 0, 0),
        ('day', 0, 'centre.grid', 'airport', 1, 0, 0, 3),
        ('day', 0, 'centre.grid', 'harbour', 1, 0, 0, 0),
        ('day', 0, 'centre.secret', '', 1, 0, 0, 0),
        ('minute', 0, 'centre.grid', 'airport', 7, 0, 0, 0)",
    "INSERT INTO exceptions (id, at, node, kind, share, subscription, subject, cause, handling,
        failed_at) VALUES
        ('e', 1, 'airport', 'transfer', 'centre.grid', 'inbox', 'a', 'disk full', 'parked', 1)",
    "INSERT INTO samples (node, at, lag_seconds, backlog) VALUES ('airport', 1, 2, 3)",
    "INSERT INTO verifications (id, at, node, subscription, share, outcome, compared, found,
        remaining, detail)
        VALUES ('v', 1, 'airport', 'inbox', 'centre.grid', 'equal', 1, 0, 0, '')",
    "INSERT INTO log_lines (at, node, level, component, text)
        VALUES (1, 'airport', 'warn', 'consumer', 'full'),
        (2, 'centre', 'warn', 'pager', 'a page about airport failed')",
    "INSERT INTO letters (id, at, node, sender, sender_id, name, size, priority, awbs) VALUES
        ('both', 1, 'centre', 'CENTREX', '1', 'x', 1, 'normal', ''),
        ('one', 2, 'centre', 'CENTREX', '2', 'y', 1, 'normal', '')",
    // `harbour` has the address HARBOUR, but did not when the letter `one` was sent.
    "INSERT INTO letter_steps (letter, recipient, at, stage, node, recipient_node) VALUES
        ('both', 'HARBOUR', 1, 'posted', 'centre', 'harbour'),
        ('both', 'AIRPORT', 2, 'failed', 'airport', 'airport'),
        ('one', 'AIRPORT', 2, 'delivered', 'airport', NULL),
        ('one', 'HARBOUR', 2, 'delivered', 'airport', 'airport')",
    "INSERT INTO letter_terms (term, at, letter) VALUES ('address CENTREX', 1, 'both'),
        ('address HARBOUR', 1, 'both'),
        ('address AIRPORT', 1, 'both'), ('failed', 1, 'both'), ('address AIRPORT', 2, 'one')",
];

/// Parses the address of a database, by way of a config file.
fn database_url(text: String) -> towpath_config::DatabaseUrl {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("towpath.toml");
    std::fs::write(
        &file,
        format!("node = 'mon'\n[monitor]\ndatabase = '{text}'"),
    )
    .unwrap();
    towpath_config::Config::load(&file)
        .unwrap()
        .monitor
        .unwrap()
        .database
}

/// Makes an empty ledger: in a file, or in a new database of the server that the environment
/// variable `server` names.
pub(crate) async fn empty_ledger(server: Option<&str>) -> (Ledger, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let url = match server {
        None => format!("sqlite://{}/ledger.db", folder.path().display()),
        Some(variable) => {
            let server = std::env::var(variable).expect("tests/run starts the servers");
            let name = format!("ledger_{}", towpath_wire::Epoch::random()).replace('-', "_");
            let create = sql!(format!("CREATE DATABASE {name}").leak());
            let db = LedgerDb::new(&database_url(format!("{server}/mysql"))).unwrap();
            db.commit(vec![create]).await.unwrap();
            format!("{server}/{name}")
        }
    };
    (Ledger::new(&database_url(url)).unwrap(), folder)
}

/// Returns the scope of an organisation with one node, which subscribes to these shares.
pub(super) fn organisation(node: &str, subscribed: &[&str]) -> AccessScope {
    AccessScope::Organisation(Arc::new(OrganisationScope {
        name: node.into(),
        nodes: [node.parse().unwrap()].into(),
        subscribed: subscribed
            .iter()
            .map(|share| share.parse().unwrap())
            .collect(),
        partners: [].into(),
        addresses: [format!("{node:X<7}").to_uppercase().parse().unwrap()].into(),
        ownership_periods: Vec::new(),
    }))
}

async fn item_ids(view: LedgerView<'_>, search: ItemSearch) -> Vec<i64> {
    view.search_items(&search, 50)
        .await
        .unwrap()
        .items
        .iter()
        .map(|item| item.id)
        .collect()
}

async fn letter_ids(view: LedgerView<'_>, term: Option<LetterTerm>) -> Vec<String> {
    let search = LetterSearch {
        terms: Vec::from_iter(term.map(|term| vec![term])),
        ..LetterSearch::default()
    };
    view.search_letters(&search, 50)
        .await
        .unwrap()
        .letters
        .into_iter()
        .map(|letter| letter.id)
        .collect()
}

async fn an_organisation_sees_only_its_part(server: Option<&str>) {
    let (ledger, _folder) = empty_ledger(server).await;
    ledger
        .store
        .db()
        .await
        .unwrap()
        .commit(ROWS.map(|text| sql!(text)).into())
        .await
        .unwrap();
    let scopes = [
        AccessScope::Network,
        organisation("centre", &[]),
        organisation("harbour", &["centre.grid"]),
        organisation("airport", &["centre.grid"]),
    ];
    let [network, centre, harbour, airport] = scopes.each_ref().map(|scope| ledger.view(scope));

    assert_eq!(item_ids(network, ItemSearch::default()).await, [4, 3, 2, 1]);
    assert_eq!(item_ids(centre, ItemSearch::default()).await, [3, 2, 1]);
    assert_eq!(item_ids(harbour, ItemSearch::default()).await, [3, 1]);
    assert!(harbour.item(2).await.unwrap().is_none());
    let at_airport = ItemSearch {
        node: "airport".parse().ok(),
        ..ItemSearch::default()
    };
    let parked = ItemSearch {
        outcome: Some("parked".into()),
        ..ItemSearch::default()
    };
    for search in [at_airport, parked] {
        assert_eq!(item_ids(centre, search.clone()).await, [1]);
        assert!(item_ids(harbour, search).await.is_empty());
    }
    let shares_of_node = vec!["centre.grid".parse().unwrap()];
    let due_at_harbour = ItemSearch {
        node: "harbour".parse().ok(),
        shares_of_node,
        ..ItemSearch::default()
    };
    assert_eq!(item_ids(network, due_at_harbour).await, [3, 1]);

    let deliveries = async |view: LedgerView<'_>| view.item(1).await.unwrap().unwrap().0.deliveries;
    let own = deliveries(airport).await.remove(0);
    assert_eq!(
        (own.reason.as_deref(), own.failures, &*own.subscription),
        (Some("disk full"), 3, "inbox")
    );
    let seen_by_producer = deliveries(centre).await.remove(0);
    assert_eq!(
        (&*seen_by_producer.node, &*seen_by_producer.outcome),
        ("airport", "parked")
    );
    assert_eq!(
        (
            seen_by_producer.reason,
            seen_by_producer.failures,
            seen_by_producer.failed_at,
            &*seen_by_producer.subscription
        ),
        (None, 0, None, "")
    );
    assert!(deliveries(harbour).await.is_empty());

    let since = DateTime::UNIX_EPOCH;
    for (view, days, minutes) in [(network, 4, 1), (centre, 4, 1), (harbour, 2, 0)] {
        assert_eq!(
            view.daily_totals([NaiveDate::default(); 2], None, None, 50)
                .await
                .unwrap()
                .len(),
            days
        );
        assert_eq!(view.throughput(since, 60_000).await.unwrap().len(), minutes);
        assert_eq!(view.flows(since).await.unwrap().len(), minutes);
    }
    for (view, failures) in [(network, 3), (airport, 3), (centre, 0)] {
        let totals = view
            .daily_totals([NaiveDate::default(); 2], None, Some("airport"), 50)
            .await
            .unwrap();
        assert_eq!(totals[0].amount.failures, failures);
    }
    for (view, count) in [(network, 1), (airport, 1), (centre, 0), (harbour, 0)] {
        let log = LogSearch {
            level: None,
            component: None,
            text: None,
            since: None,
            until: None,
            limit: 50,
        };
        assert_eq!(
            view.exceptions(&Default::default(), 50)
                .await
                .unwrap()
                .len(),
            count
        );
        assert_eq!(
            view.lag_samples(None, since, 1000).await.unwrap().len(),
            count
        );
        assert_eq!(
            view.verifications(&Default::default(), 50)
                .await
                .unwrap()
                .len(),
            count
        );
        assert_eq!(
            view.search_log("airport".parse().ok().as_ref(), &log, None)
                .await
                .unwrap()
                .len(),
            count
        );
    }
    for (view, count) in [(network, 2), (centre, 0)] {
        assert_eq!(
            view.search_log(
                None,
                &LogSearch {
                    limit: 50,
                    ..LogSearch::default()
                },
                None
            )
            .await
            .unwrap()
            .len(),
            count
        );
    }

    let address = |text: &str| Some(LetterTerm::address(&text.parse().unwrap()));
    assert_eq!(
        letter_ids(centre, address("AIRPORT")).await,
        ["one", "both"]
    );
    assert_eq!(
        letter_ids(airport, Some(LetterTerm::failed())).await,
        ["both"]
    );
    for term in [None, address("CENTREX"), address("HARBOUR")] {
        assert_eq!(letter_ids(harbour, term).await, ["both"]);
    }
    for term in [address("AIRPORT"), Some(LetterTerm::failed())] {
        assert!(letter_ids(harbour, term).await.is_empty());
    }
    assert!(harbour.letter("one").await.unwrap().is_none());
    assert_eq!(centre.letter("both").await.unwrap().unwrap().trail.len(), 2);
    let trail = harbour.letter("both").await.unwrap().unwrap().trail;
    assert_eq!(
        Vec::from_iter(trail.iter().map(|step| &*step.recipient)),
        ["HARBOUR"]
    );
}

async fn the_day_of_a_move_is_divided(server: Option<&str>) {
    let (ledger, _folder) = empty_ledger(server).await;
    let totals = sql!(
        "INSERT INTO totals (span, at, share, node, files, bytes, records, failures, mail) VALUES
        ('day', 0, 'centre.grid', '', 4, 0, 0, 0, 0),
        ('day', 86400000, 'centre.grid', '', 7, 0, 0, 0, 0),
        ('minute', 86400000, 'centre.grid', '', 1, 0, 0, 0, 0),
        ('minute', 86460000, 'centre.grid', '', 2, 0, 0, 0, 0),
        ('minute', 86520000, 'centre.grid', '', 4, 0, 0, 0, 0),
        ('day', 172800000, 'centre.grid', '', 9, 0, 0, 0, 0)"
    );
    let gap = sql!(
        "INSERT INTO exceptions (id, at, node, kind, share, subscription, subject, cause, handling,
            failed_at, ended_at)
        VALUES ('g', 0, 'centre', 'gap', '', '', '', 'state lost', 'lost', 0, 172800000)"
    );
    ledger
        .store
        .db()
        .await
        .unwrap()
        .commit(vec![totals, gap])
        .await
        .unwrap();
    let time = |seconds| DateTime::from_timestamp(seconds, 0).unwrap();
    let at = time(86_490);
    let when = Some(OwnershipChange {
        at,
        day: at.date_naive(),
        day_bounds: [86_400, 172_800].map(time),
    });
    for (from, until, files, cause) in
        [(None, when, [3, 4], ""), (when, None, [9, 4], "state lost")]
    {
        let scope = AccessScope::Organisation(Arc::new(OrganisationScope {
            name: "one".into(),
            nodes: [].into(),
            subscribed: [].into(),
            partners: [].into(),
            addresses: [].into(),
            ownership_periods: vec![OwnershipPeriod {
                node: "centre".parse().unwrap(),
                from,
                until,
            }],
        }));
        let view = ledger.view(&scope);
        let days = view
            .daily_totals(
                [0, 172_800].map(|seconds| time(seconds).date_naive()),
                None,
                None,
                9,
            )
            .await;
        assert_eq!(
            Vec::from_iter(days.unwrap().iter().map(|day| day.amount.files)),
            files
        );
        assert!(view.nodes_behind().await.unwrap().is_empty());
        assert_eq!(
            view.exceptions(&Default::default(), 9).await.unwrap()[0]
                .cause
                .as_str(),
            cause
        );
    }
}

#[tokio::test]
async fn an_organisation_sees_only_its_part_in_sqlite() {
    an_organisation_sees_only_its_part(None).await;
    the_day_of_a_move_is_divided(None).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn an_organisation_sees_only_its_part_in_mysql() {
    an_organisation_sees_only_its_part(Some("TOWPATH_TEST_MYSQL")).await;
    the_day_of_a_move_is_divided(Some("TOWPATH_TEST_MYSQL")).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_organisation_sees_only_its_part_in_mariadb() {
    an_organisation_sees_only_its_part(Some("TOWPATH_TEST_MARIADB")).await;
    the_day_of_a_move_is_divided(Some("TOWPATH_TEST_MARIADB")).await;
}
