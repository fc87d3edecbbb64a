//! The guard's triggers on Windows, and the two states in which nothing may wait.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::os::windows::io::IntoRawHandle;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, process, ptr, thread};

use lastcall_shutdown::{Drain, Gate, Graph, Handle, Overrun, Refusal, Settings};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, SetStdHandle};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Threading::{FlsAlloc, FlsSetValue};

use crate::common::{Log, PATIENCE, Probe, blocker};
use crate::runner::{Case, STATUS, at_exit, case, patient_graph, say};

pub fn cases() -> Vec<Case> {
    vec![
        case!(guard_comes_before_newer_handlers => |child| child.stdout == "released\nhandler\n"),
        case!(drain_may_register_an_exit_handler => |child| child.stdout == "released\n"),
        case!(exit_from_another_module_runs_the_guard => |child| child.stdout == "released\n"),
        case!(process_exit_runs_no_guard => |child| child.stdout.is_empty()),
        case!(interposed_process_exit_runs_the_guard => |child| child.stdout == "released\n"),
        case!(first_of_two_exits_stands => |child| child.stdout == "released\n"),
        case!(overrun_ends_the_process_with_its_status => |child| child.stdout.is_empty()),
        case!(stalled_stderr_does_not_hang_the_exit => |child| child.stderr.is_empty()),
        case!(late_destructor_takes_no_lock_of_a_dead_thread => |child| child.stdout == "late\n"),
        case!(nothing_waits_under_the_loader_lock => |child| child.stdout == "released\n"),
    ]
}

fn exit_as_main_does() -> ! {
    // SAFETY: no other thread is using what the handlers destroy.
    unsafe { libc::exit(STATUS) }
}

fn loud_probe() -> Probe {
    Log::default().probe("node").on_release(|| {
        say("released");
        Ok(())
    })
}

fn leak(probe: Probe) {
    mem::forget(probe.insert(&patient_graph(), &[]));
}

fn guard_comes_before_newer_handlers() {
    extern "C" fn handler() {
        say("handler");
    }
    leak(loud_probe());
    at_exit(handler);
    exit_as_main_does()
}

/// A driver does that whenever it first reaches a C++ static.
fn drain_may_register_an_exit_handler() {
    extern "C" fn handler() {}
    leak(loud_probe().on_drain(|| {
        at_exit(handler);
        Ok(Drain::Done)
    }));
    exit_as_main_does()
}

fn exit_from_another_module_runs_the_guard() {
    leak(loud_probe());
    let name = |name: &CStr| name.as_ptr().cast();
    // SAFETY: the names are strings, and that is the signature of `exit`.
    unsafe {
        let exit = GetProcAddress(GetModuleHandleA(name(c"ucrtbase.dll")), name(c"exit")).unwrap();
        mem::transmute::<unsafe extern "system" fn() -> isize, extern "C" fn(c_int) -> !>(exit)(
            STATUS,
        )
    }
}

fn process_exit_runs_no_guard() {
    leak(loud_probe());
}

fn interposed_process_exit_runs_the_guard() {
    lastcall_shutdown::__private::interpose_exit_process();
    leak(loud_probe());
}

fn first_of_two_exits_stands() {
    lastcall_shutdown::__private::interpose_exit_process();
    leak(loud_probe().on_drain(|| {
        thread::spawn(|| process::exit(1));
        // SAFETY: as in `exit_as_main_does`.
        thread::spawn(|| unsafe { libc::exit(2) });
        thread::sleep(Duration::from_millis(200));
        Ok(Drain::Done)
    }));
    exit_as_main_does()
}

fn leak_endless_work(settings: Settings) {
    let graph = Graph::new(settings.deadline(Duration::from_millis(50)));
    mem::forget(loud_probe().on_drain(|| Ok(Drain::Pending)).insert(&graph, &[]));
}

fn overrun_ends_the_process_with_its_status() {
    extern "C" fn handler() {
        say("handler");
    }
    at_exit(handler);
    leak_endless_work(Settings::default().overrun(Overrun::EndProcess));
    exit_as_main_does()
}

fn stalled_stderr_does_not_hang_the_exit() {
    let (reader, writer) = io::pipe().unwrap();
    let mut filler = writer.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut io::repeat(0), &mut filler));
    mem::forget(reader);
    // SAFETY: the handle stays open.
    unsafe { SetStdHandle(STD_ERROR_HANDLE, writer.into_raw_handle()) };
    leak_endless_work(Settings::default());
    exit_as_main_does()
}

/// The workers spend most of their time under the graph's lock, so one is killed there.
fn late_destructor_takes_no_lock_of_a_dead_thread() {
    static KEPT: Mutex<Option<Handle<Probe>>> = Mutex::new(None);
    extern "system" fn destructor(_: *const c_void) {
        let node = KEPT.lock().unwrap().take().unwrap();
        let graph = node.graph().clone();
        assert_eq!(node.enter().err(), Some(Refusal::ShutDown));
        assert!(!node.release_subtree().is_complete());
        drop(node);
        assert!(!graph.collect() && !graph.shutdown().is_complete());
        assert_eq!(graph.on_shutdown(|| {}), Err(Refusal::ShutDown));
        assert_eq!(patient_graph().enter().err(), Some(Refusal::ShutDown));
        lastcall_shutdown::run_guard();
        say("late");
    }
    let graph = patient_graph();
    *KEPT.lock().unwrap() = Some(loud_probe().insert(&graph, &[]));
    mem::forget(Vec::from_iter((0..1000).map(|it| Log::default().probe(it).insert(&graph, &[]))));
    let (started, starts) = mpsc::channel();
    for (graph, started) in vec![(graph, started); 3] {
        thread::spawn(move || {
            loop {
                let _ = started.send(graph.snapshot().nodes().len());
            }
        });
    }
    assert_eq!(starts.iter().take(10).count(), 10);
    // SAFETY: the destructor ignores the value.
    unsafe { FlsSetValue(FlsAlloc(Some(destructor)), ptr::dangling()) };
}

/// A thread-local's destructor runs under that lock, and the drain waits for its thread to end.
fn nothing_waits_under_the_loader_lock() {
    struct Owner(Graph, Handle<Probe>, &'static Gate);
    impl Drop for Owner {
        fn drop(&mut self) {
            assert!(!self.0.collect());
            assert!(!self.1.release_subtree().is_complete());
            assert!(!self.0.shutdown().is_complete());
            assert!(!self.2.close(Instant::now() + PATIENCE));
        }
    }
    thread_local!(static OWNER: RefCell<Option<Owner>> = const { RefCell::new(None) });

    let (graph, gate) = (patient_graph(), &*Box::leak(Box::new(Gate::new())));
    let (unblock, block) = blocker();
    let slow = |probe: Probe| {
        let block = block.clone();
        let drain = move || {
            block();
            Ok(Drain::Done)
        };
        probe.on_drain(drain).insert(&graph, &[])
    };
    drop(slow(Log::default().probe("dropped")));
    let owner = Owner(graph.clone(), slow(loud_probe()), gate);
    let _pass = gate.enter().unwrap();
    thread::spawn(|| OWNER.set(Some(owner))).join().unwrap();
    drop(unblock);
    assert!(graph.shutdown().is_clean());
}
