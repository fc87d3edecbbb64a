//! What is known of a driver function: a row of its API's table.

use super::api::Api;
use super::kind::Kind;

/// Names a driver function, and the way in which the program found it.
#[derive(Clone, Copy, PartialEq)]
pub struct Name {
    /// As the API's header has it, without the suffix for a thread's own stream.
    pub text: &'static str,
    /// Whether a null stream means the thread's own.
    pub per_thread_stream: bool,
    /// Whether the driver handed it out, as opposed to the dynamic linker.
    pub is_looked_up: bool,
}

impl Name {
    pub fn exported(text: &'static str) -> Self {
        Self { text, per_thread_stream: false, is_looked_up: false }
    }

    /// As the vendor's manual has it, without `_v2` and the like.
    pub fn base(self) -> &'static str {
        self.text.split('_').next().unwrap_or(self.text)
    }
}

/// Describes the functions of these names.
pub struct Row {
    pub names: &'static [&'static str],
    /// The leading parameters, with their roles. Any after these have none.
    pub parameters: &'static [(&'static str, Arg)],
    pub effect: Effect,
}

/// A list of [`Row`]s, each written as `name | other(parameter: Role, plain) => Effect;`.
///
/// A parameter with no role is [`Arg::Other`], and a row with no effect has [`Effect::Use`].
macro_rules! rows {
    ($($($name:ident)|+ ($($parameter:ident $(: $role:expr)?),*) $(=> $effect:expr)?;)*) => {
        &[$($crate::probe::model::Row {
            names: &[$(stringify!($name)),+],
            parameters: &[$(
                (stringify!($parameter), [$($role,)? $crate::probe::model::Arg::Other][0])
            ),*],
            effect: [$($effect,)? $crate::probe::model::Effect::Use][0],
        }),*]
    };
}
pub(crate) use rows;

impl Row {
    /// For a function of which nothing is known but its name.
    pub const PLAIN: Self = Self { names: &[], parameters: &[], effect: Effect::Use };

    pub fn find(rows: &'static [Self], name: &str) -> Option<&'static Self> {
        rows.iter().find(|row| row.names.contains(&name))
    }

    /// The first row with a name that `name` starts with.
    pub fn find_by_prefix(rows: &'static [Self], name: &str) -> Option<&'static Self> {
        rows.iter().find(|row| row.names.iter().any(|prefix| name.starts_with(prefix)))
    }
}

pub struct Signature {
    pub api: &'static Api,
    pub name: Name,
    /// [`Name::base`], which is how an API's code tells its special functions.
    pub base_name: &'static str,
    pub effect: Effect,
    pub parameters: &'static [(&'static str, Arg)],
    pub returns: Returns,
    /// The place of the parameter that is a callback, and what kind that is.
    pub callback: Option<(usize, Callback)>,
    /// The place of the parameter that is the queue which the call adds work to.
    pub queue: Option<usize>,
    /// The places and roles of the parameters that are objects or addresses, and so can be dead ones.
    pub objects: Box<[(usize, Arg)]>,
}

impl Signature {
    #[inline]
    pub fn takes_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    pub fn new(api: &'static Api, name: Name, row: Option<&'static Row>, returns: Returns) -> Self {
        let Row { parameters, effect, .. } = *row.unwrap_or(&Row::PLAIN);
        let callback = parameters.iter().enumerate().find_map(|(index, (_, role))| match *role {
            Arg::Callback(callback) => Some((index, callback)),
            _ => None,
        });
        let queue = parameters.iter().position(|(_, role)| matches!(role, Arg::Work(_)));
        let objects = parameters.iter().map(|&(_, role)| role).enumerate().filter(|(_, role)| {
            matches!(role, Arg::Handle(_) | Arg::Handles(_) | Arg::Work(_) | Arg::Address(_))
        });
        let effect =
            if effect == Effect::Use && parameters.is_empty() { Effect::Query } else { effect };
        Self {
            api,
            name,
            base_name: name.base(),
            effect,
            parameters,
            returns,
            callback,
            queue,
            objects: objects.collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Returns {
    /// Zero for success.
    Status,
    /// Null for failure.
    Pointer,
    Nothing,
}

/// The role of an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    Other,
    Handle(&'static Kind),
    /// An array of handles, whose length is the argument before it.
    Handles(&'static Kind),
    /// The queue or stream that the call adds work to.
    Work(&'static Kind),
    /// An address anywhere in an allocation of this kind.
    Address(&'static Kind),
    /// Receives the new object.
    Out,
    /// Receives the event of the call's command, which is of this kind.
    EventOut(&'static Kind),
    /// Receives the error code of a call that returns a pointer.
    Status,
    /// The name of the function that is looked up.
    Symbol,
    /// The size of the new object.
    Bytes,
    /// Whether the call waits.
    Blocking,
    /// A function, followed by the pointer that it is given.
    Callback(Callback),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Nothing beyond what the arguments say.
    Use,
    /// Changes no object and adds no work. These are most of some programs' calls, so one's stack is
    /// taken only if it turns out wrong.
    Query,
    /// The same, and needs no running driver, so it is legal anywhere.
    Inert,
    /// Hands out a function by its name.
    Lookup {
        needs_driver: bool,
    },
    Create(&'static Kind),
    /// Of the first argument.
    Retain(&'static Kind),
    /// Of the first argument that is a handle of the kind.
    Release(&'static Kind),
    /// May make objects of these kinds that are not followed, at the addresses of dead ones.
    CreateUntracked(&'static [&'static Kind]),
    /// Ends or lets go of something that is not followed, or that its API's own code follows.
    ReleaseUntracked,
    Wait,
    /// Runs its `kernel`.
    Launch,
    /// Gives its `kernel` the argument at `index`, which is `size` bytes at `value`.
    SetArgument,
}

impl Effect {
    #[inline]
    pub fn is_inert(self) -> bool {
        matches!(self, Self::Inert | Self::Lookup { needs_driver: false })
    }

    /// Whether the call only gives something back, which the end of the process does too.
    pub fn is_release(self) -> bool {
        matches!(self, Self::Release(_) | Self::ReleaseUntracked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Callback {
    pub when: When,
    /// Which of its arguments is the program's pointer.
    pub data_position: usize,
}

/// When a callback runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// Once, when queued work reaches it.
    AfterWork,
    /// The same, but recorded in a CUDA graph, which may run any number of times.
    Captured,
    /// Once, when its object is destroyed.
    Destroyed,
    /// When a build has ended, which may be although the call fails. Without one, the call waits.
    Built,
}

impl When {
    pub fn is_once(self) -> bool {
        matches!(self, Self::AfterWork | Self::Destroyed)
    }
}
