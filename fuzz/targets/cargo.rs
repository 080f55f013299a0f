//! Any file as a cargo message. What a conversion makes is a message of the same type and the wanted format.

#![no_main]

use libfuzzer_sys::fuzz_target;
use towpath_cargo::{CargoFormat, CargoMessage};

fuzz_target!(|file: &[u8]| {
    let (message, problem) = CargoMessage::read_partial(file);
    let facts = message.facts();
    assert!(problem.is_none() || message.format().is_none());
    let Some(own) = message.format() else { return };
    let other = if own == CargoFormat::Imp {
        CargoFormat::Xml
    } else {
        CargoFormat::Imp
    };
    let Ok(converted) = message.convert(other, "2026-07-01T00:00:00Z".parse().unwrap()) else {
        return;
    };

    let mut awbs = Vec::new();
    for document in &converted.documents {
        let again = CargoMessage::read(document.as_bytes()).unwrap();
        assert_eq!(
            (again.format(), again.facts().family()),
            (Some(other), facts.family()),
            "{document}"
        );
        if other == CargoFormat::Imp {
            let is_allowed = |line: &str| {
                line.bytes()
                    .all(|byte| matches!(byte, b' ' | b'-'..=b'9' | b'A'..=b'Z'))
            };
            assert!(document.split("\r\n").all(is_allowed), "{document}");
        }
        awbs.extend(again.facts().awbs);
    }
    assert!(
        facts.awbs.iter().all(|awb| awbs.contains(awb)) || !converted.lost.is_empty(),
        "{converted:?}"
    );
});
