//! Tests the searches on each engine: what they find, and that paging loses nothing.

use towpath_access::AccessScope;
use towpath_wire::TextPattern;
use towpath_wire::log::LogSearch;

use super::tests::{empty_ledger, organisation};
use super::*;
use crate::columns::truncated;
use crate::db::{row, sql};
use crate::{Ledger, LetterTerm};

/// More entries than the first windows of a search hold.
const MANY: i64 = 1500;

/// Returns paths in several scripts, and one that is longer than the indexed key.
fn odd_paths() -> [String; 7] {
    let deep = format!("{}/Ärger/x.txt", "deep/".repeat(30));
    [
        "Z_NAFP_20261231_a.grb",
        "20261231.idx",
        "wind/Über",
        "wind/Ober",
        "a/Прогноз.txt",
        &deep,
        "날씨.txt",
    ]
    .map(String::from)
}

/// Runs a search through all its pages, and returns the paths that it found.
async fn paths(view: LedgerView<'_>, mut search: ItemSearch, limit: usize) -> Vec<String> {
    let mut paths = Vec::new();
    loop {
        let found = view.search_items(&search, limit).await.unwrap();
        paths.extend(found.items.into_iter().map(|item| item.path));
        search.before = found.before;
        if search.before.is_none() {
            return paths;
        }
    }
}

async fn items_are_found_by_any_part_of_their_paths(ledger: &Ledger) {
    let all = odd_paths()
        .into_iter()
        .chain((0..MANY).map(|number| format!("temp/z_{number}.grb")));
    let items = (1i64..).zip(all).map(|(id, path)| {
        let share = if id % 2 == 0 {
            "centre.even"
        } else {
            "centre.odd"
        };
        let lower = path.to_lowercase();
        row![
            id * 7,
            id,
            share,
            id,
            "put",
            &path,
            truncated(&lower, 100),
            truncated(lower.rsplit('/').next().unwrap(), 100),
            1i64
        ]
    });
    let insert = sql!("INSERT INTO items (id, at, share, seq, op, path, path_key, name_key, size)");
    let mut statements = insert.values(items);
    let deliveries = (1..=MANY)
        .step_by(3)
        .map(|id| row![id * 7, "harbour", "s", "saved", id, 0i64]);
    statements.extend(
        sql!("INSERT INTO deliveries (item, node, subscription, outcome, at, failures)")
            .values(deliveries),
    );
    ledger
        .store
        .db()
        .await
        .unwrap()
        .commit(statements)
        .await
        .unwrap();

    let odd = odd_paths();
    for scope in [AccessScope::Network, organisation("centre", &[])] {
        let view = ledger.view(&scope);
        let named = |text: &str| {
            paths(
                view,
                ItemSearch {
                    text: Some(text.into()),
                    ..ItemSearch::default()
                },
                7,
            )
        };
        assert_eq!(
            named("20261231").await,
            ["20261231.idx", "Z_NAFP_20261231_a.grb"]
        );
        for (text, place) in [
            ("wind/Über", 2),
            ("WIND/ÜBER", 2),
            ("a/Прогноз.txt", 4),
            ("ПРОГ*TXT", 4),
            ("/äRGER/", 5),
            ("날씨", 6),
        ] {
            assert_eq!(named(text).await, [odd[place].clone()], "{text}");
        }
        assert!(named("z_1%").await.is_empty());
        assert_eq!(named("Z_14").await.len(), 111);
        let at_harbour = ItemSearch {
            node: "harbour".parse().ok(),
            shares_of_node: vec!["centre.even".parse().unwrap()],
            ..ItemSearch::default()
        };
        let expected = (1..=MANY + 7)
            .filter(|id| id % 2 == 0 || (id % 3 == 1 && *id <= MANY))
            .count();
        assert_eq!(paths(view, at_harbour, 400).await.len(), expected);
    }
}

