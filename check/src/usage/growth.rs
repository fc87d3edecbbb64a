//! Tells memory that keeps growing from memory that is loaded once, levels off, or comes and goes.
//!
//! It looks at *levels*: what was held at one sample and all the way to the next. Temporary blocks are
//! not in those. Memory has grown if its level
//!
//! 1. rose in several steps, by well more than it ever fell,
//! 2. did not slow down to a fraction of its earlier pace,
//! 3. was still rising in the last quarter, both by the clock and by the number of allocations, and
//! 4. was kept, or freed only as the program ended. A Rust or C++ program does that before `exit`.

const FEWEST_RISES: usize = 6;
const FEWEST_LATE_RISES: usize = 3;
/// How many seconds even the shortest program may take to wind up after its last rise.
const WINDING_UP: f64 = 0.1;
/// The same, once its work is clearly over. To free everything and destroy a context takes a while.
const CLEANING_UP: f64 = 0.5;

/// The samples of a device.
pub struct Timeline {
    pub times: Vec<f64>,
    /// How many allocations and releases the device had seen at each.
    pub allocations: Vec<u64>,
    pub releases: Vec<u64>,
    pub last_allocation: f64,
    pub end: f64,
    pub has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    pub bytes: u64,
    /// In the second half of the rise, since a program's first steps are slow.
    pub bytes_per_second: f64,
    /// Whether it was freed as the program ended.
    pub is_freed_at_end: bool,
    /// The level that it reached, and the samples at which the rise's second half began and ended.
    pub(super) level: u64,
    pub(super) second_half: (usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    None,
    /// At this time.
    LevelledOff(f64),
    Grew(Growth),
}

impl Trend {
    pub fn growth(self) -> Option<Growth> {
        if let Self::Grew(growth) = self { Some(growth) } else { None }
    }
}

/// `levels` has one for each sample.
pub fn judge(levels: &[u64], timeline: &Timeline) -> Trend {
    let Timeline { times, allocations, releases, .. } = timeline;
    let level = levels.iter().copied().max().unwrap_or(0);
    let Some(top) = levels.iter().position(|&it| it == level) else { return Trend::None };
    // What was never given back on the way to the top.
    let mut kept = levels[..=top].to_vec();
    (1..=top).rev().for_each(|index| kept[index - 1] = kept[index - 1].min(kept[index]));
    let step = |index: usize| kept[index] - index.checked_sub(1).map_or(0, |before| kept[before]);
    let rises: Vec<_> = (0..=top).filter(|&index| step(index) != 0).collect();
    if rises.len() < FEWEST_RISES {
        return Trend::None;
    }

    let first = rises[0];
    let count = |from: usize, to: usize| allocations[to].saturating_sub(allocations[from]) as f64;
    // Loading only allocates, and the work comes after it. A rise among releases was part of the work,
    // which allocations measure better than the clock: requests come in bursts, and first steps are slow.
    let was_working = releases[top].saturating_sub(releases[first]) >= rises.len() as u64 / 2;
    let progress = |index: usize| match was_working {
        true => count(first, index) / count(first, top).max(1.0),
        false => (times[index] - times[first]) / (times[top] - times[first]).max(1e-9),
    };
    let last_by =
        |part: f64| rises.iter().copied().rfind(|&it| progress(it) <= part).unwrap_or(first);
    let [quarter, half, three_quarters] = [0.25, 0.5, 0.75].map(last_by);
    let deepest_fall = (0..=top).map(|index| levels[index] - kept[index]).max().unwrap_or(0);
    let late_rises: Vec<_> = rises.iter().copied().filter(|&it| it > half).collect();
    if late_rises.len() < FEWEST_LATE_RISES || (level - kept[half]) / 2 < deepest_fall {
        return Trend::None;
    }

    let last = levels.len() - 1;
    let is_freed = |level_now: u64| level_now <= kept[half];
    // A level that is lower shows a fall in the sample after it.
    let fall = (top..=last).find(|&it| is_freed(levels[it])).filter(|_| is_freed(levels[last]));
    let fall = fall.map(|index| times[last.min(index + 1)]);
    let end = fall.unwrap_or(timeline.end);
    let window = end - times[first];
    let is_at_end = |fall: f64| {
        let is_soon = timeline.end - fall <= CLEANING_UP.max(window / 4.0);
        timeline.has_ended && timeline.last_allocation <= fall && is_soon
    };
    if fall.is_some_and(|fall| !is_at_end(fall)) {
        return Trend::None;
    }
    let grace = if was_working { CLEANING_UP } else { WINDING_UP.min((end - times[0]) / 4.0) };
    let may_rest = grace.max(window / 4.0);
    let has_stopped = end - times[top] > may_rest || count(top, last) > count(first, last) / 4.0;
    if has_stopped || level - kept[three_quarters] < (kept[half] - kept[quarter]) / 4 {
        return Trend::LevelledOff(times[top]);
    }

    // A first step that is out of all proportion was loaded once.
    let largest_step = rises[1..].iter().map(|&it| step(it)).max().unwrap_or(0);
    let loaded = if kept[first] / 4 > largest_step { kept[first] } else { 0 };
    let from = late_rises[0];
    Trend::Grew(Growth {
        bytes: level - loaded,
        bytes_per_second: (level - kept[from]) as f64 / (times[top] - times[from]).max(1e-9),
        is_freed_at_end: fall.is_some(),
        level,
        second_half: (half, top),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample each second, with ten allocations, up to 100 s. The program ends then.
    fn steady() -> Timeline {
        Timeline {
            times: (0..=100).map(f64::from).collect(),
            allocations: (0..=100).map(|second| 10 * second).collect(),
            releases: (0..=100).map(|second| 9 * second).collect(),
            last_allocation: 100.0,
            end: 100.0,
            has_ended: true,
        }
    }

    fn trend(level: impl Fn(u64) -> u64, timeline: &Timeline) -> Trend {
        judge(&Vec::from_iter((0..=100).map(level)), timeline)
    }

    fn grown(level: impl Fn(u64) -> u64, timeline: &Timeline) -> Option<(u64, f64)> {
        trend(level, timeline).growth().map(|it| (it.bytes, it.bytes_per_second))
    }

    fn noise(second: u64) -> u64 {
        second.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58
    }

    #[test]
    fn steady_rise_is_growth_with_its_rate() {
        assert_eq!(grown(|second| 7 * second, &steady()), Some((700, 7.0)));
        assert_eq!(grown(|second| second / 10 * 50, &steady()), Some((500, 5.0)));
        assert_eq!(grown(|second| second.saturating_sub(80), &steady()), Some((20, 1.0)));
        assert!(grown(|second| 20 * second + noise(second), &steady()).is_some());
    }

    #[test]
    fn what_was_loaded_first_is_not_counted() {
        assert_eq!(grown(|second| 5000 + second, &steady()), Some((100, 1.0)));
    }

    #[test]
    fn healthy_shapes_are_no_growth() {
        type Shape = fn(u64) -> u64;
        let shapes: [(&str, Shape); 8] = [
            ("weights", |_| 1000),
            ("weights that come late", |second| if second > 90 { 1000 } else { 0 }),
            ("a cache that fills", |second| second.min(60)),
            ("a cache that fills ever more slowly", |second| {
                (1e6 - 1e6 * 0.95f64.powi(second as i32)) as u64
            }),
            ("a list for each epoch", |second| second % 34 * (100 + second)),
            ("a queue", noise),
            ("a queue that fills first", |second| 100 * second.min(20) + noise(second)),
            ("a list that is freed", |second| if second < 90 { second } else { 0 }),
        ];
        for (name, shape) in shapes {
            assert_eq!(grown(shape, &steady()), None, "{name}");
        }
        assert_eq!(trend(|second| second.min(60), &steady()), Trend::LevelledOff(60.0));
    }

    #[test]
    fn loading_is_no_growth_if_a_long_wait_or_many_allocations_follow() {
        assert_eq!(grown(|second| second, &Timeline { end: 200.0, ..steady() }), None);
        let mut busy = steady();
        busy.allocations[100] = 5000;
        assert_eq!(grown(|second| second.min(99), &busy), None);
    }

    #[test]
    fn slow_end_of_a_short_run_hides_no_leak_but_shows_loading() {
        let times = (0..=100).map(|it| f64::from(it) / 1000.0).collect();
        let mut short = Timeline { times, last_allocation: 0.1, end: 0.3, ..steady() };
        assert!(grown(|step| step, &short).is_some());
        short.releases.fill(0);
        assert_eq!(grown(|step| step, &short), None);
    }

    #[test]
    fn lull_between_requests_hides_no_leak() {
        let times = (0..=100).map(|it| f64::from(if it < 99 { it } else { it + 5000 })).collect();
        let lull = Timeline { times, last_allocation: 5100.0, end: 5100.0, ..steady() };
        assert!(grown(|request| request, &lull).is_some());
    }

    #[test]
    fn freeing_as_the_program_ends_does_not_hide_growth() {
        let level = |second| if second < 99 { second } else { 0 };
        assert!(trend(level, &steady()).growth().is_some_and(|it| it.is_freed_at_end));
        assert_eq!(grown(level, &Timeline { has_ended: false, ..steady() }), None);
    }
}
