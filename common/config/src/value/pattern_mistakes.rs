//! Recognises file patterns that were written in the syntax of another program.
//!
//! Many such patterns are valid globs that match nothing. In `exclude`, one would send the files
//! that it was meant to keep back. So each is rejected here, with advice on what to write instead.
//!
//! In this file, `bare` is a pattern after [`without_classes`].

use towpath_wire::{Cause, cause};

use super::path::{has_drive, has_variable, is_invisible};

/// Extensions by which a word is recognised as the name of a file.
const EXTENSIONS: [&str; 26] = [
    "bak", "bin", "csv", "dat", "doc", "docx", "grb", "grb2", "grib", "grib2", "gz", "jpeg", "jpg",
    "json", "key", "nc", "pdf", "pem", "png", "ppt", "pptx", "txt", "xls", "xlsx", "xml", "zip",
];

/// Common hidden files and folders, whose whole name looks like an extension.
const HIDDEN_NAMES: &str = "appledouble cache config directory env fseventsd git gitattributes gitignore gitkeep \
    gnupg hg htaccess htpasswd idea keep local recycle snapshot snapshots ssh stfolder stversions svn sync \
    temporaryitems thumbnails trash trashes venv vscode zfs";

/// Characters that people put between the items of a list.
pub(crate) const LIST_SEPARATORS: [char; 6] = [',', ';', '|', '，', '；', '、'];

/// Rejects a glob that was most likely meant as something else.
pub(crate) fn check_pattern(pattern: &str) -> Result<(), Cause> {
    let bare = without_classes(pattern);
    let found = stray_characters(pattern, &bare)
        .or_else(|| other_syntax(pattern, &bare))
        .or_else(|| several_patterns(&bare))
        .or_else(|| list_in_brackets(pattern))
        .or_else(|| foreign_path(&bare));
    found.map_or(Ok(()), |why| {
        Err(cause!(
            "config-pattern",
            "pattern {pattern} {why}",
            pattern = format!("{pattern:?}"),
            why
        ))
    })
}

/// Replaces each `[…]` by `_`. A character in brackets stands for itself, so it is no mistake.
fn without_classes(pattern: &str) -> String {
    let mut bare = String::new();
    let mut rest = pattern;
    while let Some((before, class)) = rest.split_once('[') {
        // The first member of a class may be the closing bracket itself.
        let mut members = class.strip_prefix(['!', '^']).unwrap_or(class).chars();
        members.next();
        let Some((_, after)) = members.as_str().split_once(']') else {
            break;
        };
        bare.extend([before, "_"]);
        rest = after;
    }
    bare + rest
}

/// Finds backslashes, quotes, spaces and invisible characters that came in by accident.
fn stray_characters(pattern: &str, bare: &str) -> Option<Cause> {
    let is_quoted = pattern
        .trim_start_matches('[')
        .starts_with(['"', '\'', '“', '‘'])
        && !pattern.starts_with("[']");
    if bare.contains('\\') {
        Some(cause!(
            "config-pattern-backslash",
            "has a backslash; write / between folders, and put a sign that stands for itself in brackets, as in [*]"
        ))
    } else if bare.contains(is_invisible) {
        Some(cause!(
            "config-pattern-invisible",
            "has a line break or an invisible character; type it again, with each pattern in quotes of its own"
        ))
    } else if bare.split('/').any(|name| name != name.trim()) {
        Some(cause!(
            "config-pattern-space",
            "has a space at the start or end of a name; remove it, or write [ ] if the name has one"
        ))
    } else if is_quoted {
        Some(cause!(
            "config-pattern-quotes",
            "has a second pair of quotes; write a list as in ['*.doc', '*.xls']"
        ))
    } else if bare.contains(['＊', '／', '．']) {
        Some(cause!(
            "config-pattern-full-width",
            "has a full-width sign; type * / and . as plain ones"
        ))
    } else {
        None
    }
}

/// Finds the syntax of regular expressions, topics, SQL and `.gitignore`'s negation.
fn other_syntax(pattern: &str, bare: &str) -> Option<Cause> {
    // Alone, `.*` is the usual glob for hidden files.
    let has_any_text = bare.trim_start_matches("**/") != ".*"
        && bare.split('/').any(|name| name.starts_with(".*"));
    let is_regex = bare.starts_with('^')
        || bare.ends_with('$')
        || [".+", "(?i", "(?:"]
            .iter()
            .any(|symbol| bare.contains(symbol))
        || ["]+", "[[:"].iter().any(|symbol| pattern.contains(symbol))
        || (bare.contains('(') && bare.contains('|'));
    let has_part_depth = bare.contains('/')
        && bare
            .split('/')
            .any(|name| name.contains("**") && name != "**");
    if is_regex {
        Some(cause!(
            "config-pattern-regex",
            "looks like a regular expression; write a glob, such as '*.xls' or '*.{example}'",
            example = "{doc,xls}"
        ))
    } else if has_any_text {
        Some(cause!(
            "config-pattern-dot-star",
            "has .* as in a regular expression; write * for any text, or [.]* for names that start with a dot"
        ))
    } else if bare.starts_with('!') || bare.contains("!(") {
        Some(cause!(
            "config-pattern-negated",
            "cannot be negated; move it between `include` and `exclude`, or start it with **/ if a name starts with that sign"
        ))
    } else if bare == "#" || bare.ends_with(".#") || bare.ends_with("/#") {
        Some(cause!(
            "config-pattern-like-topic",
            "ends like a topic; write a folder as in 'temp/daily/'"
        ))
    } else if bare.starts_with("%.") {
        Some(cause!(
            "config-pattern-percent",
            "starts with %; write * for any text"
        ))
    } else if has_part_depth {
        Some(cause!(
            "config-pattern-double-star",
            "has ** inside a name, where it crosses no folder; write it as in 'temp/**/*.xls'"
        ))
    } else if bare.strip_prefix('.').is_some_and(may_be_extension) {
        Some(cause!(
            "config-pattern-bare-ending",
            "matches only a file whose whole name is that; put * in front, or write its dot as [.] if that is meant"
        ))
    } else {
        None
    }
}

