//! Makes letters: of the files in OUT, or of what `towpath send` and the HTTP API submit.
//!
//! For files, start with the task `out_reader`:
//!
//! - `out_watcher` finds the finished files, and `unsent_files` explains those that are not sent.
//! - `out_round` reads them, and tells new files from known ones and from retries.
//! - `large_files` copies large files in the background.
//!
//! For the command and the API, start with `submit`, which `send_command` also uses.
//!
//! Both ways fill in a `draft`. `routing` chooses its recipients with the `route_table`, `split`
//! makes a letter of each message in a file, and `record` commits the result.

pub(crate) mod draft;
mod large_files;
pub(crate) mod out_reader;
mod out_round;
mod out_watcher;
pub(super) mod record;
pub(crate) mod route_table;
mod routing;
pub(crate) mod send_command;
mod split;
pub(crate) mod submit;
mod unsent_files;
