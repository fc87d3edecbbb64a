//! The functions of an API's headers, and how many words of arguments each takes.
//!
//! A function that is not listed is never redirected, since a thunk could not know how much of the
//! stack to hand on. The test `headers` writes the lists, and holds them against the headers.

use std::sync::OnceLock;

/// Lines of a name and a width, sorted by name. Arguments on the stack count from the end of the
/// registers, even if one is left unused. A second width is aarch64's, where that differs.
pub struct Widths {
    text: &'static str,
    rows: OnceLock<Vec<(&'static str, usize)>>,
}

impl Widths {
    pub const fn new(text: &'static str) -> Self {
        Self { text, rows: OnceLock::new() }
    }

    pub fn rows(&self) -> &[(&'static str, usize)] {
        let parse = |line: &'static str| {
            let (name, widths) = line.split_once(' ')?;
            let (on_x86_64, on_aarch64) = widths.split_once(' ').unwrap_or((widths, widths));
            let width = if cfg!(target_arch = "aarch64") { on_aarch64 } else { on_x86_64 };
            Some((name, width.parse().ok()?))
        };
        self.rows.get_or_init(|| self.text.lines().filter_map(parse).collect())
    }

    pub fn find(&self, name: &str) -> Option<(&'static str, usize)> {
        self.starting_with(name).next().filter(|row| row.0 == name)
    }

    pub fn starting_with(&self, prefix: &str) -> impl Iterator<Item = (&'static str, usize)> {
        let rows = self.rows();
        let first = rows.partition_point(|row| row.0 < prefix);
        rows[first..].iter().copied().take_while(move |row| row.0.starts_with(prefix))
    }
}
