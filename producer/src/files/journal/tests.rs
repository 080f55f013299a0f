use super::*;

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

fn put(paths: &[&str]) -> FileChanges {
    let stat = Stat {
        kind: towpath_disk::Kind::File,
        stamp: Stamp::default(),
    };
    let found = |text: &&str| NewVersion {
        path: path(text),
        stat,
        hash: Hash::of(text.as_bytes()),
        growing: false,
        appended: false,
        trail: Vec::new(),
        upstream: None,
        copy: None,
    };
    FileChanges {
        put: paths.iter().map(found).collect(),
        ..FileChanges::default()
    }
}

async fn open(folder: &tempfile::TempDir) -> FileJournal {
    let store = Store::open(folder.path()).await.unwrap();
    store
        .migrate("node", &towpath_node::MIGRATIONS)
        .await
        .unwrap();
    store.migrate("producer", crate::MIGRATIONS).await.unwrap();
    FileJournal::open(&store, &"grid".parse().unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_folder_holds_only_what_is_below_it() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(&folder).await;
    journal
        .record(put(&[
            "a.b",
            "a/1",
            "a/b/2",
            "a0",
            "中/\u{10ffff}",
            "\u{10ffff}",
        ]))
        .await
        .unwrap();
    assert_eq!(journal.count_below(&path("a")).await.unwrap(), 2);
    assert_eq!(journal.count_below(&RelPath::root()).await.unwrap(), 6);
    assert_eq!(
        journal
            .files_below(&path("a"), Some(&path("a/1")), 9)
            .await
            .unwrap()[0]
            .path,
        path("a/b/2")
    );
    assert_eq!(
        journal
            .folders_among(["a0", "中", "a/1"].map(path).iter())
            .await
            .unwrap(),
        [path("中")]
    );
}

#[tokio::test]
async fn a_file_differs_by_any_part_of_its_stamp() {
    let folder = tempfile::tempdir().unwrap();
    let (journal, mut changes) = (open(&folder).await, put(&["a\"中", "gone"]));
    let stamp = Stamp {
        size: 1,
        mtime: -2,
        ctime: 3,
        inode: u64::MAX,
        mode: 0o644,
    };
    changes
        .put
        .iter_mut()
        .for_each(|found| found.stat.stamp = stamp);
    journal.record(changes).await.unwrap();
    journal
        .record(FileChanges {
            removed: vec![path("gone")],
            ..FileChanges::default()
        })
        .await
        .unwrap();
    let compare = async |name, stamp, seq| {
        let file = (
            path(name),
            Stat {
                kind: towpath_disk::Kind::File,
                stamp,
            },
        );
        let (differing, known) = journal.compare(&[file], seq).await.unwrap();
        (differing.contains(&path(name).key()), known)
    };
    assert_eq!(
        [
            compare("a\"中", stamp, 1).await,
            compare("a\"中", stamp, 0).await
        ],
        [(false, 1), (false, 0)]
    );
    assert_eq!(
        [
            compare("gone", stamp, 9).await,
            compare("new", stamp, 9).await
        ],
        [(true, 0); 2]
    );
    for other in [
        Stamp { size: 0, ..stamp },
        Stamp { mtime: 0, ..stamp },
        Stamp { ctime: 0, ..stamp },
        Stamp { inode: 0, ..stamp },
        Stamp { mode: 0, ..stamp },
    ] {
        assert_eq!(compare("a\"中", other, 1).await, (true, 1));
    }
}

#[tokio::test]
async fn held_versions_are_listed_in_their_places() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(&folder).await;
    for name in ["a", "b", "a", "a"] {
        let mut changes = put(&[name]);
        changes.put[0].copy = (name == "a").then(|| journal.end().to_string());
        journal.record(changes).await.unwrap();
    }
    let listed = async |seq, limit| {
        let changes = journal.changes_after(seq, limit).await.unwrap().into_iter();
        Vec::from_iter(changes.map(|change| (change.entry.seq, change.current, change.follows)))
    };
    let all = [
        (1, false, None),
        (2, true, None),
        (3, false, Some(1)),
        (4, true, Some(3)),
    ];
    assert_eq!(listed(0, 9).await, all);
    for seq in 0..4 {
        assert_eq!(listed(seq as u64, 1).await, all[seq..][..1]);
    }
}

#[tokio::test]
async fn a_position_counts_only_within_the_history() {
    let folder = tempfile::tempdir().unwrap();
    let first = open(&folder).await;
    first.record(put(&["a", "b"])).await.unwrap();
    first
        .record(FileChanges {
            removed: vec![path("a")],
            ..FileChanges::default()
        })
        .await
        .unwrap();
    let second = open(&folder).await;
    second.record(put(&["c"])).await.unwrap();
    let knows = async |epoch: &Epoch, seq, began, heard| {
        second
            .can_resume_from(
                &Position {
                    epoch: epoch.clone(),
                    seq,
                    began,
                },
                heard,
            )
            .await
            .unwrap()
    };

    assert!(knows(&first.epoch, 1, 0, 3).await && knows(&second.epoch, 4, 0, 0).await);
    assert!(
        !knows(&first.epoch, 4, 0, 0).await,
        "that epoch went further than this journal knows"
    );
    assert!(!knows(&first.epoch, 1, 0, 4).await, "so did its notices");
    assert!(!knows(&Epoch::random(), 0, 0, 0).await);
    second.trim(i64::MAX).await.unwrap();
    assert!(
        !knows(&first.epoch, 2, 0, 0).await,
        "the removal after it is forgotten"
    );
    assert!(knows(&first.epoch, 3, 0, 0).await && knows(&first.epoch, 1, 3, 0).await);
}
