//! The containers of a ledger. None takes a lock or allocates, so a signal handler can fill them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

pub(super) enum NoRoom {
    InTable,
    OnDisk,
}

/// Rows that are only ever added, without a lock. They are numbered from one.
#[repr(C)]
pub struct Table<T, const N: usize> {
    len: AtomicU32,
    rows: [T; N],
}

impl<T, const N: usize> Table<T, N> {
    pub fn get(&self, number: u32) -> Option<&T> {
        self.rows().get((number as usize).checked_sub(1)?)
    }

    /// Adds a row, and gives its number too.
    pub(super) fn add(&self) -> Result<(u32, &T), NoRoom> {
        loop {
            let len = self.len.load(Relaxed);
            let row = self.rows.get(len as usize).ok_or(NoRoom::InTable)?;
            if !reserve(row) {
                return Err(NoRoom::OnDisk);
            }
            if self.len.compare_exchange(len, len + 1, Relaxed, Relaxed).is_ok() {
                return Ok((len + 1, row));
            }
        }
    }

    pub(super) fn reserve_length(&self) -> bool {
        reserve(&self.len)
    }

    pub fn number_of(&self, row: &T) -> u32 {
        ((std::ptr::from_ref(row).addr() - self.rows.as_ptr().addr()) / size_of::<T>()) as u32 + 1
    }

    pub fn rows(&self) -> &[T] {
        &self.rows[..N.min(self.len.load(Relaxed) as usize)]
    }
}

/// Up to `N` bytes, none of them zero.
#[repr(C)]
pub struct Text<const N: usize>([AtomicU8; N]);

impl<const N: usize> Text<N> {
    pub fn set(&self, bytes: impl IntoIterator<Item = u8>) {
        for (cell, byte) in self.0.iter().zip(bytes.into_iter().chain([0])) {
            cell.store(byte, Relaxed);
        }
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let bytes = self.0.iter().map(|cell| cell.load(Relaxed));
        bytes.take_while(|&byte| byte != 0)
    }

    pub fn is(&self, bytes: &[u8]) -> bool {
        self.bytes().eq(bytes.iter().copied().take(N))
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.bytes().collect::<Vec<_>>()).into_owned()
    }
}

/// Has the file system find space for a part of a ledger, and returns whether there was any.
///
/// The kernel is asked to add zero to a word of each page. It answers with an error where the
/// process's own write would get a signal. That needs no descriptor, and works in a signal handler.
pub(super) fn reserve<T>(part: &T) -> bool {
    const PAGE: usize = 4096;
    let start = std::ptr::from_ref(part).addr();
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    (start & !(PAGE - 1)..start + size_of::<T>()).step_by(PAGE).all(|page| {
        // SAFETY: the word is in the mapping, keeps its value, and has no waiter to wake.
        unsafe { libc::syscall(libc::SYS_futex, page, operation, 0, 0, page, add_zero) >= 0 }
    })
}
