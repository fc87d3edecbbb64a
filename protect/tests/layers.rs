//! Imports point only down.

#[test]
fn imports_point_down() {
    testkit::check_layers(env!("CARGO_MANIFEST_DIR"), &["inject", "vendor", "exit", "python"]);
}
