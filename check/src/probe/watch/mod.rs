//! `lastcall check`: applies the rules to each call, and keeps the results in the ledger.

mod arguments;
mod crash;
mod cuda;
mod ending;
mod fingerprint;
mod frame;
mod handlers;
mod journal;
mod level_zero;
mod objects;
mod opencl;
mod origin;
mod python;
mod stack;
mod timeline;
mod unwind;

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex};

use crate::probe::api::{Arg, Call, Effect, INHERITED, STARTED, Thread};
use crate::probe::exit;
use crate::probe::exit::observer::{ExitHandler, Observer};
use crate::probe::tracker;
use lastcall_protect::inject::lock;

pub use self::crash::change_action;
use self::journal::Journal;
use self::objects::{Life, Objects};
pub use self::origin::{TEST_VARIABLE, set_test};
pub use self::unwind::prepare_unwinder;
use super::{MODE, report_unseen};
use crate::ledger::Site;
use crate::mode::Mode;
use crate::terms::{Api, Fault, Kind, Phase};

/// Null until the first call, and again in a forked child, whose parent's locks may be held.
static WATCH: AtomicPtr<Option<Watch>> = AtomicPtr::new(ptr::null_mut());
/// Every watch that was made, so that a leak checker in the program finds none of them lost.
static KEPT: Mutex<Vec<&Option<Watch>>> = Mutex::new(Vec::new());
static WANTS_FAILURES: AtomicBool = AtomicBool::new(false);

struct Watch {
    journal: Journal,
    stacks: stack::Stacks,
    origins: origin::Origins,
    objects: Mutex<Objects>,
    primaries: cuda::Primaries,
}

/// A call that names a dead object.
struct Dead {
    fault: Fault,
    object: Arc<Life>,
}

impl Dead {
    fn new(fault: Fault, object: Arc<Life>) -> Self {
        Self { fault: if object.is_orphan() { Fault::Orphaned } else { fault }, object }
    }
}

