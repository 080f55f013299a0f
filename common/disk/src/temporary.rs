//! The names that programs give to files that they have not finished.

use std::sync::LazyLock;

use towpath_wire::{Filter, RelPath, Selector};

/// What browsers, office programs, editors, NFS and WinSCP call their unfinished files.
static TEMPORARY: LazyLock<Selector> = LazyLock::new(|| {
    let names = "*.tmp *.part *.partial *.crdownload *.filepart ~$* .~lock.* *.swp *~ .#* .nfs*";
    let exclude = names.split(' ').map(str::to_owned).collect();
    Selector::new(Filter { exclude, ..Filter::default() }).expect("these patterns are valid")
});

pub fn is_temporary(path: &RelPath) -> bool {
    TEMPORARY.excludes(path) || path.names().any(is_random)
}

/// rsync's `.name.Ab3xYz` and mktemp's `tmp.Ab3xYz7Kq2`. An ending such as `.sample` is a word.
fn is_random(name: &[u8]) -> bool {
    let Some(dot) = name.iter().rposition(|&byte| byte == b'.') else { return false };
    let (start, end) = (&name[..dot], &name[dot + 1..]);
    let shaped = matches!((start, end.len()), ([b'.', _, ..], 6) | (b"tmp", 10));
    shaped && end.iter().all(u8::is_ascii_alphanumeric) && !end.iter().all(u8::is_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    #[test]
    fn random_endings_are_told_from_words() {
        for (name, random) in
            [(".a.grb.Xk3pQa", true), ("tmp.AbCdEf1234", true), (".env.sample", false), ("t2m.202601", false)]
        {
            assert_eq!(super::is_random(name.as_bytes()), random, "{name}");
        }
    }
}
