//! Whether the process has memory at an address.

pub fn is_mapped(address: usize) -> bool {
    // SAFETY: `MS_ASYNC` changes nothing, and fails for an address that is not mapped.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::msync((address - address % page) as *mut _, 1, libc::MS_ASYNC) == 0
    }
}
