//! Decides whether a running process belongs to a program that the config watches.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use towpath_config::WatchedProcess;
use towpath_platform::paths::to_bytes;

/// The kernel cuts a program's name to this length.
const MAX_KERNEL_NAME_BYTES: usize = 15;

/// What the operating system knows about which program a process runs.
pub(crate) struct ProcessIdentity<'a> {
    /// The kernel's name for the process, which may be cut short.
    pub(crate) name: &'a OsStr,
    /// The command line. A zombie has none.
    pub(crate) command: &'a [OsString],
    /// The executable is known only for processes of the node's own user.
    pub(crate) executable: Option<&'a Path>,
}

impl ProcessIdentity<'_> {
    /// A `watched` with a `command` matches on that text alone. Otherwise its name must be the
    /// program's whole name, even where the kernel has cut that.
    pub(crate) fn matches(&self, watched: &WatchedProcess) -> bool {
        if let Some(part) = &watched.command {
            let command_line = self.command.join(" ".as_ref());
            return command_line.to_string_lossy().contains(part);
        }
        let program = self.command.first().map(Path::new);
        if program.is_some_and(|program| program.ends_with(&watched.name)) {
            return true;
        }
        let wanted = watched.name.as_bytes();
        let kept = to_bytes(self.name);
        if kept.len() < MAX_KERNEL_NAME_BYTES {
            return kept == wanted;
        }
        match self.whole_name() {
            // The name may be followed by a title, as in `name: worker`, or by ` (deleted)` after
            // an upgrade has replaced the executable.
            Some(whole) => matches!(whole.strip_prefix(wanted), Some([] | [b':' | b' ', ..])),
            None => kept == wanted || (self.command.is_empty() && wanted.starts_with(kept)),
        }
    }

    /// Finds the whole name from which the kernel's was cut. The whole command line is searched,
    /// because a script's name follows its interpreter.
    fn whole_name(&self) -> Option<&[u8]> {
        let paths = self.command.iter().map(Path::new).chain(self.executable);
        paths
            .filter_map(Path::file_name)
            .map(to_bytes)
            .find(|name| name.starts_with(to_bytes(self.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_whose_names_start_alike_are_told_apart() {
        let cases = [
            // The watched name, the kernel's name, the command line, and whether they match.
            ("nginx", "nginx", "nginx: worker", true),
            (
                "radar-collector-north",
                "radar-collector",
                "/opt/radar-collector-north|-v",
                true,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "/opt/radar-collector-south",
                false,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "/opt/radar-collector",
                false,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "radar-collector-north2",
                false,
            ),
            (
                "radar-collector",
                "radar-collector",
                "/opt/radar-collector-south",
                false,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "python3|-u|/opt/radar-collector-north",
                true,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "sh|radar-collector-south|radar-collector-north",
                false,
            ),
            (
                "radar-collector-north",
                "radar-collector",
                "radar-collector-north: idle",
                true,
            ),
            (
                "radar-collector-north",
                "less",
                "less|radar-collector-north",
                false,
            ),
        ];
        for (name, kept, command, expected) in cases {
            let words = Vec::from_iter(command.split('|').map(OsString::from));
            let seen = ProcessIdentity {
                name: kept.as_ref(),
                command: &words,
                executable: None,
            };
            assert_eq!(
                seen.matches(&WatchedProcess {
                    name: name.into(),
                    command: None
                }),
                expected,
                "{name}: {command}"
            );
        }
    }
}
