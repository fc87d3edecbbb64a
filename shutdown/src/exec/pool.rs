//! The library's own threads.
//!
//! Each task that is due gets a thread, so a stuck one holds up only itself. No task sleeps: one
//! that has to wait asks to be run again later. A single thread can therefore do all the work, as
//! it must when the system refuses to start another.
//!
//! The first two threads are started ahead of need and kept, and others come and go. A thread that
//! is started under the dynamic loader's lock stalls, and teardown may be asked for there.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::exit::Exit;
use super::sync::{self, Condvar, Mutex, MutexGuard, now};
use super::wait::Notify;

pub(crate) type Job = Box<dyn FnOnce() + Send>;

struct Task {
    /// Returns the time after which it wants to run again, if it does.
    run: Box<dyn FnMut() -> Option<Duration> + Send>,
    /// It calls neither a driver nor user code, so its thread still counts as idle.
    is_quick: bool,
}

/// One for a task, and one that minds the timers meanwhile.
const KEPT_THREADS: usize = 2;
const SPARE_THREAD_LIFE: Duration = Duration::from_secs(2);
/// Spare threads take turns, so a trickle of tasks would keep any number of them alive.
const MOST_IDLE_THREADS: usize = 4;
/// A loom model has five threads in all.
const MOST_THREADS: usize = if cfg!(loom) { 2 } else { usize::MAX };

/// The threads that all graphs of a process share, and what those threads wait on.
pub(crate) struct Executor {
    pub(crate) notify: Notify,
    pub(crate) exit: Exit,
    on_thread_start: fn(),
    state: Mutex<State>,
    /// Wakes an idle thread other than the timekeeper.
    task_added: Condvar,
    /// Wakes the timekeeper: the one idle thread that sleeps until the next timer.
    timer_added: Condvar,
}

#[derive(Default)]
struct State {
    due: VecDeque<Task>,
    /// The number tells apart timers for the same instant.
    timers: BTreeMap<(Instant, u64), Task>,
    timers_added: u64,
    threads: usize,
    /// Threads that are starting or waiting, and so will take a task.
    idle: usize,
    has_timekeeper: bool,
    keeps_no_thread: bool,
}

impl Executor {
    pub(crate) fn new(on_thread_start: fn()) -> Self {
        Self {
            notify: Notify::default(),
            exit: Exit::default(),
            on_thread_start,
            state: Mutex::default(),
            task_added: Condvar::default(),
            timer_added: Condvar::default(),
        }
    }

    /// Makes sure that there is a thread.
    pub(crate) fn start(&'static self) {
        // A model would spend most of its time on interleavings of the idle thread.
        if cfg!(loom) {
            return;
        }
        let state = self.state.lock();
        if state.threads == 0 || state.lacks_threads() {
            self.add_thread(state);
        }
    }

    /// Starts the threads that most programs need, so that they are older than a driver's.
    ///
    /// In a forked child glibc unmaps the stacks of the parent's oldest threads to make room for the
    /// newer ones, and Mesa's exit handler, which joins its threads even there, then crashes.
    pub(crate) fn start_kept_threads(&'static self) {
        for _ in 0..KEPT_THREADS {
            let state = self.state.lock();
            if state.threads < KEPT_THREADS {
                self.add_thread(state);
            }
        }
    }

    /// Tries again to start a thread that the system refused.
    pub(crate) fn retry(&'static self) {
        if !cfg!(loom) {
            self.find_thread(self.state.lock());
        }
    }

