//! Handles whose owner drops them late or never: statics, exit handlers and thread-locals.

use std::cell::RefCell;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use lastcall::testing::linger;

use crate::host;
use crate::rig::{self, Rig};

pub const DROPPED: &str = "[dropped late]";

static KEPT: Mutex<Option<Box<dyn Rig>>> = Mutex::new(None);
#[cfg(unix)]
static FOR_ELF_DESTRUCTOR: Mutex<Option<Box<dyn Rig>>> = Mutex::new(None);

thread_local!(static LOCAL: RefCell<Option<Box<dyn Rig>>> = const { RefCell::new(None) });

// SAFETY: the section holds pointers to functions of this signature.
#[cfg(unix)]
#[unsafe(link_section = ".fini_array")]
#[used]
static ELF_DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destructor() {
        drop_late(&FOR_ELF_DESTRUCTOR);
    }
    destructor
};

fn drop_late(place: &Mutex<Option<Box<dyn Rig>>>) {
    if let Some(rig) = place.lock().unwrap().take() {
        drop_after_the_end(rig);
    }
}

pub fn drop_after_the_end(rig: Box<dyn Rig>) {
    if !rig::is_on_peer() {
        let error = rig.launches().expect_err("the end has come");
        assert!(matches!(error.downcast_ref(), Some(lastcall::Error::ShutDown { .. })), "{error}");
    }
    drop(rig);
    host::print_in_c(DROPPED);
}

pub fn handles_in_a_static() {
    *KEPT.lock().unwrap() = Some(rig::open_warm());
}

pub fn handles_forgotten() {
    std::mem::forget(rig::open_warm());
}

pub fn dropped_by_early_exit_handler() {
    extern "C" fn handler() {
        drop_late(&KEPT);
    }
    host::at_exit(handler);
    handles_in_a_static();
}

#[cfg(unix)]
pub fn dropped_by_elf_destructor() {
    *FOR_ELF_DESTRUCTOR.lock().unwrap() = Some(rig::open_warm());
}

/// The local is touched first, so that it is destroyed after the driver's own thread-locals.
pub fn in_main_thread_local() {
    LOCAL.take();
    LOCAL.set(Some(rig::open_warm()));
}

/// Two workers end around the moment that `main` does, and two never end.
pub fn in_worker_thread_locals() {
    let rig = rig::open_warm();
    let (ready, readiness) = mpsc::channel();
    for stays in [true, true, false, false] {
        let (mut rig, ready) = (rig.sibling().unwrap(), ready.clone());
        thread::spawn(move || {
            LOCAL.take();
            rig.launch(Duration::ZERO).unwrap();
            LOCAL.set(Some(rig));
            ready.send(()).unwrap();
            if stays {
                host::wait_for_exit();
            }
        });
    }
    assert_eq!(readiness.iter().take(4).count(), 4);
    linger(Duration::from_micros(500));
}
