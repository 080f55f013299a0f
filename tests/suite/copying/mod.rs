//! `towpath copy`, between every two engines.

mod mappings;
mod rows;
mod types;

use crate::harness::Engine::*;
use crate::harness::*;

fn copy(world: &World, from: &Database, to: &Database, arguments: &[&str]) -> Finished {
    towpath(
        &world.path(""),
        &[&["copy", &from.address(), &to.address()], arguments].concat(),
    )
}

fn mapped(world: &World, from: &Database, to: &Database, mapping: &str) -> Finished {
    std::fs::write(world.path("mapping.toml"), mapping).unwrap();
    copy(world, from, to, &["--mapping", "mapping.toml"])
}

/// A source that `schema` has filled, and an empty target.
fn pair(world: &World, from: Engine, to: Engine, schema: &str) -> (Database, Database) {
    let (from, to) = (
        Database::new(world, from, "from"),
        Database::new(world, to, "to"),
    );
    from.run(schema);
    (from, to)
}
