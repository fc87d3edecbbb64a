//! The crate's layers, from the bottom up.

#[test]
fn imports_point_down() {
    let layers = "backend track base device queue memory program launch recording interop testing";
    testkit::check_layers(env!("CARGO_MANIFEST_DIR"), &Vec::from_iter(layers.split(' ')));
}
