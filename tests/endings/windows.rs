//! The ends that only Windows has. In each, a destructor that runs after the other threads were
//! killed waits for a kernel, which was running on those threads.

use std::ffi::c_void;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, mem, process, ptr};

use libloading::Library;
use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{
    AllocConsole, CTRL_C_EVENT, FreeConsole, GenerateConsoleCtrlEvent, SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::Threading::{FlsAlloc, FlsSetValue};

use crate::judge::{Ending, ending};
use crate::owners::{self, DROPPED};
use crate::rig::{self, Rig};
use crate::{host, windows};

/// Names a DLL that was built from these same sources, and that is to run the ending.
const DLL: &str = "LASTCALL_TEST_DLL";

lastcall::interpose_exit!();

pub fn endings() -> [Ending; 5] {
    [
        ending!(windows::late_destructor_after_main),
        ending!(windows::late_destructor_after_process_exit),
        ending!(windows::late_destructor_after_ctrl_c_handler_exits),
        ending!(windows::late_destructor_after_another_modules_exit_process).unguarded(),
        ending!(windows::late_destructor_after_ctrl_c).unguarded().status(ctrl_c_status()),
    ]
    .map(|ending| ending.prints(DROPPED))
}

fn ctrl_c_status() -> i32 {
    // SAFETY: the library is loaded already, and the symbol is not used.
    let is_wine =
        unsafe { Library::new("ntdll.dll").unwrap().get::<fn()>("wine_get_version").is_ok() };
    if is_wine { 0 } else { STATUS_CONTROL_C_EXIT }
}

/// Runs the ending in the DLL, if one is named, and then frees that as a plugin's host would.
pub fn run_in_dll() -> Option<u8> {
    // SAFETY: the DLL is `dll.rs`, which has this function. It outlives the call.
    unsafe {
        let library = Library::new(env::var_os(DLL).filter(|_| cfg!(test))?).unwrap();
        let status = library.get::<extern "C" fn() -> u8>("run_ending").unwrap()();
        // A peer's threads and destructors would lose their code.
        if rig::is_on_peer() {
            mem::forget(library);
        }
        Some(status)
    }
}

fn late_destructor_after_main() {
    static KEPT: Mutex<Option<Box<dyn Rig>>> = Mutex::new(None);
    extern "system" fn destructor(_: *const c_void) {
        let rig = KEPT.lock().unwrap().take().unwrap();
        if rig::is_on_peer() {
            rig.launches().unwrap();
        }
        owners::drop_after_the_end(rig);
    }
    let mut rig = rig::open_warm();
    rig.launch(Duration::from_secs(1)).unwrap();
    *KEPT.lock().unwrap() = Some(rig);
    lastcall::testing::linger(host::A_WHILE);
    run_when_threads_are_dead(destructor);
}

/// `ExitProcess` runs the calling thread's callbacks, so the thread that will exit needs one too.
static LATE_SLOT: Mutex<u32> = Mutex::new(0);

fn run_when_threads_are_dead(destructor: extern "system" fn(*const c_void)) {
    // SAFETY: the destructor ignores its argument, and its module is never unloaded.
    *LATE_SLOT.lock().unwrap() = unsafe { FlsAlloc(Some(destructor)) };
    arm_this_thread();
}

fn arm_this_thread() {
    // SAFETY: the slot exists, and nothing reads its value.
    assert_ne!(unsafe { FlsSetValue(*LATE_SLOT.lock().unwrap(), ptr::dangling()) }, 0);
}

fn late_destructor_after_process_exit() {
    late_destructor_after_main();
    process::exit(host::STATUS.into())
}

fn late_destructor_after_another_modules_exit_process() {
    late_destructor_after_main();
    // SAFETY: that is the function's signature.
    unsafe {
        let kernel = Library::new("kernel32.dll").unwrap();
        kernel.get::<extern "system" fn(u32) -> !>("ExitProcess").unwrap()(host::STATUS.into())
    }
}

fn late_destructor_after_ctrl_c() {
    extern "system" fn leave_to_the_system(_: u32) -> i32 {
        arm_this_thread();
        0
    }
    press_ctrl_c(leave_to_the_system)
}

fn late_destructor_after_ctrl_c_handler_exits() {
    extern "system" fn exit(_: u32) -> i32 {
        arm_this_thread();
        host::exit()
    }
    press_ctrl_c(exit)
}

/// The event goes to every process of a console, so this one first gets a console of its own.
fn press_ctrl_c(handler: extern "system" fn(u32) -> i32) -> ! {
    // SAFETY: no call takes a pointer but to the handler, whose module is never unloaded.
    unsafe {
        FreeConsole();
        assert_ne!(AllocConsole(), 0);
        late_destructor_after_main();
        assert_ne!(SetConsoleCtrlHandler(None, 0), 0);
        assert_ne!(SetConsoleCtrlHandler(Some(handler), 1), 0);
        assert_ne!(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0), 0);
    }
    host::wait_for_exit()
}