impl Watch {
    fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { WATCH.load(Acquire).as_ref() }?.as_ref()
    }

    /// `None` outside `lastcall check`, and if there can be no ledger.
    fn get() -> Option<&'static Self> {
        if WATCH.load(Acquire).is_null()
            && let Some(Mode::Check { folder }) = MODE.get()
        {
            let journal = Journal::create(folder).inspect_err(|error| {
                report_unseen(&format!("it cannot write in {folder:?} (set TMPDIR): {error}"));
            });
            let watch = journal.ok().map(|journal| Self {
                journal,
                stacks: stack::Stacks::default(),
                origins: origin::Origins::default(),
                objects: Mutex::default(),
                primaries: cuda::Primaries::default(),
            });
            let watch = &*Box::leak(Box::new(watch));
            // The lock may have been held when this process was forked.
            if let Ok(mut kept) = KEPT.try_lock() {
                kept.push(watch);
            }
            // A thread that loses this race leaves an empty ledger behind.
            let watch = ptr::from_ref(watch).cast_mut();
            let _ = WATCH.compare_exchange(ptr::null_mut(), watch, AcqRel, Acquire);
            crash::install_handlers();
            Self::existing().inspect(|watch| watch.note_phase());
        }
        Self::existing()
    }

    /// The fault in making this call at this time on this thread, whatever its arguments.
    fn untimely(&self, call: &Call, thread: &Thread) -> Option<Fault> {
        let api = call.api();
        let callback =
            thread.callback.get().filter(|callback| callback.api == api && callback.restricted);
        // A graph's host nodes are not wrapped, but CUDA's own threads run nothing else of a program's.
        let is_host_node = thread.is_vendors.get() && thread.started_by.get() == Some(Api::Cuda);
        let is_exiting = thread.exiting.get();
        if call.signature.effect.is_inert() || is_exiting && cuda::is_runtime_teardown(call) {
            None
        } else if INHERITED.has(api) {
            Some(Fault::AfterFork)
        } else if callback.is_some() && (api == Api::Cuda || call.blocks())
            || is_host_node && api == Api::Cuda && !is_exiting
        {
            Some(Fault::InCallback)
        } else if call.is_moot {
            None
        } else if exit::is_late(api) {
            Some(if is_exiting { Fault::AfterHandlers } else { Fault::ThreadCalling })
        } else {
            thread.locals_gone[api as usize].get().then_some(Fault::AfterThreadLocals)
        }
    }

    /// Checks the call's handles, and counts its retain or release. A release is counted first,
    /// since another thread may be given the same address as soon as the driver has it.
    fn admit(&self, call: &Call, thread: &Thread, site: Site) -> Result<(), Dead> {
        let lent = thread.callback.get().map(|callback| callback.lent);
        if call.api() == Api::Cuda {
            self.check_addresses(call)?;
        }
        let mut objects = lock(&self.objects);
        for (kind, handle) in call.handles() {
            let Some(object) = objects.dead(kind, handle) else { continue };
            let fault = match call.signature.effect {
                _ if Some(handle) == lent && call.signature.effect != Effect::Release(kind) => {
                    if call.signature.effect == Effect::Retain(kind) {
                        objects.forget(kind, handle);
                    }
                    continue;
                }
                Effect::Release(released) if released == kind => Fault::ReleasedTwice,
                _ => Fault::Used,
            };
            return Err(Dead::new(fault, object));
        }
        match call.signature.effect {
            Effect::Retain(kind) => objects.retain(kind, call.args[0]),
            Effect::Release(kind) => {
                let handle = call.find(Arg::Handle(kind)).unwrap_or(0);
                let last = objects.live(kind, handle).filter(|object| object.references == 1);
                let mapped = last.filter(|object| object.mappings > 0).map(|it| it.life.clone());
                if let Some(life) = mapped {
                    self.journal.record(Fault::ReleasedMapped, Some(&life), Some(site));
                }
                objects.release(kind, handle, site);
            }
            _ => match call.api() {
                Api::Cuda | Api::Nvrtc => {}
                Api::OpenCl => arguments::check(&objects, call)?,
                Api::LevelZero => {
                    arguments::check(&objects, call)?;
                    level_zero::check_addresses(&objects, call)?;
                }
            },
        }
        Ok(())
    }

    fn created(
        &self,
        call: &Call,
        kind: Kind,
        handle: usize,
        bytes: usize,
        site: Site,
        parent: Option<(Kind, usize)>,
    ) {
        // CUDA's kernels have no release of their own.
        let can_leak = !matches!(kind, Kind::CuFunction | Kind::CuKernel);
        let life = Life::new(kind, handle, bytes, site);
        let leak = can_leak.then(|| self.journal.tally(Fault::Leaked, Some(&life), None)).flatten();
        if let Some(leak) = leak {
            leak.detail.store(journal::note_object_made(), Relaxed);
        }
        let mut objects = lock(&self.objects);
        if matches!(kind, Kind::CuAddressRange | Kind::CuIpcMemory) {
            objects.forget_dead(&[Kind::CuMemory]);
        }
        let source = parent.or_else(|| call.handles().next());
        if let Some(leak) = leak
            && let Some(source) = source.and_then(|(kind, handle)| objects.live(kind, handle)?.leak)
        {
            leak.parent.store(self.journal.ledger().tallies.number_of(source), Relaxed);
        }
        objects.create(life, leak, parent);
    }

    fn call(&self, call: &mut Call, thread: &Thread) -> usize {
        let untimely = self.untimely(call, thread);
        let site_now = |call: &Call| Site {
            function: call.number,
            stack: self.stacks.capture(&self.journal, call),
            origin: self.origins.capture(self.journal.ledger()),
        };
        // Queries are most of some programs' calls, and need a stack only if they turn out wrong.
        let is_query = call.signature.args.is_empty() && call.signature.effect == Effect::Use
            || call.signature.effect.is_inert()
            || matches!(call.signature.effect, Effect::CuBind | Effect::ClInfo);
        let site = if is_query && untimely.is_none() {
            Site { function: call.number, stack: 0, origin: 0 }
        } else {
            site_now(call)
        };
        let row = self.journal.note_call(call, site);

        if let Some(fault) = untimely {
            let is_released = |&(kind, _): &_| call.signature.effect == Effect::Release(kind);
            let subject = call.handles().find(is_released).or_else(|| call.handles().next());
            let object = subject.and_then(|(kind, handle)| lock(&self.objects).life(kind, handle));
            let is_curable = ending::yields_to_protection(fault, call, thread);
            self.journal.record_call(fault, object.as_deref(), Some(site), is_curable);
        }
        let outer = row.inside.swap(call.api() as u32 + 1, Relaxed);
        let result = if INHERITED.has(call.api()) {
            call.pass_on()
        } else if let Err(dead) = self.admit(call, thread, site) {
            self.journal.record(dead.fault, Some(&dead.object), Some(site_now(call)));
            call.answer(call.api().model().bad_handle_code(call, dead.object.kind))
        } else {
            let is_timely = untimely.is_none() && !exit::is_late(call.api());
            let result = self.forward(call, site, is_timely);
            if is_timely
                && WANTS_FAILURES.load(Relaxed)
                && let Some(code) = call.error(result)
            {
                self.journal.record_failure(site_now(call), code);
            }
            result
        };
        row.inside.store(outer, Relaxed);
        result
    }

    /// The probe adds calls of its own only to a call that is `timely`.
    fn forward(&self, call: &mut Call, site: Site, timely: bool) -> usize {
        let note = timely.then(|| site.pack());
        let result = match call.api() {
            Api::OpenCl => self.forward_opencl(call, site, note),
            Api::Cuda => self.forward_cuda(call, site, note),
            Api::LevelZero => self.forward_level_zero(call, site, note),
            Api::Nvrtc => tracker::forward(call, note),
        };
        match (call.succeeded(result), call.signature.effect) {
            (true, Effect::CreateUntracked(kinds)) => lock(&self.objects).forget_dead(kinds),
            // The object may have survived, so trying again is no double release.
            (false, Effect::Release(kind))
                if !kind.is_only_counted() && !exit::is_late(call.api()) =>
            {
                lock(&self.objects).forget(kind, call.find(Arg::Handle(kind)).unwrap_or(0))
            }
            _ => {}
        }
        result
    }
}

