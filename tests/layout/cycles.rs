//! Finds groups of files that all depend on each other.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;

use crate::source::{Crate, Module, Resolved, Segments, crates};

const MAX_FILES_IN_A_CYCLE: usize = 3;

/// For each module, the modules that it uses, each with one path that shows the use.
type Graph = BTreeMap<Segments, BTreeMap<Segments, String>>;

#[test]
fn no_cycle_has_more_than_three_files() {
    let mut report = String::new();
    for member in crates() {
        let graph = dependencies(&member);
        for cycle in cycles(&graph) {
            if cycle.len() > MAX_FILES_IN_A_CYCLE {
                report += &describe(&member, &graph, &cycle);
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

/// A file depends on the file that defines what it names. To declare a module, or to re-export
/// from it, is no dependency.
fn dependencies(member: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (scope, module) in &member.modules {
        let used = graph.entry(scope.clone()).or_default();
        for path in paths_in(module) {
            if let Some(Resolved::ItemOf(owner)) = member.resolve(scope, &path) {
                used.entry(owner).or_insert_with(|| path.join("::"));
            }
        }
        used.remove(scope);
    }
    graph
}

/// The strongly connected components of `graph`.
fn cycles(graph: &Graph) -> BTreeSet<BTreeSet<&Segments>> {
    let reach = BTreeMap::from_iter(graph.keys().map(|start| (start, reachable(graph, start))));
    let component_of = |start: &Segments| {
        let leads_back = |other: &&Segments| reach[other].contains(start);
        reach[start].iter().copied().filter(leads_back).collect()
    };
    graph.keys().map(component_of).collect()
}

fn reachable<'a>(graph: &'a Graph, start: &Segments) -> BTreeSet<&'a Segments> {
    let mut reached = BTreeSet::new();
    let mut pending = Vec::from_iter(graph[start].keys());
    while let Some(module) = pending.pop() {
        if reached.insert(module) {
            pending.extend(graph[module].keys());
        }
    }
    reached
}

fn describe(member: &Crate, graph: &Graph, cycle: &BTreeSet<&Segments>) -> String {
    let mut text = String::new();
    for module in cycle {
        let within = graph[*module]
            .iter()
            .filter(|(used, _)| cycle.contains(used));
        let paths = Vec::from_iter(within.map(|(_, path)| path.as_str()));
        let file = member.modules[*module].file.display();
        text += &format!(
            "{file} is in a cycle of {} by {}\n",
            cycle.len(),
            paths.join(", ")
        );
    }
    text
}

/// Every path that a file imports or names.
pub(crate) fn paths_in(module: &Module) -> Vec<Segments> {
    let imports = module.imports.iter().filter(|import| !import.is_reexport);
    let mut collector = PathCollector(imports.map(|import| import.path.clone()).collect());
    for item in &module.items {
        collector.visit_item(item);
    }
    collector.0
}

struct PathCollector(Vec<Segments>);

impl Visit<'_> for PathCollector {
    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string());
        self.0.push(segments.collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.visit_tokens(call.tokens.clone());
    }
}

impl PathCollector {
    /// Collects the paths among a macro's arguments, which `syn` leaves unparsed.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) => match (punctuation.as_str(), self.0.last_mut()) {
                    (".", _) => {}
                    ("::", Some(path)) => path.push(name.to_string()),
                    _ => self.0.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.visit_tokens(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
    }
}
