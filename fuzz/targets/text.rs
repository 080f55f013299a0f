//! A line as each kind of name and as a path, and further lines as the topics and patterns that select it.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::trust::{Category, KeyId, PublicKeys};
use towpath_wire::{
    Address, Epoch, Filter, Hash, Name, Priority, RelPath, Selector, ShareId, SharePattern, topic,
};

fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let text = &String::from_utf8_lossy(first);
    comes_back::<Address>(text);
    comes_back::<Category>(text);
    comes_back::<Epoch>(text);
    comes_back::<Hash>(text);
    comes_back::<KeyId>(text);
    comes_back::<LetterId>(text);
    comes_back::<Name>(text);
    comes_back::<Priority>(text);
    comes_back::<PublicKeys>(text);
    comes_back::<ShareId>(text);
    comes_back::<SharePattern>(text);

    let name = FileName::new(input);
    for name in [
        name.with_tag("2"),
        name.with_suffix(".receipt"),
        name.with_extension(".xml"),
        name,
    ] {
        assert!(name.as_bytes().len() <= 255 && name.as_path().names().count() == 1);
        assert_eq!(FileName::new(name.as_bytes()), name);
    }

    let Ok(path) = RelPath::new(first) else {
        return;
    };
    assert!(path.names().all(|name| !matches!(name, b"" | b"." | b"..")));
    assert_eq!(RelPath::from_key(&path.to_key()).as_ref(), Ok(&path));
    assert!(!path.to_string().contains(char::is_control));
    let key = topic::key("centre.grid", &path);
    assert!(
        key.len() <= 255 && topic::matches("centre.grid.#", &key) && topic::matches(&key, &key)
    );

    let patterns = lines
        .take(4)
        .map(|line| String::from_utf8_lossy(line).into_owned());
    let (topics, include) = patterns.partition(|pattern| pattern.contains('#'));
    if let Ok(selector) = Selector::new(Filter {
        topics,
        include,
        ..Filter::default()
    }) {
        selector.selects(&path);
    }
});

fn comes_back<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}