async fn letters_of_one_millisecond_are_all_found(ledger: &Ledger) {
    let at = |number: i64| number / 600;
    let id = |number: i64| format!("{number:05}");
    let letters = (0..MANY).map(|n| {
        row![
            id(n),
            at(n),
            "centre",
            "CENTREX",
            id(n),
            format!("Über-{n}.txt"),
            1i64,
            "normal",
            format!("999-1000{n:04}")
        ]
    });
    let terms = (0..MANY)
        .flat_map(|n| ["address CENTREX", "address HARBOUR"].map(|term| row![term, at(n), id(n)]));
    let insert =
        sql!("INSERT INTO letters (id, at, node, sender, sender_id, name, size, priority, awbs)");
    let statements = [
        insert.values(letters),
        sql!("INSERT INTO letter_terms").values(terms),
    ]
    .concat();
    ledger
        .store
        .db()
        .await
        .unwrap()
        .commit(statements)
        .await
        .unwrap();

    for scope in [AccessScope::Network, organisation("centre", &[])] {
        let ids = async |mut search: LetterSearch| {
            let mut ids = Vec::new();
            loop {
                let found = ledger
                    .view(&scope)
                    .search_letters(&search, 250)
                    .await
                    .unwrap();
                ids.extend(found.letters.into_iter().map(|letter| letter.id));
                let Some(before) = found.before else {
                    return ids;
                };
                search.before = Some(before.parse().unwrap());
            }
        };
        let all = Vec::from_iter((0..MANY).rev().map(id));
        let either =
            ["CENTREX", "HARBOUR"].map(|address| LetterTerm::address(&address.parse().unwrap()));
        let usual = LetterSearch::default;
        assert_eq!(ids(usual()).await, all);
        assert_eq!(
            ids(LetterSearch {
                terms: vec![either.into()],
                ..usual()
            })
            .await,
            all
        );
        assert_eq!(
            ids(LetterSearch {
                part_of_address: Some("ARB".into()),
                ..usual()
            })
            .await,
            all
        );
        assert_eq!(
            ids(LetterSearch {
                part_of_awb: Some("10000007".into()),
                ..usual()
            })
            .await,
            [id(7)]
        );
        assert_eq!(
            ids(LetterSearch {
                name: Some(TextPattern::new("üBER-7.")),
                ..usual()
            })
            .await,
            [id(7)]
        );
    }
}

async fn log_lines_of_one_moment_are_all_found(ledger: &Ledger) {
    let lines = (0..450).map(|n| {
        row![
            1i64,
            format!("node-{n:03}"),
            "warn",
            "consumer",
            if n % 100 == 0 {
                "Ärger on disk"
            } else {
                "merger on disk"
            }
        ]
    });
    ledger
        .store
        .db()
        .await
        .unwrap()
        .commit(sql!("INSERT INTO log_lines").values(lines))
        .await
        .unwrap();
    let search = LogSearch {
        text: Some("äRGER*disk".into()),
        limit: 2,
        ..LogSearch::default()
    };
    let mut nodes = Vec::new();
    let mut before = None;
    loop {
        let page = ledger
            .view(&AccessScope::Network)
            .search_log(None, &search, before)
            .await
            .unwrap();
        let Some(last) = page.last() else { break };
        before = Some(LogCursor {
            at: last.at,
            node: last.node.clone(),
        });
        nodes.extend(page.iter().map(|line| line.node.to_string()));
    }
    assert_eq!(
        nodes,
        ["node-400", "node-300", "node-200", "node-100", "node-000"]
    );
}

async fn searches_find_all_that_match(server: Option<&str>) {
    let (ledger, _folder) = empty_ledger(server).await;
    items_are_found_by_any_part_of_their_paths(&ledger).await;
    letters_of_one_millisecond_are_all_found(&ledger).await;
    log_lines_of_one_moment_are_all_found(&ledger).await;
}

#[tokio::test]
async fn searches_find_all_that_match_in_sqlite() {
    searches_find_all_that_match(None).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn searches_find_all_that_match_in_mysql() {
    searches_find_all_that_match(Some("TOWPATH_TEST_MYSQL")).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn searches_find_all_that_match_in_mariadb() {
    searches_find_all_that_match(Some("TOWPATH_TEST_MARIADB")).await;
}
