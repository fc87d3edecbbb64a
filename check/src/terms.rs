//! The words that the probe and the command share.

pub use crate::probe::api::{Api, Kind};
pub use crate::probe::exit::observer::Phase;

/// Declares an enum that the ledger can hold as a number, with a text for each variant.
macro_rules! terms {
    ($(#[$doc:meta])* $name:ident { $($variant:ident => $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

/// How far a process has come, as the end of a sentence.
pub fn phase_text(phase: Phase) -> &'static str {
    match phase {
        Phase::Running => "before exit",
        Phase::Exiting => "in the program's exit handlers",
        Phase::VendorHandlers => "after the vendor's exit handlers began",
        Phase::ElfDestructors => "in the ELF destructors",
        Phase::Finished => "after the ELF destructors",
    }
}

terms! {
    /// The rules, by the names that users give them.
    Rule {
        Crash => "crash",
        Hang => "hang",
        UseAfterRelease => "use-after-release",
        DoubleRelease => "double-release",
        LateCall => "late-call",
        InFlightAtExit => "in-flight-at-exit",
        ThreadAtExit => "thread-at-exit",
        CallAfterFork => "call-after-fork",
        CallInCallback => "call-in-callback",
        Leak => "leak",
        FailedCall => "failed-call",
    }
}

terms! {
    /// The ways to break a rule that the probe can see. The text is a template for the message.
    Fault {
        Leaked => "{object} was never released",
        Used => "{call} was given {object} after its release",
        ArgumentUsed => "{call} launched a kernel whose argument, {object}, was released",
        Orphaned => "{call} was given {object}, whose context or module is gone",
        ReleasedTwice => "{call} was given {object}, which was already released",
        AfterHandlers => "{call} was called after the vendor's exit handlers began",
        AfterThreadLocals => "{call} was called after the vendor's thread-locals were destroyed",
        WorkUnfinished => "{call} was unfinished when the vendor's exit handlers began",
        CallbackUnfinished => "the callback given to {call} was unfinished when the vendor's exit handlers began",
        ThreadInside => "another thread was inside {call} when the vendor's exit handlers began",
        ThreadCalling => "another thread called {call} after the vendor's exit handlers began",
        AfterFork => "{call} was called in a child that was forked after the driver started",
        InCallback => "{call} was called in a callback, where the vendor forbids it",
        ExitInside => "exit began inside {call}",
        ThreadEndedLate => "a thread ended after the vendor's exit handlers began, too late for its thread-local to release what it had made",
        ReleasedMapped => "{call} was given {object} while it was still mapped",
        Failed => "{call} failed",
    }
}

/// What a row of the exit's timeline tells of.
#[derive(Clone, Copy, PartialEq)]
pub enum Happening {
    Phase,
    Handlers,
    Call,
    Fault,
}

impl Happening {
    pub const ALL: [Self; 4] = [Self::Phase, Self::Handlers, Self::Call, Self::Fault];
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
            Self::ThreadInside | Self::ThreadCalling | Self::ThreadEndedLate => Rule::ThreadAtExit,
            Self::AfterFork => Rule::CallAfterFork,
            Self::InCallback => Rule::CallInCallback,
        }
    }
}

impl Rule {
    pub fn parse(name: &str) -> Result<Self, String> {
        let rule = Self::ALL.iter().find(|rule| rule.text() == name);
        rule.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|rule| rule.text()).collect();
            format!("{name:?} is not a rule; the rules are {}", names.join(", "))
        })
    }
}
