//! The crate's layers, from the bottom up.
#![cfg(not(loom))]

#[test]
fn imports_point_down() {
    let layers =
        ["sys", "report", "resource", "settings", "exec", "gate", "graph", "teardown", "guard"];
    testkit::check_layers(env!("CARGO_MANIFEST_DIR"), &layers);
}
