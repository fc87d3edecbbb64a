//! Writes what `lastcall memory` found. A format imports the data and `words`, and never another format.

mod chart;
mod flame;
pub mod html;
pub mod json;
pub mod text;
mod words;