/// What `lastcall-protect` tells of the calls and of the exit.
pub struct Watcher;

impl Observer for Watcher {
    fn call(&self, call: &mut Call, thread: &Thread) -> usize {
        match Watch::get() {
            Some(watch) => watch.call(call, thread),
            None => tracker::forward(call, None),
        }
    }

    fn wrap_handler(&self, handler: ExitHandler) -> ExitHandler {
        handlers::wrap(handler)
    }

    fn python_ends(&self) {
        if let Some(watch) = Watch::get() {
            watch.origins.python_ends();
        }
    }

    fn python_ends_thread(&self) {
        crash::note_daemon_thread();
    }

    fn thread_local_made(&self, destructor: usize) {
        journal::note_thread_local(destructor);
    }

    fn forked(&self) {
        WATCH.store(ptr::null_mut(), Release);
        journal::forget_thread();
    }

    fn phase_changed(&self, _: Phase) {
        // A forked child can crash or hang in the handlers that it inherited, without a call of its own.
        if STARTED.any()
            && let Some(watch) = Watch::get()
        {
            watch.note_phase();
        }
    }

    fn vendor_handlers_begin(&self, api: Api) {
        if let Some(watch) = Watch::existing().filter(|_| !INHERITED.has(api)) {
            watch.find_unfinished(api);
        }
    }
}

/// Reads what the process was started with. Call it before `main`.
pub fn read_environment() {
    journal::read_rank();
    WANTS_FAILURES.store(std::env::var_os(Mode::FAILURES_VARIABLE).is_some(), Relaxed);
    let test = std::env::var_os(TEST_VARIABLE.to_str().unwrap_or_default());
    set_test(test.unwrap_or_default().as_encoded_bytes());
}

/// The process is ending without its exit handlers.
pub fn ended_early() {
    let ledger = Watch::existing().map(|watch| watch.journal.ledger());
    // The child of a `vfork` shares this memory.
    if let Some(ledger) = ledger.filter(|ledger| ledger.pid.load(Relaxed) == std::process::id()) {
        ledger.ended.store(1, Relaxed);
    }
}
