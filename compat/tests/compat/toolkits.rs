//! A dependent builds with any CUDA toolkit, or none. `scripts/check-release` tries real ones.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;
use testkit::Trial;

use crate::{recorded, succeed};

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("no_build_script_of_a_dependent_asks_nvcc", || {
        let scripts = build_scripts();
        assert!(scripts.iter().any(|script| script.contains("libc")), "{scripts:?}");
        for script in scripts {
            assert!(!fs::read_to_string(&script)?.contains("nvcc"), "{script} looks for nvcc");
        }
        Ok(())
    })]
}

/// The build scripts that run when the published packages are built with their default features.
fn build_scripts() -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1"]).current_dir(recorded::CRATE);
    cargo.arg(format!("--filter-platform={}-unknown-linux-gnu", std::env::consts::ARCH));
    let metadata: Value = serde_json::from_str(&succeed(&mut cargo).stdout).unwrap();

    let packages = || items(&metadata["packages"]);
    let is_member = |id: &Value| items(&metadata["workspace_members"]).any(|member| member == id);

    // The metadata's own graph has the features that the tests switch on.
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--edges=no-dev", "--prefix=none"]).current_dir(recorded::CRATE);
    for published in packages().filter(|it| is_member(&it["id"]) && it["publish"].is_null()) {
        tree.args(["--package", published["name"].as_str().unwrap()]);
    }
    let tree = succeed(&mut tree).stdout;
    let names: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();

    let built = packages().filter(|package| names.contains(package["name"].as_str().unwrap()));
    built
        .flat_map(|package| items(&package["targets"]))
        .filter(|target| target["kind"][0] == "custom-build")
        .map(|target| target["src_path"].as_str().unwrap().to_owned())
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}
