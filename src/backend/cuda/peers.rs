//! Copies between contexts. "Live" is meant as in the `driver` module.

use std::ptr;
use std::sync::PoisonError;

use super::driver::CudaDriver;
use super::sys::{CUcontext, address, cu, stream, value};
use crate::backend::{At, Copies, Peer, Peers, RawMemory, RawQueue, Result};

impl Peers for CudaDriver {
    fn offer(&self, memory: &RawMemory) -> Result<Peer> {
        self.context.verify()?;
        let is_pooled = self.pooled().contains(&memory.0);
        Ok(Peer { context: self.context.raw, device: self.context.traits.device, is_pooled })
    }

    unsafe fn copy_from(
        &self,
        queue: &RawQueue,
        peer: Peer,
        from: At,
        to: At,
        bytes: usize,
    ) -> Result<()> {
        if peer.context == self.context.raw {
            // SAFETY: the contract is the caller's.
            return unsafe { self.copy(queue, from, to, bytes) };
        }
        let _bound = self.context.bind()?;
        let mut reached = self.reached_peers.lock().unwrap_or_else(PoisonError::into_inner);
        if reached.insert((peer.context, peer.is_pooled)) {
            // If this fails, other code has asked already, or the copy goes through the host.
            let _ = self.ask_for_access(peer);
        }
        drop(reached);
        let (ours, theirs) = (self.context.raw as CUcontext, peer.context as CUcontext);
        let (from, to) = (address(from), address(to));
        // SAFETY: the objects are live, and the caller vouches for the peer and both ranges.
        unsafe { cu!(cuMemcpyPeerAsync(to, ours, from, theirs, bytes, stream(queue))) }
    }
}

impl CudaDriver {
    /// Lets this card reach the peer's memory, where the two are linked. A pool has a setting of its
    /// own. Unlike that of a context, it does not make other code's later request for it fail.
    fn ask_for_access(&self, peer: Peer) -> Result<()> {
        let device = self.context.traits.device;
        let mut is_linked = 0;
        let mut pool = ptr::null_mut();
        // A `CUmemAccessDesc`.
        let access =
            [value::MEM_LOCATION_TYPE_DEVICE, device, value::MEM_ACCESS_FLAGS_PROT_READWRITE];
        // SAFETY: the peer's context was verified, ours is current, and the pointers are valid.
        unsafe {
            cu!(cuDeviceCanAccessPeer(&mut is_linked, device, peer.device))?;
            if is_linked == 0 {
                Ok(())
            } else if peer.is_pooled {
                cu!(cuDeviceGetMemPool(&mut pool, peer.device))?;
                cu!(cuMemPoolSetAccess(pool, &access, 1))
            } else {
                cu!(cuCtxEnablePeerAccess(peer.context as CUcontext, 0))
            }
        }
    }
}
