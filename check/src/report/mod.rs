//! Writes findings in each format. A format imports the data and `wording`, and never another format.

mod ctest;
mod html;
mod json;
mod junit;
pub mod memory;
mod page;
mod sarif;
mod suppressions;
mod text;
mod values;
pub mod wording;

use self::wording::Report;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    /// The text, with the marks by which CTest counts defects.
    Ctest,
    Json,
    Html,
    Junit,
    Sarif,
    Suppressions,
}

impl Format {
    pub fn write(self, report: &Report<'_>) -> String {
        match self {
            Self::Text => text::write(report),
            Self::Ctest => ctest::write(report),
            Self::Json => json::write(report),
            Self::Html => html::write(report),
            Self::Junit => junit::write(report),
            Self::Sarif => sarif::write(report),
            Self::Suppressions => suppressions::write(report),
        }
    }
}
