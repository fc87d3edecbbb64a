//! No thread is in a driver, and no work is on a device, when the vendor tears down. Where that
//! cannot be had promptly, the vendor does not tear down: a leak is better than a crash or a delay.
//!
//! Each call passes one of three gates. A gate closes once, and then all work is drained.
//!
//! | [`Stage`] | Begins | Other threads' calls |
//! |---|---|---|
//! | `Open` | | pass the first gate |
//! | `Pausing` | in Python's `atexit`, the last moment at which its work can be waited for | wait |
//! | `Resumed` | after that drain | pass the second gate |
//! | `Closing` | with `exit` | wait |
//! | `Holding` | after that drain, as the program's handlers and destructors run | pass the third gate, if the exit needs them |
//! | `Ending` | before the vendor's first ELF destructor | wait |
//! | `Ended` | after that drain | wait a second, then fail |
//!
//! The exiting thread passes no gate. Nor does a callback, since the drain waits for it.

mod hold;
mod patience;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use lastcall_shutdown::{Gate, Pass};

use self::hold::Hold;
pub(crate) use self::patience::Patience;
use crate::probe::api::{Api, ApiSet, Call, Effect, INHERITED, POLL, Thread};
use crate::probe::exit::language;
use crate::probe::tracker::{Drain, callback};
use lastcall_protect::inject::{lock, warn};

/// How long a call waits after the drivers' end before it fails. The process normally ends sooner,
/// so that a worker's reaction to the error does not spoil the exit status.
const GRACE: Duration = Duration::from_secs(1);

/// Is set if the process is protected.
pub(crate) static PATIENCE: OnceLock<Patience> = OnceLock::new();
/// Made by the first driver call, so that a child that is forked earlier makes its own.
static FENCE: OnceLock<Fence> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Open,
    Pausing,
    Resumed,
    Closing,
    Holding,
    Ending,
    Ended,
}

pub(crate) struct Fence {
    stage: AtomicU8,
    gates: [Gate; 3],
    hold: Hold,
    drains: Mutex<Drains>,
    /// Whether a call has reached a driver since the last drain.
    has_calls: AtomicBool,
    /// The APIs whose vendor's first exit handler would have run by now.
    due: ApiSet,
    /// Callbacks with a lower serial number were not waited for, and are held like threads.
    first_free_callback: AtomicU64,
    has_language_ended: AtomicBool,
    /// Whether `exit` was called inside a driver, which may then be waiting for the exiting thread.
    is_stuck: AtomicBool,
    /// Whether the last drain left the drivers idle.
    is_idle: AtomicBool,
    /// When the vendor's handlers had run, or were skipped.
    finished: OnceLock<Instant>,
}

#[derive(Default)]
struct Drains {
    /// How long they have taken, if there was one.
    spent: Option<Duration>,
    /// One that was given up while it was inside a driver.
    blocked: Option<Drain>,
}

/// How the fence answers a call.
pub(crate) enum Admission<'a> {
    /// It may go on, and [`Call::is_moot`] says whether to the driver.
    Granted(Option<Pass<'a>>),
    Refused,
}

