//! The crate has no folders, so its files need only form no cycle.

#[test]
fn imports_point_down() {
    testkit::check_layers(env!("CARGO_MANIFEST_DIR"), &[]);
}
