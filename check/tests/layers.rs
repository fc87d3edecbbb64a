//! Imports point only down.

#[test]
fn imports_point_down() {
    let layers = [
        "ledger",
        "probe",
        "findings",
        "usage",
        "report",
        "supervise",
        "check",
        "memory",
        "doctor",
        "cli",
    ];
    testkit::check_layers(env!("CARGO_MANIFEST_DIR"), &layers);
}