impl Fence {
    /// The fence, if this process is protected. A forked child has none of the threads that serve
    /// its parent's queues, so it is not.
    #[inline]
    pub fn for_call() -> Option<&'static Self> {
        Self::active().or_else(Self::create)
    }

    /// The fence, if a driver has also been called.
    #[inline]
    pub fn active() -> Option<&'static Self> {
        FENCE.get().filter(|_| !INHERITED.any())
    }

    #[cold]
    fn create() -> Option<&'static Self> {
        PATIENCE.get().filter(|_| !INHERITED.any())?;
        callback::BEFORE_RUN.get_or_init(|| hold_callback);
        // Making a gate can take the dynamic linker's lock, so no other thread must wait for it.
        let fence = Self {
            stage: AtomicU8::new(Stage::Open as u8),
            gates: std::array::from_fn(|_| Gate::new()),
            hold: Hold::default(),
            drains: Mutex::default(),
            has_calls: AtomicBool::new(false),
            due: ApiSet::new(),
            first_free_callback: AtomicU64::new(0),
            has_language_ended: AtomicBool::new(false),
            is_stuck: AtomicBool::new(false),
            is_idle: AtomicBool::new(true),
            finished: OnceLock::new(),
        };
        Some(FENCE.get_or_init(|| fence))
    }

    fn stage(&self) -> Stage {
        use Stage::{Closing, Ended, Ending, Holding, Open, Pausing, Resumed};
        [Open, Pausing, Resumed, Closing, Holding, Ending, Ended]
            [usize::from(self.stage.load(SeqCst))]
    }

    /// Returns whether the fence had not come so far yet.
    fn advance(&self, stage: Stage) -> bool {
        self.stage.fetch_max(stage as u8, SeqCst) < stage as u8
    }

    /// A pass for the first gate, until the fence first moves. A forked child gets none.
    #[inline(always)]
    pub fn enter_if_open() -> Option<Pass<'static>> {
        let fence = FENCE.get().filter(|fence| fence.stage.load(Relaxed) == Stage::Open as u8)?;
        fence.gates[0].enter().ok()
    }

    /// Waits until `call` may go on, or until it never will.
    #[inline]
    pub fn admit(&self, call: &mut Call<'_>, thread: &Thread) -> Admission<'_> {
        match Self::enter_if_open() {
            Some(pass) => Admission::Granted(Some(pass)),
            None => self.admit_late(call, thread),
        }
    }

    #[cold]
    fn admit_late(&self, call: &mut Call<'_>, thread: &Thread) -> Admission<'_> {
        let is_exempt = thread.exiting.get() || thread.works_for_driver();
        let pass = if is_exempt { None } else { self.wait_for_pass() };
        call.is_moot = self.is_moot(call);
        if !call.is_moot {
            if pass.is_none() && !is_exempt {
                return Admission::Refused;
            }
            self.has_calls.store(true, Relaxed);
        }
        if thread.exiting.get() {
            self.hold.exit_enters_driver();
        }
        Admission::Granted(pass)
    }

    /// Follows a call of the exiting thread.
    pub fn exit_leaves_driver(&self) {
        self.hold.exit_leaves_driver();
    }

    fn wait_for_pass(&self) -> Option<Pass<'_>> {
        loop {
            let gate = match self.stage() {
                Stage::Open => Some(&self.gates[0]),
                Stage::Resumed => Some(&self.gates[1]),
                Stage::Holding if self.hold.is_lifted() => Some(&self.gates[2]),
                _ if self.finished.get().is_some_and(|end| end.elapsed() > GRACE) => return None,
                _ => None,
            };
            if let Some(pass) = gate.and_then(|gate| gate.enter().ok()) {
                return Some(pass);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Whether a call is too late to matter, and so can succeed without the driver.
    fn is_moot(&self, call: &Call<'_>) -> bool {
        let is_driver_gone = self.stage() == Stage::Ended && self.is_idle.load(Relaxed);
        match call.signature.effect {
            _ if !self.due.has(call.api()) => false,
            Effect::Wait => {
                self.is_stuck.load(Relaxed) || is_driver_gone && !self.has_calls.load(Relaxed)
            }
            // What programs do on their way to a release.
            Effect::Retain(_) | Effect::CuBind => is_driver_gone,
            effect => effect.is_release(),
        }
    }

    /// Drains while the program's language still runs, and then lets its threads go on.
    pub fn pause(&self) {
        if self.advance(Stage::Pausing) {
            self.drain(&self.gates[..1]);
            self.advance(Stage::Resumed);
        }
    }

    /// Exit begins, on the current thread.
    pub fn close(&self, is_inside_driver: bool) {
        if !self.advance(Stage::Closing) {
            return;
        }
        self.is_stuck.store(is_inside_driver, Relaxed);
        if language::has_ended() {
            self.has_language_ended.store(true, Relaxed);
            self.first_free_callback.store(callback::next_serial(), SeqCst);
        }
        if !self.drain(&self.gates[..2]) {
            self.first_free_callback.store(callback::next_serial(), SeqCst);
        }
        self.hold.begin();
        self.advance(Stage::Holding);
    }

    /// An exit handler of this API's vendor would run now.
    pub fn note_due(&self, api: Api) {
        self.due.add(api);
    }

    /// Closes the last gate. The first caller's `tear_down` is told whether the drivers are idle.
    pub fn end(&self, tear_down: impl FnOnce(bool)) {
        if self.advance(Stage::Ending) {
            let is_idle = self.drain(&self.gates);
            if !is_idle && let Some(Patience::Deadline(deadline)) = PATIENCE.get() {
                let seconds = deadline.as_secs_f64();
                warn(format_args!(
                    "the driver was still busy after {seconds} s, so its exit handlers are skipped"
                ));
            }
            self.advance(Stage::Ended);
            tear_down(is_idle);
            self.finished.get_or_init(Instant::now);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.stage() == Stage::Ended
    }

    /// Whether the last drain left the drivers idle, so that the vendor's handlers may run.
    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Relaxed)
    }

    /// Closes `gates`, waits for the calls inside and for all work, and says whether they ended.
    fn drain(&self, gates: &[Gate]) -> bool {
        let start = Instant::now();
        let mut drains = lock(&self.drains);
        let limits = PATIENCE.get().copied().unwrap_or(Patience::Prompt).limits(
            drains.spent,
            self.is_idle(),
            self.has_language_ended.load(Relaxed),
        );
        let is_stuck = self.is_stuck.load(Relaxed);
        let call_limit = if is_stuck { start } else { start + limits.work };
        let mut is_empty = true;
        for gate in gates {
            is_empty &= gate.close(call_limit);
        }

        let has_calls = self.has_calls.swap(false, Relaxed);
        let is_unchanged = drains.spent.is_some() && self.is_idle() && !has_calls;
        let is_idle = is_empty
            && !is_stuck
            && (is_unchanged || drains.run(start + limits.work, start + limits.driver));
        drains.spent = Some(drains.spent.unwrap_or_default() + start.elapsed());
        self.is_idle.store(is_idle, Relaxed);
        is_idle
    }
}

impl Drains {
    fn run(&mut self, work_limit: Instant, driver_limit: Instant) -> bool {
        if let Some(Err(blocked)) = self.blocked.take().map(|drain| drain.join(work_limit)) {
            self.blocked = Some(blocked);
            return false;
        }
        let Some(drain) = Drain::start(work_limit) else { return false };
        drain.join(driver_limit).unwrap_or_else(|blocked| {
            self.blocked = Some(blocked);
            false
        })
    }
}

/// A callback that the exit did not wait for would run amid the program's destructors, or in a
/// language that has ended, where the vendor's handlers might have kept it from running at all.
fn hold_callback(api: Api, serial: u64, thread: &Thread) {
    let Some(fence) = Fence::active() else { return };
    if thread.exiting.get() || serial >= fence.first_free_callback.load(SeqCst) {
        return;
    }
    loop {
        let is_hopeless = fence.has_language_ended.load(Relaxed) && fence.due.has(api);
        let is_draining = matches!(fence.stage(), Stage::Closing | Stage::Ending);
        if fence.hold.is_exit_waiting_in_driver()
            || !is_hopeless && !is_draining && fence.hold.is_lifted()
        {
            return;
        }
        std::thread::sleep(POLL);
    }
}
