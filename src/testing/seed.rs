//! The seed of a run, and the moment of exit that it stands for.

use std::time::Duration;

pub(super) const VARIABLE: &str = "LASTCALL_TEST_SEED";

/// Sleeps for a part of `longest` that the seed of this run chooses.
///
/// Call it just before a program under an [`ExitTest`](super::ExitTest) ends, so that each run
/// ends at another moment. Without a seed in `LASTCALL_TEST_SEED` it returns at once.
///
/// # Panics
///
/// If that variable is not a whole number.
pub fn linger(longest: Duration) {
    std::thread::sleep(longest.mul_f64(from_env().map_or(0.0, fraction)));
}

pub(super) fn from_env() -> Option<u64> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => None,
        text => Some(text.parse().unwrap_or_else(|_| {
            panic!("{VARIABLE} is {text:?}, but must be a whole number, such as 7")
        })),
    }
}

/// Multiples of the golden ratio spread evenly over 0..1, however few are taken.
pub(super) fn fraction(seed: u64) -> f64 {
    f64::from((seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32) / 2f64.powi(32)
}

#[cfg(test)]
mod tests {
    use super::fraction;

    #[test]
    fn twenty_seeds_in_a_row_reach_every_tenth_of_the_window() {
        for first in [0, 1000, u64::MAX - 20] {
            let mut tenths = [false; 10];
            (first..first + 20).for_each(|seed| tenths[(fraction(seed) * 10.0) as usize] = true);
            assert_eq!(tenths, [true; 10], "from seed {first}");
        }
    }
}
