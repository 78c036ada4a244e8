//! No two modules of a crate import each other, whether directly or through others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use berth_e2e::{in_repository, read};

/// A path below `crate`.
type Module = Vec<String>;
/// By module, the siblings that it or its children import.
type Imports = BTreeMap<Module, BTreeSet<Module>>;

/// Each module's code, without its tests.
fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = match name {
            "mod" | "lib" | "main" => parent.to_vec(),
            "tests" | "fixtures" => continue,
            _ => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            let code = std::fs::read_to_string(&path).unwrap();
            modules.insert(module, code.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
        }
    }
}

/// The paths that a module's `use crate::` and `use super::` lines name.
fn paths_used(module: &Module, code: &str) -> Vec<Module> {
    let mut paths = Vec::new();
    for statement in code.split("\nuse ").skip(1).filter_map(|rest| rest.split(';').next()) {
        let (stem, names) = statement.split_once('{').unwrap_or((statement, ""));
        let base = match stem.split("::").next() {
            Some("crate") => &[][..],
            Some("super") => &module[..module.len() - 1],
            _ => continue,
        };
        for name in names.trim_end_matches('}').split(',') {
            let path = format!("{stem}{}", name.trim());
            paths.push(base.iter().cloned().chain(path.split("::").skip(1).map(str::to_owned)).collect());
        }
    }
    paths
}

fn imports(modules: &BTreeMap<Module, String>) -> Imports {
    let mut imports = Imports::new();
    for (module, code) in modules {
        for path in paths_used(module, code) {
            let shared = module.iter().zip(&path).take_while(|(ours, theirs)| ours == theirs).count();
            if let Some((importer, imported)) = module.get(..=shared).zip(path.get(..=shared)) {
                imports.entry(importer.to_vec()).or_default().insert(imported.to_vec());
            }
        }
    }
    imports
}

/// What remains once every module is gone that imports none of the remaining ones.
fn circles(mut imports: Imports) -> Vec<String> {
    loop {
        let remaining: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, imported| !imported.is_disjoint(&remaining));
        if imports.len() == remaining.len() {
            return remaining.iter().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let manifest = read("Cargo.toml");
    let (members, _) = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap();
    for member in members.split('"').skip(1).step_by(2) {
        let mut modules = BTreeMap::new();
        read_modules(&in_repository(member).join("src"), &[], &mut modules);
        assert_eq!(circles(imports(&modules)), [""; 0], "in {member}");
    }
}

#[test]
fn a_circle_is_found_through_children_and_grouped_imports() {
    let module =
        |path: &str, code: &str| (path.split("::").map(str::to_owned).collect(), format!("\n{code}"));
    let modules = [
        module("subnet", "use crate::{slot, supply::Supply};"),
        module("supply::singles", "use crate::subnet::Advice;"),
        module("slot", "use std::fmt;"),
    ];
    assert_eq!(circles(imports(&modules.into())), ["subnet", "supply"]);
}
