//! A node's folder as a fixture, and back.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use regex_lite::{Captures, Regex};

use super::read_json;
use crate::harness::*;

/// It stands for the folder of the nodes' folders.
const ROOT: &str = "/srv/towpath";

/// Writes a file whose mtime and permission bits are those of every file of a fixture. Git keeps neither.
pub(super) fn put(folder: &Folder, name: &str, content: impl AsRef<[u8]>) {
    let draft = format!("{name}.tmp");
    folder.write(&draft, content);
    folder.chmod(&draft, 0o644);
    File::open(folder.at(&draft))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(1 << 30))
        .unwrap();
    folder.rename(&draft, name);
}

/// The names of all files below a folder, work files included.
pub(super) fn files(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().flat_map(|entry| {
        let (path, name) = entry
            .map(|entry| (entry.path(), entry.file_name().into_string().unwrap()))
            .unwrap();
        match path.is_dir() {
            true => files(&path)
                .iter()
                .map(|below| format!("{name}/{below}"))
                .collect(),
            false => vec![name],
        }
    });
    names.collect()
}

fn root_of(world: &World) -> String {
    world.path("").canonicalize().unwrap().display().to_string()
}

/// Without what tells of the machine.
pub(super) fn scrubbed(text: &str, world: &World) -> String {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let text = text
        .replace(&root_of(world), ROOT)
        .replace(&format!(r#""name":"{host}""#), r#""name":"example""#);
    Regex::new(r#""mount":"[^"]*""#)
        .unwrap()
        .replace_all(&text, r#""mount":"/data""#)
        .into_owned()
}

/// Copies a file of a node into a fixture.
pub(super) fn save(file: &Path, world: &World, fixtures: &Folder, name: &str) {
    match fs::read(file).unwrap() {
        _ if name.ends_with(".db") => fixtures.write(
            format!("{name}.sql"),
            scrubbed(&dump(file, Path::new(&root_of(world))), world),
        ),
        bytes if bytes.len() > 16 * KIB => fixtures.write(
            format!("{name}.zst"),
            zstd::encode_all(&bytes[..], 0).unwrap(),
        ),
        bytes => fixtures.write(name, bytes),
    }
}

/// A blob that has `root` in it is written as text, so that it can be scrubbed.
pub(super) fn dump(file: &Path, root: &Path) -> String {
    let (mut session, root) = (Database::at(file).connect(), root.display());
    let mut statements =
        session.run("SELECT 'PRAGMA user_version = ' || user_version FROM pragma_user_version");
    statements
        .extend(session.run(
            "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'",
        ));
    let tables =
        "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name = 'sqlite_sequence'";
    for table in session.run(tables) {
        let cells = session
            .run(&format!("SELECT name FROM pragma_table_info('{table}')"))
            .into_iter()
            .map(|name| {
                format!(
                    r#"iif(typeof("{name}") = 'blob' AND instr("{name}", CAST('{root}' AS BLOB)),
                    'CAST(' || quote(CAST("{name}" AS TEXT)) || ' AS BLOB)', quote("{name}"))"#
                )
            });
        let cells = Vec::from_iter(cells).join(" || ', ' || ");
        statements.extend((table == "sqlite_sequence").then(|| format!("DELETE FROM {table}")));
        statements.extend(session.run(&format!(
            "SELECT 'INSERT INTO {table} VALUES (' || {cells} || ')' FROM {table}"
        )));
    }
    // Triggers must not see the rows come.
    statements.extend(
        session.run("SELECT sql FROM sqlite_schema WHERE type <> 'table' AND sql IS NOT NULL"),
    );
    format!(
        "PRAGMA foreign_keys = OFF;\nBEGIN;\n{};\nCOMMIT;\n",
        statements.join(";\n")
    )
}

/// A node that is not started yet, with its folder as if it had stopped a moment ago.
pub(super) fn load(fixtures: &Path, world: &World, role: &str) -> Node {
    let made =
        serde_json::from_value(read_json(&fixtures.join("facts.json"))["made"].take()).unwrap();
    let from = Folder {
        path: fixtures.join(role),
    };
    let text = |name: &str| String::from_utf8(from.read(name)).unwrap();
    let node = world.node(role, &text("roles.toml"));
    let home = node.folder("");
    for name in files(&from.path) {
        match name.rsplit_once('.') {
            Some((file, "sql")) => {
                home.write(file, "");
                let sql = moved_on(&text(&name), made, Utc::now()).replace(ROOT, &root_of(world));
                Database::at(&home.at(file)).run(&sql);
            }
            Some((file, "zst")) => put(
                &home,
                file,
                zstd::decode_all(&from.read(&name)[..]).unwrap(),
            ),
            _ => put(&home, &name, from.read(&name)),
        }
    }
    node
}

/// Moves each time that the clock gave, in milliseconds, microseconds or RFC 3339. The files' mtimes are far older.
fn moved_on(text: &str, made: DateTime<Utc>, now: DateTime<Utc>) -> String {
    const FORM: &str = "%Y-%m-%dT%H:%M:%S";
    let age = TimeDelta::seconds((now - made).num_seconds());
    let moved = |time: DateTime<Utc>| {
        if (-2..400).contains(&(time - made).num_days()) {
            time + age
        } else {
            time
        }
    };
    let times = Regex::new(r"\b(\d{13})(\d{3})?\b|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").unwrap();
    let replace = |found: &Captures| match found.get(1) {
        Some(digits) => {
            let time =
                moved(DateTime::from_timestamp_millis(digits.as_str().parse().unwrap()).unwrap());
            format!("{:013}{}", time.timestamp_millis(), &found[0][13..])
        }
        None => moved(
            NaiveDateTime::parse_from_str(&found[0], FORM)
                .unwrap()
                .and_utc(),
        )
        .format(FORM)
        .to_string(),
    };
    times.replace_all(text, replace).into_owned()
}
