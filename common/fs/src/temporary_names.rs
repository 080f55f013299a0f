//! Recognises the names that programs give to files that they have not finished.

use towpath_wire::RelPath;

/// The endings that browsers, WinSCP and editors use. They count in any letter case.
const ENDINGS: [&[u8]; 5] = [b".part", b".partial", b".crdownload", b".filepart", b"~"];
/// The beginnings that office programs and Emacs use.
const BEGINNINGS: [&[u8]; 3] = [b"~$", b".~lock.", b".#"];

/// Whether the file, or a folder above it, has a name that marks unfinished work.
pub fn is_temporary(path: &RelPath) -> bool {
    path.names().any(is_temporary_name)
}

fn is_temporary_name(name: &[u8]) -> bool {
    let ends_in = |ending: &[u8]| {
        name[name.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending)
    };
    let is_of_nfs = |rest: &[u8]| rest.len() >= 8 && rest.iter().all(u8::is_ascii_hexdigit);
    ENDINGS.into_iter().any(ends_in)
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        // In capitals, TMP is GRIB's code for temperature.
        || name.ends_with(b".tmp")
        || (name.starts_with(b"~") && ends_in(b".tmp"))
        // Vim's swap files are hidden. A visible `.swp` file may be a radar's sweep.
        || (name.starts_with(b".") && ends_in(b".swp"))
        // The name that rsync's manual gives for `--partial-dir`.
        || name == b".rsync-partial"
        || name.strip_prefix(b".nfs").is_some_and(is_of_nfs)
        || is_random(name)
}

/// Whether the file's name has the shape of a temporary name of rsync, mktemp or Python, such as
/// `tmpwbc3itb3`. Such a name may also be a word or a code, so it is only a reason to wait.
pub fn may_be_temporary(path: &RelPath) -> bool {
    let is_of_python = |rest: &[u8]| {
        let random = rest
            .get(..8)
            .filter(|_| matches!(rest.get(8), None | Some(b'.')));
        random.is_some_and(|random| {
            random
                .iter()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        })
    };
    random_ending(path.name()).is_some()
        || path.name().strip_prefix(b"tmp").is_some_and(is_of_python)
}

/// Whether the name has the shape of rsync's or mktemp's, with an ending that cannot be a word.
fn is_random(name: &[u8]) -> bool {
    // After its first letter, a word or a code is all in one case.
    random_ending(name).is_some_and(|ending| {
        ending.iter().any(u8::is_ascii_lowercase)
            && ending.iter().skip(1).any(u8::is_ascii_uppercase)
    })
}

/// The random part of a name such as rsync's `.name.Ab3xYz` or mktemp's `tmp.Ab3xYz7Kq2`. An ending
/// with four digits in a row and few letters is a date or a number, and not random.
fn random_ending(name: &[u8]) -> Option<&[u8]> {
    let dot = name.iter().rposition(|&byte| byte == b'.')?;
    let ending = &name[dot + 1..];
    let is_shaped = matches!(
        (&name[..dot], ending.len()),
        ([b'.', _, ..], 6) | (b"tmp", 10)
    );
    let is_number = ending
        .windows(4)
        .any(|four| four.iter().all(u8::is_ascii_digit))
        && ending
            .iter()
            .filter(|byte| byte.is_ascii_alphabetic())
            .count()
            <= 3;
    (is_shaped && !is_number && ending.iter().all(u8::is_ascii_alphanumeric)).then_some(ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_data_are_told_from_those_of_unfinished_files() {
        let temporary = "a.tmp x.tmp/a a.PART ~WRL0001.TMP ~$a.docx .a.txt.swp a~ .nfs000000000012abcd00000001 \
            .a.grb.Xk3pQa tmp.AbCdEf1234 tmp.AbCdEf1234/a d/.rsync-partial/a";
        let data = "gfs.t00z.TMP gfs.TMP/f003.grb2 tmp.2026010100 tmp.202601010Z .rain.202601 .rain.2026Q1 \
            .model.GFS025 .obs.Jan026 .env.sample .t.t00z12 t2m.202601 radar.swp .nfsmounts tmp/a";
        for (names, expected) in [(temporary, true), (data, false)] {
            for name in names.split_whitespace() {
                assert_eq!(
                    is_temporary(&RelPath::new(name).unwrap()),
                    expected,
                    "{name}"
                );
            }
        }
        let may_be = |name| may_be_temporary(&RelPath::new(name).unwrap());
        assert_eq!(
            [".a.grb.x3k9qa", ".rain.202601", "a.grb"].map(may_be),
            [true, false, false]
        );
        assert_eq!(
            ["tmpwbc3itb3", "tmpwbc3itb3.nc", "tmp850.grb"].map(may_be),
            [true, true, false]
        );
    }
}
