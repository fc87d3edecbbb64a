//! The cases for Linux with glibc.

mod output;
mod second_exit;
mod settings;
mod threads;

use crate::runner::{self, Case, at_exit, case, patient_graph, say};

pub fn main() {
    let cases = [second_exit::cases(), output::cases(), threads::cases(), settings::cases()];
    runner::main(cases.into_iter().flatten().collect(), second_exit::is_hidden_by_glibc);
}
