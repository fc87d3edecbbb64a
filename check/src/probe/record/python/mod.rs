//! What the probe knows of a CPython in the process. Its functions are looked up, and never linked.

mod abi;
mod ending;
mod frames;
mod threads;

pub use self::abi::{Object, Python};
pub use self::ending::{
    frames_at_death, is_ending, is_ending_thread, note_thread_is_ended, on_end, watch, with_frames,
};
pub use self::frames::Frames;
pub use self::threads::each_awaited_thread;
