//! Tests of the journal's SQL, on a real store in a temporary folder.

use towpath_platform::FileKind;

use super::changes::NewVersion;
use super::*;

fn path(text: &str) -> RelPath {
    RelPath::new(text).unwrap()
}

fn file_stat(stamp: FileStamp) -> FileStat {
    FileStat {
        kind: FileKind::File,
        stamp,
    }
}

/// Returns changes that put a file at each of these paths.
fn put(paths: &[&str]) -> FileChanges {
    let version = |text: &&str| NewVersion {
        path: path(text),
        stat: file_stat(FileStamp::default()),
        hash: Hash::of(text.as_bytes()),
        growing: false,
        appended: false,
        trail: Vec::new(),
        upstream: None,
        copy: None,
    };
    FileChanges {
        put: paths.iter().map(version).collect(),
        ..FileChanges::default()
    }
}

fn remove(text: &str) -> FileChanges {
    FileChanges {
        removed: vec![path(text)],
        ..FileChanges::default()
    }
}

async fn open(folder: &tempfile::TempDir) -> FileJournal {
    let store = Store::open(folder.path()).await.unwrap();
    store
        .migrate("node", &towpath_messaging::NODE_MIGRATIONS)
        .await
        .unwrap();
    store
        .migrate("producer", crate::state::MIGRATIONS)
        .await
        .unwrap();
    FileJournal::open(&store, &"grid".parse().unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_folder_holds_only_what_is_below_it() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(&folder).await;
    let paths = ["a.b", "a/1", "a/b/2", "a0", "中/\u{10ffff}", "\u{10ffff}"];
    journal.record(put(&paths)).await.unwrap();

    assert_eq!(journal.count_below(&path("a")).await.unwrap(), 2);
    assert_eq!(journal.count_below(&RelPath::root()).await.unwrap(), 6);
    let next = journal.files_below(&path("a"), Some(&path("a/1")), 9).await;
    assert_eq!(next.unwrap()[0].path, path("a/b/2"));
    let candidates = ["a0", "中", "a/1"].map(path);
    let folders = journal.folders_among(candidates.iter()).await.unwrap();
    assert_eq!(folders, [path("中")]);
}

#[tokio::test]
async fn a_file_differs_by_any_part_of_its_stamp() {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(&folder).await;
    let stamp = FileStamp {
        size: 1,
        mtime: -2,
        ctime: 3,
        inode: u64::MAX,
        mode: 0o644,
    };
    let mut changes = put(&["a\"中", "gone"]);
    for version in &mut changes.put {
        version.stat.stamp = stamp;
    }
    journal.record(changes).await.unwrap();
    journal.record(remove("gone")).await.unwrap();

    // The closure returns whether the file differs, and 1 if the journal had it at `seq`.
    let compare = async |name, stamp, seq| {
        let files = [(path(name), file_stat(stamp))];
        let result = journal.compare_stamps(&files, seq).await.unwrap();
        (
            result.differing.contains(&path(name).to_key()),
            result.known,
        )
    };
    assert_eq!(compare("a\"中", stamp, 1).await, (false, 1));
    assert_eq!(compare("a\"中", stamp, 0).await, (false, 0));
    assert_eq!(compare("gone", stamp, 9).await, (true, 0));
    assert_eq!(compare("new", stamp, 9).await, (true, 0));
    for other in [
        FileStamp { size: 0, ..stamp },
        FileStamp { mtime: 0, ..stamp },
        FileStamp { ctime: 0, ..stamp },
        FileStamp { inode: 0, ..stamp },
        FileStamp { mode: 0, ..stamp },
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
        Vec::from_iter(changes.map(|change| {
            (
                change.entry.seq,
                change.is_current,
                change.previous_held_seq,
            )
        }))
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
async fn an_offset_counts_only_within_the_history() {
    let folder = tempfile::tempdir().unwrap();
    let first = open(&folder).await;
    first.record(put(&["a", "b"])).await.unwrap();
    first.record(remove("a")).await.unwrap();
    let second = open(&folder).await;
    second.record(put(&["c"])).await.unwrap();

    let can_resume = async |epoch: &Epoch, seq, listing_start_seq, highest_noticed| {
        let offset = JournalOffset {
            epoch: epoch.clone(),
            seq,
            listing_start_seq,
        };
        second
            .can_resume_from(&offset, highest_noticed)
            .await
            .unwrap()
    };
    assert!(can_resume(&first.epoch, 1, 0, 3).await);
    assert!(can_resume(&second.epoch, 4, 0, 0).await);
    assert!(
        !can_resume(&first.epoch, 4, 0, 0).await,
        "that epoch went further than this journal knows"
    );
    assert!(
        !can_resume(&first.epoch, 1, 0, 4).await,
        "its notices went further than this journal knows"
    );
    assert!(!can_resume(&Epoch::random(), 0, 0, 0).await);

    second.trim(i64::MAX).await.unwrap();
    assert!(
        !can_resume(&first.epoch, 2, 0, 0).await,
        "the removal after that offset is forgotten"
    );
    assert!(can_resume(&first.epoch, 3, 0, 0).await);
    assert!(can_resume(&first.epoch, 1, 3, 0).await);
}
