//! Checks the structure of the source code: what may depend on what, and where things are defined.
//!
//! The rules are those of `docs/architecture.md`. [`source`] parses the crates, and each other
//! module holds one group of rules. Tests run in the root of the repository.

mod confinement;
mod cycles;
mod definitions;
mod layers;
mod source;
