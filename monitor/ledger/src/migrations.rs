//! Makes the ledger's tables, and brings those of an earlier release up to date.

use anyhow::{Result, bail};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteAutoVacuum;
use sqlx::{AssertSqlSafe, ConnectOptions, MySqlPool, SqlSafeStr};
use towpath_wire::cause;

use crate::db::{LedgerDb, sql};

/// The migrations, oldest first. A released one never changes.
const MIGRATION_SCRIPTS: [&str; 2] = [
    include_str!("../migrations/1_ledger.sql"),
    include_str!("../migrations/2_ledger.sql"),
];
/// MySQL's error numbers for a table, a column, an index and a row that exist already, and for a
/// dropped table that does not.
const ALREADY_DONE_ERRORS: [u16; 5] = [1050, 1060, 1061, 1062, 1051];

/// Runs the migrations that the database lacks. Fails if a later release has written it.
pub(crate) async fn migrate(db: &LedgerDb) -> Result<()> {
    let steps = scripts(db);
    let numbered = (1..).zip(&steps).map(|(version, step)| {
        let text = AssertSqlSafe(step.clone()).into_sql_str();
        Migration::new(version, "ledger".into(), MigrationType::Simple, text, false)
    });
    let mut migrator = Migrator::with_migrations(numbered.collect());
    migrator.dangerous_set_table_name("ledger_migrations");
    let outcome = match db {
        LedgerDb::Sqlite(pool) => {
            // `auto_vacuum` takes effect only if the file is made with it. Setting it takes the
            // write lock, so only this first connection does, and the pool does not.
            let first = (*pool.connect_options())
                .clone()
                .auto_vacuum(SqliteAutoVacuum::Incremental);
            sqlx::Connection::close(first.connect().await?).await?;
            migrator.run(pool).await
        }
        LedgerDb::MySql(pool) => {
            // This query reports a server that is down in the same words as any later query would.
            db.number(sql!("SELECT 1")).await?;
            finish_interrupted(pool, &steps).await?;
            migrator.run(pool).await
        }
    };
    match outcome {
        Err(MigrateError::VersionMissing(_)) => {
            bail!(cause!(
                "ledger-of-later-release",
                "a later release of Towpath wrote it; run that release or a newer one"
            ))
        }
        outcome => Ok(outcome?),
    }
}

/// Returns the migrations in this engine's SQL.
fn scripts(db: &LedgerDb) -> [String; MIGRATION_SCRIPTS.len()] {
    let utf8 = "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
    let [id, plain, keyed] = match db {
        LedgerDb::Sqlite(_) => ["INTEGER", "", "WITHOUT ROWID"],
        LedgerDb::MySql(_) => ["BIGINT", utf8, utf8],
    };
    MIGRATION_SCRIPTS.map(|step| {
        step.replace("{id}", id)
            .replace("{plain}", plain)
            .replace("{keyed}", keyed)
    })
}

/// Completes a migration that was interrupted. MySQL commits each change of a table by itself, so a
/// monitor that is stopped during a migration leaves a part of it done.
async fn finish_interrupted(pool: &MySqlPool, steps: &[String]) -> Result<()> {
    const NO_SUCH_TABLE: u16 = 1146;
    let unfinished =
        sqlx::query_scalar::<_, i64>("SELECT version FROM ledger_migrations WHERE NOT success");
    let version = match unfinished.fetch_optional(pool).await {
        Err(error) if mysql_error_number(&error) == Some(NO_SUCH_TABLE) => None,
        found => found?,
    };
    let Some((version, step)) = (1..)
        .zip(steps)
        .find(|(number, _)| Some(*number) == version)
    else {
        return Ok(());
    };
    for statement in step.split_terminator(";\n") {
        match sqlx::raw_sql(AssertSqlSafe(statement.to_owned()))
            .execute(pool)
            .await
        {
            Err(error)
                if mysql_error_number(&error)
                    .is_some_and(|number| ALREADY_DONE_ERRORS.contains(&number)) => {}
            Err(error) => return Err(error.into()),
            Ok(_) => {}
        }
    }
    sqlx::query("UPDATE ledger_migrations SET success = true WHERE version = ?")
        .bind(version)
        .execute(pool)
        .await?;
    Ok(())
}

fn mysql_error_number(error: &sqlx::Error) -> Option<u16> {
    Some(
        error
            .as_database_error()?
            .try_downcast_ref::<MySqlDatabaseError>()?
            .number(),
    )
}

#[cfg(test)]
mod tests {
    use towpath_access::AccessScope;

    use super::*;
    use crate::db::sql;
    use crate::read::tests::empty_ledger;

    /// Starts from a ledger of release 0.1, whose upgrade was stopped after a number of statements.
    async fn an_interrupted_upgrade_is_finished(server: &str) {
        for done in [0, 3, 9, usize::MAX] {
            let (ledger, _folder) = empty_ledger(Some(server)).await;
            let db = ledger.store.unmigrated_db();
            let LedgerDb::MySql(pool) = db else {
                unreachable!()
            };
            let [first, second] = scripts(db);
            let text = |step: &str| AssertSqlSafe(step.to_owned()).into_sql_str();
            let step = |version, step| {
                Migration::new(
                    version,
                    "ledger".into(),
                    MigrationType::Simple,
                    text(step),
                    false,
                )
            };
            let mut released = Migrator::with_migrations(vec![step(1, &first)]);
            released
                .dangerous_set_table_name("ledger_migrations")
                .run(pool)
                .await
                .unwrap();
            let item = "INSERT INTO items (id, at, share, seq, op, path, path_key, name_key, size)
                VALUES (1, 1, 'centre.grid', 1, 'put', 'a', 'a', 'a', 1)";
            db.commit(vec![sql!(item)]).await.unwrap();

            let begun = "INSERT INTO ledger_migrations (version, description, success, checksum,
                    execution_time)
                VALUES (2, 'ledger', false, ?, -1)";
            sqlx::query(begun)
                .bind(step(2, &second).checksum.to_vec())
                .execute(pool)
                .await
                .unwrap();
            for statement in second.split_terminator(";\n").take(done) {
                sqlx::raw_sql(text(statement)).execute(pool).await.unwrap();
            }

            let view = ledger.view(&AccessScope::Network);
            assert_eq!(view.item(1).await.unwrap().unwrap().0.path, "a");
            assert_eq!(
                db.number(sql!("SELECT count(recipient_node) FROM letter_steps"))
                    .await
                    .unwrap(),
                Some(0)
            );
        }
    }

    #[tokio::test]
    #[ignore = "needs MySQL"]
    async fn an_interrupted_upgrade_is_finished_in_mysql() {
        an_interrupted_upgrade_is_finished("TOWPATH_TEST_MYSQL").await;
    }

    #[tokio::test]
    #[ignore = "needs MariaDB"]
    async fn an_interrupted_upgrade_is_finished_in_mariadb() {
        an_interrupted_upgrade_is_finished("TOWPATH_TEST_MARIADB").await;
    }
}
