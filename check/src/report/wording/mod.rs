//! The words that the formats share: what a finding says, and how its stacks are shown.

mod block;
mod cure;
mod frames;
mod message;
mod plain;
mod source;
mod story;
mod summary;

pub use self::block::finding_lines;
pub use self::cure::cure;
pub use self::frames::short_frame_text;
pub use self::message::{
    kind_text, leak_name, main_frame, message, outcome_text, places, role_name, rule_meaning,
};
pub use self::plain::{count, escape, printable, size};
pub use self::source::source_line;
pub use self::story::{call_text, step_text, step_time, story_title};
pub use self::summary::{Report, summary};
