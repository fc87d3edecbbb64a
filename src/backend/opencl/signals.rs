//! Keeping the host's signal handling out of the hands of a driver's compiler.
//!
//! PoCL and Intel's CPU runtime let LLVM install its handlers, for `SIGTERM`, `SIGINT`, `SIGSEGV`
//! and a dozen more. Those put back the actions that they found, and raise the signal again. So a
//! host that installs a handler later and chains to the one before it, as tokio does, is killed.
//! LLVM only wants to delete temporary files, and it installs them once for the process.
//!
//! So around each call that may start LLVM, its handlers are replaced by the host's again. Every
//! other handler stays. So does whatever handles `SIGFPE`, which PoCL needs for division by zero.

use std::ffi::{c_int, c_void};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, ptr};

use libc::*;

/// The signals that LLVM takes, from the last that it installs to the first. Read in this order,
/// none of its handlers is seen before one of the last [`REQUESTS`] gives it away.
const SIGNALS: [c_int; 14] = [
    SIGUSR1, SIGXFSZ, SIGXCPU, SIGSYS, SIGQUIT, SIGSEGV, SIGBUS, SIGABRT, SIGTRAP, SIGILL, SIGUSR2,
    SIGTERM, SIGINT, SIGHUP,
];
/// The signals that ask a process to end. Only LLVM handles them with [`LLVM_FLAGS`].
const REQUESTS: [c_int; 4] = [SIGUSR2, SIGTERM, SIGINT, SIGHUP];
const LLVM_FLAGS: c_int = SA_NODEFER | SA_RESETHAND | SA_ONSTACK;
const SAMPLING_INTERVAL: Duration = Duration::from_millis(1);
/// glibc keeps only 40 MB of unused stacks in a forked child. A stack of the usual size would push
/// out those of Mesa's threads, which Mesa's exit handler joins even there.
/// The host's thread-locals must fit in it too.
const STACK_BYTES: usize = 1 << 20;

/// Runs a call of the driver, and takes out the handlers that its LLVM installs.
pub(super) fn preserving_handlers<T>(call: impl FnOnce() -> T) -> T {
    let sampler = Sampler::new();
    let result = {
        let _thread = SamplingThread::start(&sampler);
        call()
    };
    sampler.lock().sample();
    result
}

struct Handlers {
    /// For each of [`SIGNALS`], the last action that was not LLVM's.
    hosts: [sigaction; SIGNALS.len()],
    /// The handlers that were seen to be LLVM's. Each driver may bring its own copy.
    llvms: Vec<sighandler_t>,
    is_finished: bool,
}

impl Handlers {
    /// Notes what the host has installed since the last sample, and undoes what LLVM has.
    fn sample(&mut self) {
        let actions = SIGNALS.map(|signal| exchange(signal, None));
        for (signal, action) in SIGNALS.iter().zip(&actions) {
            if REQUESTS.contains(signal)
                && action.sa_flags & LLVM_FLAGS == LLVM_FLAGS
                && !self.hosts.iter().any(|host| host.sa_sigaction == action.sa_sigaction)
                && !self.llvms.contains(&action.sa_sigaction)
            {
                self.llvms.push(action.sa_sigaction);
            }
        }
        for (index, action) in actions.into_iter().enumerate() {
            if !self.is_llvms(SIGNALS[index], &action) {
                self.hosts[index] = action;
                continue;
            }
            let replaced = exchange(SIGNALS[index], Some(&self.hosts[index]));
            if replaced.sa_sigaction != action.sa_sigaction {
                // The host was quicker.
                exchange(SIGNALS[index], Some(&replaced));
            }
        }
    }

    fn is_llvms(&self, signal: c_int, action: &sigaction) -> bool {
        if signal != SIGUSR1 {
            return self.llvms.contains(&action.sa_sigaction);
        }
        // LLVM has another function for this one, which swallows the signal.
        let flags = action.sa_flags & (LLVM_FLAGS | SA_SIGINFO | SA_RESTART);
        !self.llvms.is_empty() && flags == SA_ONSTACK
    }
}

