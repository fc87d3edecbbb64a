//! The terms that the probe and the command share, each of which a ledger holds as a number.

/// Declares an enum with a way to and from its number.
macro_rules! terms {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const fn code(self) -> u32 {
                self as u32
            }

            pub fn from_code(code: u32) -> Option<Self> {
                [$(Self::$variant,)*].into_iter().find(|variant| variant.code() == code)
            }
        }
    };
}

terms! {
    /// How far a process has come.
    Phase {
        Running,
        /// The program's exit handlers and static destructors run.
        Exiting,
        /// The first exit handler of a driver has run.
        DriverHandlers,
        ElfDestructors,
        Finished,
    }
}

impl Phase {
    /// Whether a process in this phase has come as far as `other`.
    pub fn has_reached(self, other: Self) -> bool {
        let step = |phase| match phase {
            Self::Running => 0,
            Self::Exiting => 1,
            Self::DriverHandlers => 2,
            Self::ElfDestructors => 3,
            Self::Finished => 4,
        };
        step(self) >= step(other)
    }
}

terms! {
    /// The ways to break a rule that the probe can see.
    Fault {
        Leaked,
        ReleasedMapped,
        Used,
        ArgumentUsed,
        /// An object was used after its context or module.
        Orphaned,
        ReleasedTwice,
        AfterHandlers,
        AfterThreadLocals,
        WorkUnfinished,
        CallbackUnfinished,
        ExitInside,
        ThreadInside,
        ThreadCalling,
        ThreadEndedLate,
        /// It crashed during exit, which then ended in the time that the probe gave it.
        ThreadCrashed,
        AfterFork,
        InCallback,
        CallbackUnloaded,
        Failed,
    }
}

terms! {
    /// What a row of the exit's timeline tells of.
    Happening {
        Phase,
        Handlers,
        Call,
        Fault,
    }
}

terms! {
    /// How one thread waits for another.
    Wait {
        Join,
        Mutex,
    }
}

terms! {
    /// What hands out memory.
    Pool {
        Driver,
        PyTorch,
        CuPy,
        /// The cache of lastcall's own handles, which hands out only whole blocks of the driver's.
        Handles,
    }
}

impl Pool {
    pub const COUNT: usize = 4;
}

/// What a user allows or suppresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Crash,
    Hang,
    UseAfterRelease,
    DoubleRelease,
    CallbackAfterUnload,
    LateCall,
    InFlightAtExit,
    ThreadAtExit,
    CallAfterFork,
    CallInCallback,
    Leak,
    FailedCall,
}

impl Fault {
    pub fn rule(self) -> Rule {
        match self {
            Self::Leaked | Self::ReleasedMapped => Rule::Leak,
            Self::Failed => Rule::FailedCall,
            Self::Used | Self::ArgumentUsed | Self::Orphaned => Rule::UseAfterRelease,
            Self::ReleasedTwice => Rule::DoubleRelease,
            Self::AfterHandlers | Self::AfterThreadLocals => Rule::LateCall,
            Self::WorkUnfinished | Self::CallbackUnfinished | Self::ExitInside => {
                Rule::InFlightAtExit
            }
            Self::ThreadInside
            | Self::ThreadCalling
            | Self::ThreadEndedLate
            | Self::ThreadCrashed => Rule::ThreadAtExit,
            Self::AfterFork => Rule::CallAfterFork,
            Self::InCallback => Rule::CallInCallback,
            Self::CallbackUnloaded => Rule::CallbackAfterUnload,
        }
    }
}

impl Rule {
    pub const WORST_FIRST: [Self; 12] = [
        Self::Crash,
        Self::Hang,
        Self::UseAfterRelease,
        Self::DoubleRelease,
        Self::CallbackAfterUnload,
        Self::LateCall,
        Self::InFlightAtExit,
        Self::ThreadAtExit,
        Self::CallAfterFork,
        Self::CallInCallback,
        Self::Leak,
        Self::FailedCall,
    ];

    /// Its place in [`Self::WORST_FIRST`].
    pub fn rank(self) -> usize {
        Self::WORST_FIRST.iter().take_while(|&&rule| rule != self).count()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Crash => "crash",
            Self::Hang => "hang",
            Self::UseAfterRelease => "use-after-release",
            Self::DoubleRelease => "double-release",
            Self::CallbackAfterUnload => "callback-after-unload",
            Self::LateCall => "late-call",
            Self::InFlightAtExit => "in-flight-at-exit",
            Self::ThreadAtExit => "thread-at-exit",
            Self::CallAfterFork => "call-after-fork",
            Self::CallInCallback => "call-in-callback",
            Self::Leak => "leak",
            Self::FailedCall => "failed-call",
        }
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        Self::WORST_FIRST.into_iter().find(|rule| rule.name() == name).ok_or_else(|| {
            let names = Self::WORST_FIRST.map(Self::name);
            format!("{name:?} is not a rule; the rules are {}", names.join(", "))
        })
    }
}
