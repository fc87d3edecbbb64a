//! A place in a program.

/// A frame of a native or a Python stack, or a variable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The path of the executable or library. Python's frames have none.
    pub library: Option<String>,
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub owner: Owner,
}

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    /// libc, a language's runtime, or the inside of a vendor's library. It says nothing to a user.
    Runtime,
    /// pytest, and what starts it.
    TestRunner,
    /// Installed code, or what `--own` leaves out.
    Library,
    #[default]
    User,
}
