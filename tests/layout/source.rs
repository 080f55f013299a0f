//! Parses the workspace's crates, and finds the file that defines what a path names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use syn::{Attribute, Item, UseTree};

/// The segments of a path such as `crate::files::Journal`.
pub(crate) type Segments = Vec<String>;

/// A crate without its unit tests.
pub(crate) struct Crate {
    pub folder: PathBuf,
    /// The modules by their path from the crate's root, whose own path is empty.
    pub modules: BTreeMap<Segments, Module>,
}

/// One source file.
pub(crate) struct Module {
    pub file: PathBuf,
    pub items: Vec<Item>,
    pub imports: Vec<Import>,
}

/// One name, or one glob, of a `use` declaration.
pub(crate) struct Import {
    /// The name that comes into scope. A glob has none.
    pub name: Option<String>,
    pub path: Segments,
    pub is_reexport: bool,
}

/// What a path names.
pub(crate) enum Resolved {
    Module(Segments),
    /// An item that this module defines.
    ItemOf(Segments),
}

/// Parses every crate of the workspace.
pub(crate) fn crates() -> Vec<Crate> {
    let mut folders = Vec::from([".", "producer", "consumer", "mailbox"].map(PathBuf::from));
    for parent in ["common", "monitor"] {
        let entries = fs::read_dir(parent).unwrap();
        folders.extend(entries.map(|entry| entry.unwrap().path()));
    }
    folders.sort();
    folders.into_iter().map(Crate::parse).collect()
}

impl Crate {
    fn parse(folder: PathBuf) -> Self {
        let mut root = folder.join("src/lib.rs");
        if !root.exists() {
            root = folder.join("src/main.rs");
        }
        let mut parsed = Self {
            folder,
            modules: BTreeMap::new(),
        };
        parsed.add_module(Vec::new(), &root);
        parsed
    }

    fn add_module(&mut self, path: Segments, file: &Path) {
        let text = fs::read_to_string(file).unwrap();
        let mut items = match syn::parse_file(&text) {
            Ok(parsed) => parsed.items,
            Err(error) => panic!("cannot parse {}: {error}", file.display()),
        };
        items.retain(|item| !is_test_only(item));
        let mut imports = Vec::new();
        for item in &items {
            match item {
                Item::Use(declaration) => {
                    let is_reexport = !matches!(declaration.vis, syn::Visibility::Inherited);
                    flatten(&declaration.tree, Vec::new(), is_reexport, &mut imports);
                }
                Item::Mod(child) if child.content.is_none() => {
                    let child_path = joined(&path, &child.ident);
                    let stem = self.folder.join("src").join(child_path.join("/"));
                    let mut child_file = stem.with_extension("rs");
                    if !child_file.exists() {
                        child_file = stem.join("mod.rs");
                    }
                    self.add_module(child_path, &child_file);
                }
                _ => {}
            }
        }
        let file = file.to_owned();
        self.modules.insert(
            path,
            Module {
                file,
                items,
                imports,
            },
        );
    }

    /// Resolves `path` as the module `scope` would, through any re-exports. A path into another
    /// crate gives `None`.
    pub(crate) fn resolve(&self, scope: &[String], path: &[String]) -> Option<Resolved> {
        self.resolve_within(scope, path, 0)
    }

    fn resolve_within(&self, scope: &[String], path: &[String], depth: usize) -> Option<Resolved> {
        // Imports can refer to themselves, as in `use anyhow::anyhow`.
        const MAX_DEPTH: usize = 6;
        if depth > MAX_DEPTH {
            return None;
        }
        let mut module = scope.to_vec();
        for segment in path {
            match segment.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                name => match self.look_up(&module, name, depth)? {
                    Resolved::Module(child) => module = child,
                    item => return Some(item),
                },
            }
        }
        Some(Resolved::Module(module))
    }

    fn look_up(&self, scope: &[String], name: &str, depth: usize) -> Option<Resolved> {
        let child = joined(scope, name);
        if self.modules.contains_key(&child) {
            return Some(Resolved::Module(child));
        }
        let module = &self.modules[scope];
        if module
            .items
            .iter()
            .filter_map(name_of)
            .any(|defined| defined == name)
        {
            return Some(Resolved::ItemOf(scope.to_vec()));
        }
        let resolve = |path: &[String]| self.resolve_within(scope, path, depth + 1);
        let mut imports = module.imports.iter();
        if let Some(import) = imports.find(|import| import.name.as_deref() == Some(name)) {
            return resolve(&import.path);
        }
        let mut globs = module.imports.iter().filter(|import| import.name.is_none());
        globs.find_map(|glob| match resolve(&glob.path)? {
            Resolved::Module(source) => self.look_up(&source, name, depth + 1),
            Resolved::ItemOf(_) => None,
        })
    }
}

/// The name that `item` defines, if any.
fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Mod(item) => Some(&item.ident),
        Item::Static(item) => Some(&item.ident),
        _ => type_name_of(item),
    }
}

/// The name of the type or trait that `item` defines, if any.
pub(crate) fn type_name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Enum(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_test_only(item: &Item) -> bool {
    let attributes = match item {
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(is_cfg_test)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

/// Adds one [`Import`] for each leaf of `tree`.
fn flatten(tree: &UseTree, prefix: Segments, is_reexport: bool, imports: &mut Vec<Import>) {
    let mut add = |name, path| {
        imports.push(Import {
            name,
            path,
            is_reexport,
        })
    };
    match tree {
        UseTree::Name(leaf) if leaf.ident == "self" => add(prefix.last().cloned(), prefix),
        UseTree::Name(leaf) => add(Some(leaf.ident.to_string()), joined(&prefix, &leaf.ident)),
        UseTree::Rename(leaf) => add(Some(leaf.rename.to_string()), joined(&prefix, &leaf.ident)),
        UseTree::Glob(_) => add(None, prefix),
        UseTree::Path(branch) => {
            flatten(
                &branch.tree,
                joined(&prefix, &branch.ident),
                is_reexport,
                imports,
            );
        }
        UseTree::Group(group) => {
            for member in &group.items {
                flatten(member, prefix.clone(), is_reexport, imports);
            }
        }
    }
}

fn joined(path: &[String], last: impl ToString) -> Segments {
    [path, &[last.to_string()]].concat()
}
