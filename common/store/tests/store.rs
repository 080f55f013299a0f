//! Tests the writer, the job table and the scheduler on a real SQLite file.

use std::time::Duration;

use towpath_runtime::Failure;
use towpath_store::{Batch, JobLane, JobScheduler, JobTable, NewJob, Store};

const HOUR: Duration = Duration::from_secs(3600);

async fn open() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).await.unwrap();
    (folder, store)
}

/// A job whose label and payload are both `name`.
fn job(key: &str, head_start_hours: i64, name: &str) -> NewJob<String> {
    NewJob {
        lane: "lane",
        key: key.into(),
        label: name.into(),
        head_start: chrono::TimeDelta::hours(head_start_hours),
        bytes: 1,
        payload: name.to_owned(),
    }
}

async fn add(store: &Store, new_jobs: &[NewJob<String>]) -> JobTable<String> {
    let jobs = JobTable::new(store, "owner".into());
    let mut batch = Batch::default();
    jobs.add(&mut batch, new_jobs);
    store.commit(batch).await.unwrap();
    jobs
}

/// Runs jobs until only parked ones are left, and returns the successes in order. A job named
/// "flaky" fails once, and one named "hopeless" is parked.
async fn drain(store: &Store, jobs: &JobTable<String>, concurrency: usize) -> Vec<String> {
    let mut scheduler = JobScheduler::new(
        jobs.clone(),
        vec![JobLane::new("lane", concurrency)],
        |job| {
            std::future::ready(match job.payload.as_str() {
                "flaky" if job.attempts == 0 => Err(Failure::Transient("not yet".into())),
                "hopeless" => Err(Failure::Permanent("never".into())),
                _ => Ok(()),
            })
        },
    );
    let mut done = Vec::new();
    while jobs.backlog().await.unwrap().jobs > 0 {
        scheduler.start_due().await.unwrap();
        let mut batch = Batch::default();
        let finished = tokio::time::timeout(Duration::from_secs(60), scheduler.finished());
        for (job, result) in finished.await.unwrap() {
            match result {
                Ok(()) => {
                    jobs.finish(&mut batch, &[job.id]);
                    done.push(job.payload);
                }
                Err(failure) => drop(jobs.fail(&mut batch, &job, &failure, HOUR)),
            }
        }
        store.commit(batch).await.unwrap();
    }
    done
}

#[tokio::test]
async fn a_failed_batch_changes_nothing_and_spoils_no_other() {
    let (_folder, store) = open().await;
    store
        .migrate("test", &["CREATE TABLE numbers (n INTEGER PRIMARY KEY)"])
        .await
        .unwrap();
    let insert = |n: i64| sqlx::query("INSERT INTO numbers VALUES (?)").bind(n);
    let (first, broken, last) = tokio::join!(
        store.commit([insert(1)]),
        store.commit([insert(2), insert(1)]),
        store.commit([insert(3)])
    );
    assert!(first.is_ok() && broken.is_err() && last.is_ok());
    assert!(store.commit([insert(4), insert(1)]).await.is_err());
    store.commit([insert(5)]).await.unwrap();
    let kept: Vec<i64> = sqlx::query_scalar("SELECT n FROM numbers")
        .fetch_all(store.reader())
        .await
        .unwrap();
    assert_eq!(kept, [1, 3, 5]);
}

#[tokio::test]
async fn state_of_a_later_release_is_refused() {
    let (_folder, store) = open().await;
    let steps = ["CREATE TABLE a (n)", "CREATE TABLE b (n)"];
    store.migrate("test", &steps[..1]).await.unwrap();
    store.migrate("test", &steps).await.unwrap();
    let error = store.migrate("test", &steps[..1]).await.unwrap_err();
    assert!(error.to_string().contains("a later release"), "{error}");
}

#[tokio::test]
async fn a_head_start_goes_first() {
    let (_folder, store) = open().await;
    let jobs = add(
        &store,
        &[
            job("a", 0, "low"),
            job("b", 9, "high"),
            job("c", 0, "later"),
            job("d", 5, "middle"),
        ],
    )
    .await;
    assert_eq!(
        drain(&store, &jobs, 1).await,
        ["high", "middle", "low", "later"]
    );
}

