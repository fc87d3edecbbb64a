//! The thunks: numbered entry points, each of which can stand in for one driver function.
//!
//! A thunk knows no types. It saves every argument register, and calls the one handler with its
//! number. The handler adds as many words of the stack as that function is known to take.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod arguments;

use self::arch::{THUNK_BYTES, thunks};
pub use self::arguments::{Arguments, COUNT, Caller, MOST_WORDS, set_handler};

pub fn address(number: usize) -> usize {
    thunks as *const () as usize + number * THUNK_BYTES
}

/// The number of the thunk at `function`, if there is one.
pub fn number(function: usize) -> Option<usize> {
    Some(function.checked_sub(address(0))? / THUNK_BYTES).filter(|&number| number < COUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    type W = usize;
    type F = f64;
    type Wide = extern "C" fn(W, F, W, F, W, F, W, F, W, F, W, F, W, F, W, F, W, W) -> W;

    #[rustfmt::skip]
    #[allow(clippy::too_many_arguments, reason = "it fills every register")]
    extern "C" fn digits(
        a: W, s: F, b: W, t: F, c: W, u: F, d: W, v: F, e: W, w: F, f: W, x: F, g: W, y: F, h: W, z: F, i: W, j: W,
    ) -> W {
        let floats = [s, t, u, v, w, x, y, z].map(|float| float as W);
        [a, b, c, d, e, f, g, h, i, j].iter().chain(&floats).fold(0, |all, digit| 10 * all + digit)
    }

    #[test]
    fn every_argument_reaches_the_function() {
        // SAFETY: `digits` takes ten words, and the thunk is called as it would be.
        let thunk = unsafe {
            set_handler(|number, arguments| {
                arguments.read_stack(10);
                arguments.pass_to(digits as Wide as usize) - usize::from(number)
            });
            std::mem::transmute::<usize, Wide>(address(COUNT - 1))
        };
        let result = thunk(1, 1., 2, 2., 3, 3., 4, 4., 5, 5., 6, 6., 7, 7., 8, 8., 9, 1);
        assert_eq!(result + (COUNT - 1), 123_456_789_112_345_678);
    }
}
