//! Tells whether a process is one of a watched program.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use towpath_config::Watched;

/// How much of a program's name the kernel keeps.
const MAX_KERNEL_NAME_BYTES: usize = 15;

/// What the system tells of a process.
pub(crate) struct ProcessIdentity<'a> {
    /// The kernel's name for it, which may be cut.
    pub(crate) name: &'a OsStr,
    /// A zombie has none.
    pub(crate) command: &'a [OsString],
    /// Known only for the processes of the node's own user.
    pub(crate) executable: Option<&'a Path>,
}

impl ProcessIdentity<'_> {
    pub(crate) fn matches(&self, watched: &Watched) -> bool {
        if let Some(part) = &watched.command {
            return self
                .command
                .join(" ".as_ref())
                .to_string_lossy()
                .contains(part);
        }
        if self
            .command
            .first()
            .is_some_and(|program| Path::new(program).ends_with(&watched.name))
        {
            return true;
        }
        let wanted = watched.name.as_bytes();
        let kept = self.name.as_bytes();
        if kept.len() < MAX_KERNEL_NAME_BYTES {
            return kept == wanted;
        }
        match self.whole_name() {
            // A title such as `name: worker`, or an executable that an upgrade has left as `name (deleted)`.
            Some(whole) => matches!(whole.strip_prefix(wanted), Some([] | [b':' | b' ', ..])),
            None => kept == wanted || (self.command.is_empty() && wanted.starts_with(kept)),
        }
    }

    /// The name that the kernel's was cut from. That of a script follows its interpreter on the command line.
    fn whole_name(&self) -> Option<&[u8]> {
        let paths = self.command.iter().map(Path::new).chain(self.executable);
        paths
            .filter_map(Path::file_name)
            .map(OsStr::as_bytes)
            .find(|name| name.starts_with(self.name.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_whose_names_start_alike_are_told_apart() {
        let cases = [
            // watched, the kernel's name, command line, whether it is meant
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
                seen.matches(&Watched {
                    name: name.into(),
                    command: None
                }),
                expected,
                "{name}: {command}"
            );
        }
    }
}