/// Returns a signal's action, and sets another if one is given.
fn exchange(signal: c_int, new: Option<&sigaction>) -> sigaction {
    // SAFETY: zeroes are a valid action, and a new one is always one that this signal had before.
    unsafe {
        let mut old = mem::zeroed();
        sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

/// Loading a driver takes long, and another thread may install its handlers meanwhile. LLVM would
/// overwrite them unseen, or they would chain to LLVM's. Sampling narrows that to a millisecond.
struct Sampler {
    handlers: Mutex<Handlers>,
    finished: Condvar,
}

impl Sampler {
    fn new() -> Self {
        let hosts = SIGNALS.map(|signal| exchange(signal, None));
        let handlers = Handlers { hosts, llvms: Vec::new(), is_finished: false };
        Self { handlers: Mutex::new(handlers), finished: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Handlers> {
        self.handlers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let mut handlers = self.lock();
        while !handlers.is_finished {
            handlers.sample();
            let waited = self.finished.wait_timeout(handlers, SAMPLING_INTERVAL);
            handlers = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Not one of Rust's threads, whose start can wait for the dynamic loader's lock. The caller holds
/// that while it loads the driver, and from the outset if it is a plugin's constructor.
struct SamplingThread<'a> {
    sampler: &'a Sampler,
    thread: pthread_t,
}

impl<'a> SamplingThread<'a> {
    /// `None` if no thread can be started. The sample after the call must do then.
    fn start(sampler: &'a Sampler) -> Option<Self> {
        extern "C" fn run(sampler: *mut c_void) -> *mut c_void {
            // SAFETY: this is the reference from below, and the thread is joined while it lasts.
            unsafe { &*sampler.cast::<Sampler>() }.run();
            ptr::null_mut()
        }
        let argument = ptr::from_ref(sampler).cast_mut().cast();
        // SAFETY: zeroes are valid for all four values, and each pointer is valid for its call.
        unsafe {
            let mut all = mem::zeroed();
            let mut own_mask = mem::zeroed();
            let mut thread = mem::zeroed();
            let mut attributes = mem::zeroed();
            pthread_attr_init(&mut attributes);
            pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
            // The thread inherits the mask, so that it gets none of the host's signals.
            sigfillset(&mut all);
            pthread_sigmask(SIG_SETMASK, &all, &mut own_mask);
            let error = pthread_create(&mut thread, &attributes, run, argument);
            pthread_sigmask(SIG_SETMASK, &own_mask, ptr::null_mut());
            pthread_attr_destroy(&mut attributes);
            (error == 0).then(|| Self { sampler, thread })
        }
    }
}

impl Drop for SamplingThread<'_> {
    fn drop(&mut self) {
        self.sampler.lock().is_finished = true;
        self.sampler.finished.notify_one();
        // SAFETY: the thread was started, and only this joins it.
        unsafe { pthread_join(self.thread, ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    extern "C" fn host(signal: c_int) {
        black_box(signal);
    }

    extern "C" fn llvm(signal: c_int) {
        black_box(signal + 1);
    }

    fn install(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) -> sighandler_t {
        let mut action = exchange(signal, None);
        action.sa_sigaction = handler as sighandler_t;
        action.sa_flags = flags;
        exchange(signal, Some(&action));
        action.sa_sigaction
    }

    #[test]
    fn what_the_host_installs_during_the_call_is_kept() {
        let handler = |signal| exchange(signal, None).sa_sigaction;
        let untouched = handler(SIGXFSZ);
        let sampler = Sampler::new();
        let thread = SamplingThread::start(&sampler).unwrap();

        let early = install(SIGUSR2, host, SA_RESTART);
        while !sampler.lock().hosts.iter().any(|action| action.sa_sigaction == early) {
            std::thread::yield_now();
        }
        for signal in [SIGUSR2, SIGXCPU, SIGXFSZ] {
            install(signal, llvm, LLVM_FLAGS);
        }
        drop(thread);
        // A crash reporter may well use LLVM's flags.
        let late = install(SIGXCPU, host, LLVM_FLAGS);
        sampler.lock().sample();

        assert_eq!([SIGUSR2, SIGXCPU, SIGXFSZ].map(handler), [early, late, untouched]);
    }
}
