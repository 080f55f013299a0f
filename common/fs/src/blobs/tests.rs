//! Tests of the blob store's contract, in a temporary folder.

use std::io::{Read, Seek, Write};

use tempfile::TempDir;

use super::*;

/// A store in the folder `blobs` of a new state folder.
fn store(quota: Option<BlobQuota>) -> (TempDir, BlobStore) {
    let state = tempfile::tempdir().unwrap();
    let folder = BlobFolder::lasting(state.path().to_owned(), "blobs".into());
    (state, BlobStore::new(folder, quota))
}

fn draft(store: &BlobStore, name: &str, text: &str) -> BlobDraft {
    let (draft, mut file) = store.draft(name, text.len() as u64).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    draft
}

fn read(store: &BlobStore, name: &str) -> String {
    io::read_to_string(store.open(name).unwrap().0).unwrap()
}

/// The sorted names in a folder.
fn names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

fn fits(store: &BlobStore, size: u64) -> bool {
    match store.draft("trial", size) {
        Ok(_) => true,
        Err(DraftError::OverQuota { .. }) => false,
        Err(DraftError::Disk(error)) => panic!("{error}"),
    }
}

#[test]
fn a_draft_stays_only_if_it_is_committed() {
    let (state, store) = store(None);
    let kept = draft(&store, "kept", "one");
    drop(draft(&store, "dropped", "two"));
    store.commit(vec![kept]).unwrap();
    assert_eq!(names(&state.path().join("blobs")), ["kept"]);
    assert_eq!(read(&store, "kept"), "one");
}

#[test]
fn a_draft_can_get_its_name_at_the_commit() {
    let (state, store) = store(None);
    let (mut draft, mut file) = store.draft_with_random_name().unwrap();
    file.write_all(b"late").unwrap();
    draft.flush(&file).unwrap();
    draft.rename_at_commit("7".into());
    assert!(store.open("7").is_err());
    store.commit(vec![draft]).unwrap();
    assert_eq!(names(&state.path().join("blobs")), ["7"]);
    assert_eq!(read(&store, "7"), "late");
}

#[test]
fn a_failed_commit_leaves_no_file_and_takes_no_quota() {
    let (state, store) = store(Some(BlobQuota::new(6, 0)));
    let mut renamed = draft(&store, "a", "one");
    renamed.rename_at_commit("1".into());
    let mut failing = draft(&store, "b", "two");
    failing.rename_at_commit("missing/2".into());
    assert!(store.commit(vec![renamed, failing]).is_err());
    assert_eq!(names(&state.path().join("blobs")), [""; 0]);
    assert!(fits(&store, 6));
}

#[test]
fn a_name_that_is_taken_is_refused_and_its_blob_stays() {
    let (_state, store) = store(Some(BlobQuota::new(6, 0)));
    store.commit(vec![draft(&store, "a", "one")]).unwrap();
    assert!(matches!(store.draft("a", 3), Err(DraftError::Disk(_))));
    assert_eq!(read(&store, "a"), "one");
    assert!(fits(&store, 3));
}

#[test]
fn the_quota_counts_earlier_blobs_drafts_and_new_blobs() {
    let (_state, store) = store(Some(BlobQuota::new(10, 4)));
    let draft = draft(&store, "a", "12345");
    assert!(fits(&store, 1) && !fits(&store, 2));
    store.commit(vec![draft]).unwrap();
    assert!(fits(&store, 1) && !fits(&store, 2));
    store.remove("a", 5);
    assert!(fits(&store, 6) && !fits(&store, 7));
    assert!(!fits(&store, u64::MAX));
}

#[test]
fn a_removed_blob_stays_readable_while_it_is_open() {
    let (_state, store) = store(None);
    store.commit(vec![draft(&store, "a", "one")]).unwrap();
    let (file, stat) = store.open("a").unwrap();
    store.remove("a", stat.stamp.size);
    assert!(store.open("a").is_err());
    assert_eq!(io::read_to_string(file).unwrap(), "one");
}

#[test]
fn a_sweep_removes_what_a_crash_has_left() {
    let (state, store) = store(None);
    store.sweep(|_| false).unwrap();
    assert_eq!(names(state.path()), [""; 0]);

    let drafts = ["with-row", "without-row"].map(|name| draft(&store, name, "x"));
    store.commit(drafts.into()).unwrap();
    // A crash runs no destructor.
    std::mem::forget(store.draft_with_random_name().unwrap().0);
    store.sweep(|name| name == "with-row").unwrap();
    assert_eq!(names(&state.path().join("blobs")), ["with-row"]);
    store.sweep(|_| false).unwrap();
    assert_eq!(names(state.path()), ["blobs"]);
}

#[test]
fn a_folder_that_is_removed_when_empty_comes_back_with_the_next_draft() {
    let state = tempfile::tempdir().unwrap();
    let parent = state.path().join("spool");
    let folder = BlobFolder::removed_when_empty(parent.clone(), "share".into());
    let store = BlobStore::new(folder, None);
    for _ in 0..2 {
        store.commit(vec![draft(&store, "a", "one")]).unwrap();
        store.sweep(|_| true).unwrap();
        assert_eq!(read(&store, "a"), "one");
        store.sweep(|_| false).unwrap();
        assert_eq!(names(&parent), [""; 0]);
    }
}

#[test]
fn a_temporary_blob_has_no_name() {
    let state = tempfile::tempdir().unwrap();
    let mut file = BlobStore::temporary(state.path()).unwrap();
    file.write_all(b"one").unwrap();
    file.rewind().unwrap();
    let mut text = String::new();
    file.read_to_string(&mut text).unwrap();
    assert_eq!(text, "one");
    assert_eq!(names(state.path()), [""; 0]);
}
