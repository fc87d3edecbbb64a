//! Interleaved measurement: each round times every side once, starting with a different one.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

/// If there are any, only the rows whose titles have one of these words are timed.
pub static WORDS: OnceLock<Vec<String>> = OnceLock::new();

pub fn is_wanted(title: &str) -> bool {
    WORDS.get().is_none_or(|words| words.is_empty() || words.iter().any(|it| title.contains(it)))
}

/// One contender: its name, and a batch that returns the time that counts.
pub type Side<'a> = (&'static str, &'a mut dyn FnMut() -> Duration);

/// Prints each side's median time for one of the `operations` in a batch, and its ratio to the first.
pub fn compare(title: &str, rounds: usize, operations: usize, sides: &mut [Side]) {
    if !is_wanted(title) {
        return;
    }
    let mut samples = vec![Vec::new(); sides.len()];
    // The first tenth of the rounds warms up.
    for round in 0..rounds + rounds.div_ceil(10) {
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            let time = sides[side].1();
            if round >= rounds.div_ceil(10) {
                samples[side].push(time);
            }
        }
    }
    let median = |times: &mut Vec<Duration>| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e9 / operations as f64
    };
    let medians: Vec<_> = samples.iter_mut().map(median).collect();
    println!("  {title}");
    for ((name, _), nanos) in sides.iter().zip(&medians) {
        println!("    {name:<36}{nanos:>14.1} ns {:>8.3} ×", nanos / medians[0]);
    }
}

/// The time of `count` calls.
pub fn time(count: usize, mut operation: impl FnMut()) -> Duration {
    let start = Instant::now();
    (0..count).for_each(|_| operation());
    start.elapsed()
}

/// What a call returns, and its time.
pub fn timed<T>(call: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (call(), start.elapsed())
}

/// Runs `batch` for each state at once, on a thread each, and returns the mean of their times.
/// A batch first warms its thread up, then calls the function that it is given, then measures.
pub fn in_parallel<S: Send>(
    states: &mut [S],
    batch: impl Fn(&mut S, &dyn Fn()) -> Duration + Sync,
) -> Duration {
    let (barrier, threads) = (Barrier::new(states.len()), states.len() as u32);
    std::thread::scope(|scope| {
        let start = |state| scope.spawn(|| batch(state, &|| _ = barrier.wait()));
        let running: Vec<_> = states.iter_mut().map(start).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum::<Duration>() / threads
    })
}
