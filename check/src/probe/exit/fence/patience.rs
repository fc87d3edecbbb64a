//! How long each drain may take.

use std::time::Duration;

/// What the first drain gets, unless the user has chosen a deadline.
const FIRST: Duration = Duration::from_millis(500);
/// What a later one gets for work that was added meanwhile.
const LATER: Duration = Duration::from_millis(200);
/// Enough for an idle driver to say so, even on a busy machine.
const ANSWER: Duration = Duration::from_millis(100);
/// Enough to notice that work which outlasted one drain has ended since.
const GLANCE: Duration = Duration::from_millis(10);
/// A longer deadline could not be added to an instant.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Clone, Copy)]
pub(crate) enum Patience {
    /// The process ends less than a second later than it would have.
    Prompt,
    /// All drains together may take this long.
    Deadline(Duration),
}

/// The limits of one drain, each counted from its start.
#[derive(Debug, PartialEq)]
pub(super) struct Limits {
    /// For the calls that are inside a driver, and for work and callbacks.
    pub work: Duration,
    /// For a driver that does not answer a query.
    pub driver: Duration,
}

impl Patience {
    /// `spent` is what earlier drains took, if there were any, and `was_idle` the last one's result.
    ///
    /// After a language's end, work may be using memory that is freed. The longer the process then
    /// lives, the likelier is a crash that it would have been spared, so no deadline applies.
    pub(super) fn limits(
        self,
        spent: Option<Duration>,
        was_idle: bool,
        has_language_ended: bool,
    ) -> Limits {
        let least = if was_idle { ANSWER } else { GLANCE };
        let work = match self {
            _ if has_language_ended => least,
            Self::Deadline(deadline) => match spent {
                None => deadline.min(LONGEST),
                Some(spent) => deadline.min(LONGEST).saturating_sub(spent).max(least),
            },
            Self::Prompt if spent.is_none() => FIRST,
            Self::Prompt if was_idle => LATER,
            Self::Prompt => GLANCE,
        };
        Limits { work, driver: work + ANSWER / 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Python's drain and the two at exit, with every result that they can have.
    #[test]
    fn prompt_drains_that_run_out_of_time_take_less_than_a_second_together() {
        for has_language_ended in [false, true] {
            let first = Patience::Prompt.limits(None, true, false).driver;
            let later =
                |was_idle| Patience::Prompt.limits(Some(first), was_idle, has_language_ended);
            assert!(first + later(true).driver + later(false).driver < Duration::from_secs(1));
        }
    }

    #[test]
    fn deadline_is_shared_and_ends_with_the_language() {
        let patience = Patience::Deadline(Duration::from_secs(10));
        let spent = Some(Duration::from_secs(4));
        assert_eq!(patience.limits(spent, true, false).work, Duration::from_secs(6));
        assert_eq!(patience.limits(spent, false, true).work, GLANCE);
    }
}
