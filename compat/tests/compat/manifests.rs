//! What a dependent's manifest or `cargo install` names: packages, targets and features.

use std::process::Command;

use serde_json::{Map, Value, json};
use testkit::Trial;

use crate::{recorded, succeed};

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("packages_keep_their_targets_and_features", || {
        let mut found = packages("Cargo.toml");
        found.retain(|package| package["publish"].is_null());
        found.extend(packages("first-name/Cargo.toml"));
        let found: Map<_, _> =
            found.iter().map(|it| (it["name"].as_str().unwrap().into(), promises(it))).collect();
        assert_eq!(found["lastcall"], found["lastcall-gpu"]);
        recorded::assert_holds("manifests.json", found.into(), &[]);
        Ok(())
    })]
}

/// The packages of the workspace that this manifest belongs to.
fn packages(manifest: &str) -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--format-version=1", "--manifest-path", manifest]);
    let output = succeed(cargo.current_dir(recorded::CRATE)).stdout;
    let metadata: Value = serde_json::from_str(&output).unwrap();
    metadata["packages"].as_array().unwrap().clone()
}

fn promises(package: &Value) -> Value {
    let mut targets = Vec::new();
    for target in package["targets"].as_array().unwrap() {
        let kind = target["kind"][0].as_str().unwrap();
        if !["test", "bench", "example", "custom-build"].contains(&kind) {
            targets.push(json!({ "name": target["name"], "kind": target["kind"] }));
        }
    }
    // A command's library is only its insides.
    if targets.iter().any(|target| target["kind"][0] == "bin") {
        targets.retain(|target| target["kind"][0] == "bin");
    }
    // The dependencies that a feature turns on are the package's own affair.
    let mut features = package["features"].clone();
    for implied in features.as_object_mut().unwrap().values_mut() {
        let implied = implied.as_array_mut().unwrap();
        implied.retain(|name| package["features"].get(name.as_str().unwrap()).is_some());
    }
    json!({ "oldest_rust": package["rust_version"], "targets": targets, "features": features })
}