fn may_be_extension(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric)
        && word
            .chars()
            .all(|symbol| symbol.is_alphanumeric() || symbol == '.')
        && !HIDDEN_NAMES
            .split(' ')
            .any(|name| name.eq_ignore_ascii_case(word))
}

pub(super) fn is_extension(word: &str) -> bool {
    EXTENSIONS
        .iter()
        .any(|known| known.eq_ignore_ascii_case(word))
}

/// Finds a list of patterns that was written as one pattern, and braces that are misused.
fn several_patterns(bare: &str) -> Option<Cause> {
    fn several() -> Cause {
        cause!(
            "config-pattern-several",
            "looks like several patterns in one; list them apart, as in ['*.doc', '*.xls'], \
        or put the sign between them in brackets if it is part of a name"
        )
    }

    // For each open brace: whether a comma has followed it.
    let mut braces = Vec::new();
    for symbol in bare.chars() {
        match (symbol, braces.last_mut()) {
            ('{', _) => braces.push(false),
            (',', Some(has_comma)) => *has_comma = true,
            ('}', Some(true)) => {
                braces.pop();
            }
            ('}', Some(false)) => {
                return Some(cause!(
                    "config-pattern-braces",
                    "has braces without a comma, and nothing is filled in here; write alternatives as in {example}, or [{signs}] for the signs",
                    example = "{doc,xls}",
                    signs = "{] and [}"
                ));
            }
            _ if LIST_SEPARATORS.contains(&symbol) => return Some(several()),
            _ => {}
        }
    }
    if ["{ ", ", ", " ,", " }", "{,", ",,", ",}"]
        .iter()
        .any(|symbol| bare.contains(symbol))
    {
        return Some(cause!(
            "config-pattern-empty-alternative",
            "has an empty alternative, or a space around one; write them as in '*.{example}'",
            example = "{doc,xls}"
        ));
    }
    let words = Vec::from_iter(bare.split([' ', ':']).filter(|word| !word.is_empty()));
    let is_wild = |word: &str| word.contains('*') && word.contains(char::is_alphabetic);
    let is_whole = |word: &str| {
        word.ends_with('/')
            || word
                .rsplit_once('.')
                .is_some_and(|(_, end)| is_extension(end))
    };
    let are_two = |pair: &[&str]| is_whole(pair[0]) || (is_wild(pair[0]) && is_wild(pair[1]));
    words.windows(2).any(are_two).then(several)
}

/// Finds alternatives in square brackets, as in `*.[doc,xls]`.
fn list_in_brackets(pattern: &str) -> Option<Cause> {
    let is_word =
        |word: &str| word.trim().len() > 1 && word.trim().chars().all(char::is_alphanumeric);
    let mut classes = pattern
        .split('[')
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(']')?.0));
    let is_list =
        |class: &str| class.contains(LIST_SEPARATORS) && class.split(LIST_SEPARATORS).any(is_word);
    if !classes.any(is_list) {
        return None;
    }
    Some(cause!(
        "config-pattern-list-in-brackets",
        "has several patterns in brackets, which stand for one character; write *.{example} for either",
        example = "{doc,xls}"
    ))
}

/// Finds a path that does not lie inside the folder.
fn foreign_path(bare: &str) -> Option<Cause> {
    let inside = bare
        .strip_prefix("./")
        .or(bare.strip_prefix('/'))
        .unwrap_or(bare)
        .trim_end_matches('/');
    let has_odd_name = inside
        .split('/')
        .any(|name| matches!(name, "" | "." | ".."));
    let starts_elsewhere = has_drive(bare)
        || bare.starts_with("~/")
        || bare
            .split_once('/')
            .is_some_and(|(first, _)| has_variable(first) && !first.contains('.'));
    (!bare.is_empty() && (has_odd_name || starts_elsewhere)).then(|| {
        cause!(
            "config-pattern-outside",
            "is no path inside the folder; write it from there, as in 'private/*.xls', or '*' for everything"
        )
    })
}
