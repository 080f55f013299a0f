//! A reader who searches for a type finds one definition, with all of its methods beside it.

use std::collections::BTreeMap;

use syn::{Item, Type};

use crate::source::{crates, type_name_of};

#[test]
fn no_type_name_is_defined_twice() {
    let mut files_by_name = BTreeMap::<String, Vec<String>>::new();
    for member in crates() {
        for module in member.modules.values() {
            for name in module.items.iter().filter_map(type_name_of) {
                let files = files_by_name.entry(name.to_string()).or_default();
                files.push(module.file.display().to_string());
            }
        }
    }
    let mut report = String::new();
    for (name, files) in files_by_name {
        if files.len() > 1 {
            report += &format!("{name} is defined in {}\n", files.join(" and "));
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn methods_are_in_the_file_of_their_type() {
    let mut report = String::new();
    for member in crates() {
        for module in member.modules.values() {
            let defined = Vec::from_iter(module.items.iter().filter_map(type_name_of));
            for name in module.items.iter().filter_map(inherent_impl_of) {
                if !defined.contains(&name) {
                    report += &format!("{} has methods of {name}\n", module.file.display());
                }
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

/// The `T` of `impl T { … }`.
fn inherent_impl_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Impl(block) if block.trait_.is_none() => match &*block.self_ty {
            Type::Path(named) => Some(&named.path.segments.last()?.ident),
            _ => None,
        },
        _ => None,
    }
}