#[tokio::test]
async fn a_failing_job_holds_up_only_its_own_key() {
    let (_folder, store) = open().await;
    let jobs = add(
        &store,
        &[
            job("a", 0, "flaky"),
            job("a", 9, "behind"),
            job("b", 0, "apart"),
        ],
    )
    .await;
    assert_eq!(drain(&store, &jobs, 4).await, ["apart", "flaky", "behind"]);
}

#[tokio::test]
async fn a_parked_job_is_listed_retried_and_dropped() {
    let (_folder, store) = open().await;
    let jobs = add(&store, &[job("a", 0, "hopeless"), job("a", 0, "behind")]).await;
    assert_eq!(drain(&store, &jobs, 4).await, ["behind"]);
    let parked = store.list_parked(0).await.unwrap();
    assert_eq!(parked[0].item.as_str(), "hopeless");
    assert_eq!(parked[0].reason.as_str(), "never");
    assert_eq!(store.not_parked(&[parked[0].id, 77]).await.unwrap(), [77]);

    let nothing_else = |_| async { Ok(Batch::default()) };
    assert_eq!(store.retry_parked(None, nothing_else).await.unwrap(), 1);
    assert_eq!(jobs.backlog().await.unwrap().jobs, 1);
    drain(&store, &jobs, 1).await;
    assert_eq!(
        store
            .drop_parked(Some(&[parked[0].id]), nothing_else)
            .await
            .unwrap(),
        1
    );
    assert_eq!(store.list_parked(0).await.unwrap(), []);
}

#[tokio::test]
async fn a_job_that_is_unparked_wakes_an_idle_scheduler() {
    let (_folder, store) = open().await;
    let jobs = add(&store, &[job("a", 0, "hopeless")]).await;
    drain(&store, &jobs, 1).await;
    let mut scheduler = JobScheduler::new(jobs.clone(), vec![JobLane::new("lane", 1)], |_| {
        std::future::ready(Ok(()))
    });
    scheduler.start_due().await.unwrap();

    let mut batch = Batch::default();
    jobs.unpark_all(&mut batch);
    store.commit(batch).await.unwrap();
    scheduler.start_due().await.unwrap();
    assert!(!scheduler.is_idle());
}

#[tokio::test]
async fn a_clock_set_back_delays_no_job() {
    let (_folder, store) = open().await;
    let jobs = add(&store, &[job("a", 0, "made tomorrow")]).await;
    store
        .commit([sqlx::query("UPDATE jobs SET due_at = due_at + 86400000")])
        .await
        .unwrap();
    assert_eq!(drain(&store, &jobs, 1).await, ["made tomorrow"]);
}

#[tokio::test]
async fn a_long_wait_that_a_peer_asks_for_is_not_taken_for_a_clock_set_back() {
    let (_folder, store) = open().await;
    let jobs = add(&store, &[job("a", 0, "throttled")]).await;
    let mut scheduler = JobScheduler::new(jobs.clone(), vec![JobLane::new("lane", 1)], |_| {
        let failure = Failure::Throttled("not so fast".into(), Duration::from_secs(120));
        std::future::ready(Err::<(), _>(failure))
    });
    scheduler.start_due().await.unwrap();
    let (job, result) = scheduler.finished().await.remove(0);
    let failed_at = towpath_store::now();
    let mut batch = Batch::default();
    jobs.fail(&mut batch, &job, &result.unwrap_err(), HOUR);
    store.commit(batch).await.unwrap();

    scheduler.start_due().await.unwrap();
    let query = sqlx::query_scalar("SELECT due_at FROM jobs");
    let due_at: i64 = query.fetch_one(store.reader()).await.unwrap();
    assert!(due_at >= failed_at + 120_000, "{}", due_at - failed_at);
}

#[tokio::test]
async fn a_log_that_a_reader_has_held_up_is_emptied_once_it_lets_go() {
    let (folder, store) = open().await;
    let log = || folder.path().join("state.db-wal").metadata().unwrap().len();
    let mut reader = store.reader().begin().await.unwrap();
    sqlx::query("SELECT * FROM jobs")
        .execute(&mut *reader)
        .await
        .unwrap();
    store
        .commit([sqlx::query(
            "CREATE TABLE heap AS SELECT zeroblob(65 << 20)",
        )])
        .await
        .unwrap();
    store.compact().await.unwrap();
    assert!(log() > 65 << 20);
    reader.commit().await.unwrap();
    store.compact().await.unwrap();
    assert_eq!(log(), 0);
}
