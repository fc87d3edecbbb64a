//! Work in flight: how far each queue has come, and how far it must come for each object.
//!
//! Each queue of a context has a numbered [`Timeline`], which gives every command a *serial*. An
//! object's [`Usage`] keeps the serial of its last use on each timeline. A use has ended once the
//! timeline has finished that serial, and then it costs nothing.
//!
//! A device can wait, and a thread can poll, only for a point that has an event. Such a point is a
//! [`Mark`]. The user's own events are marks. An event after every command would slow launches down
//! by half, so the others are recorded only
//!
//! - when somebody needs one and there is none. It then comes after all that the queue holds.
//! - when a queue turns away from a buffer that is likely to *cross* to another queue.
//!
//! Serials are noted only to the end of a short [span](counts), which every mark and wait ends.
//!
//! A timeline's number is given out again once its queue has finished and is released. The serials
//! go on counting, so the old queue's uses have all ended.

mod cache;
mod counts;
mod log;
mod mappings;
mod observer;
mod serials;
mod staging;
mod sub_buffers;
mod sync;
mod table;
mod timeline;
mod timelines;
mod turns;
mod usage;

pub(crate) use self::cache::{Block, Cache, Eviction};
pub(crate) use self::log::Names;
pub(crate) use self::staging::{CHUNK_BYTES, Shortage, Staging, Stretch};
pub(crate) use self::sync::lock;
pub(crate) use self::table::Table;
pub(crate) use self::timeline::{Awaited, Mark, Timeline};
pub(crate) use self::timelines::Timelines;
pub(crate) use self::turns::Turns;
pub(crate) use self::usage::{Access, Usage, Use};