    pub(crate) fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        self.run_after(Duration::ZERO, job);
    }

    pub(crate) fn run_after(&'static self, delay: Duration, job: impl FnOnce() + Send + 'static) {
        let mut job = Some(job);
        self.repeat(delay, move || {
            job.take()?();
            None
        });
    }

    /// Runs `task` after `delay`, and then again after each time that it returns.
    pub(crate) fn repeat(
        &'static self,
        delay: Duration,
        task: impl FnMut() -> Option<Duration> + Send + 'static,
    ) {
        self.add(delay, Task { run: Box::new(task), is_quick: false });
    }

    /// Runs `task` once a `period` until it returns `false`. It must be too quick to need a thread
    /// of its own.
    pub(crate) fn tick(
        &'static self,
        period: Duration,
        mut task: impl FnMut() -> bool + Send + 'static,
    ) {
        self.add(period, Task { run: Box::new(move || task().then_some(period)), is_quick: true });
    }

    fn add(&'static self, delay: Duration, task: Task) {
        // Under loom no time passes.
        if cfg!(loom) && !delay.is_zero() {
            return;
        }
        let mut state = self.state.lock();
        self.schedule(&mut state, delay, task);
        self.find_thread(state);
    }

    /// Lets every thread end when it has no task, so that none keeps the process alive.
    pub(crate) fn keep_no_thread(&self) {
        self.state.lock().keeps_no_thread = true;
        self.task_added.notify_all();
    }

    #[cfg(loom)]
    pub(crate) fn join_threads(&self) {
        self.keep_no_thread();
        self.notify.wait_until(None, || self.state.lock().threads == 0);
    }

    fn schedule(&self, state: &mut State, delay: Duration, task: Task) {
        if delay.is_zero() {
            return state.due.push_back(task);
        }
        state.timers_added += 1;
        let key = (now() + delay, state.timers_added);
        let is_next = state.timers.first_key_value().is_none_or(|(next, _)| key < *next);
        state.timers.insert(key, task);
        if is_next && state.has_timekeeper {
            self.timer_added.notify_one();
        }
    }

    /// Sees to it that one more thread looks at the tasks and timers, if they need one.
    fn find_thread(&'static self, state: MutexGuard<'_, State>) {
        let is_unattended = !state.due.is_empty() || state.lacks_timekeeper();
        let has_sleeper = state.idle > usize::from(state.has_timekeeper);
        if state.lacks_threads() {
            self.add_thread(state);
        } else {
            drop(state);
        }
        if is_unattended && has_sleeper {
            self.task_added.notify_one();
        }
    }

    fn add_thread(&'static self, mut state: MutexGuard<'_, State>) {
        if state.threads == MOST_THREADS {
            return;
        }
        state.threads += 1;
        state.idle += 1;
        let is_kept = state.threads <= KEPT_THREADS;
        drop(state);
        if !sync::spawn(move || self.work(is_kept)) {
            // The task goes to the next thread that is free, and the next task tries again.
            let mut state = self.state.lock();
            state.threads -= 1;
            state.idle -= 1;
            self.timer_added.notify_one();
        }
    }

    fn work(&'static self, is_kept: bool) {
        (self.on_thread_start)();
        let mut state = self.state.lock();
        let mut idle_since = now();
        loop {
            if let Some(mut task) = state.next_task() {
                let busy = usize::from(!task.is_quick);
                state.idle -= busy;
                self.find_thread(state);
                // A task that has ended is dropped here, since what it holds may be user code.
                let again = (task.run)().map(|delay| (delay, task));
                if again.is_some() {
                    sync::yield_to_model();
                }
                state = self.state.lock();
                state.idle += busy;
                idle_since = now();
                if let Some((delay, task)) = again {
                    self.schedule(&mut state, delay, task);
                }
            } else if state.lacks_timekeeper() {
                state.has_timekeeper = true;
                let next = state.timers.keys().next();
                let timeout = next.map(|(time, _)| time.saturating_duration_since(now()));
                state = self.timer_added.wait(state, timeout);
                state.has_timekeeper = false;
            } else if self.may_end(&state, is_kept, idle_since) {
                state.threads -= 1;
                state.idle -= 1;
                return;
            } else {
                let timeout = (!is_kept).then_some(SPARE_THREAD_LIFE);
                state = self.task_added.wait(state, timeout);
            }
        }
    }

    /// No thread ends during exit. It would run the drivers' thread-local destructors, and if the
    /// last thread's end began this exit, glibc would call `exit` a second time.
    fn may_end(&self, state: &State, is_kept: bool, idle_since: Instant) -> bool {
        let is_spare = state.idle > 1 && now() - idle_since >= SPARE_THREAD_LIFE;
        let is_surplus = !is_kept && (is_spare || state.idle > MOST_IDLE_THREADS);
        (is_surplus || state.keeps_no_thread) && !self.exit.has_begun()
    }
}

impl State {
    fn next_task(&mut self) -> Option<Task> {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now()) {
            let task = timer.remove();
            if task.is_quick {
                return Some(task);
            }
            self.due.push_back(task);
        }
        self.due.pop_front()
    }

    fn lacks_timekeeper(&self) -> bool {
        !self.timers.is_empty() && !self.has_timekeeper
    }

    fn lacks_threads(&self) -> bool {
        self.due.len() + usize::from(!self.timers.is_empty()) > self.idle
    }
}
