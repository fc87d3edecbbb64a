//! What is particular to Level Zero under `lastcall check`: addresses and parents.

use crate::probe::api::{Arg, Call, Effect, Note};
use crate::probe::tracker;
use lastcall_protect::inject::lock;

use super::objects::{Object, Objects};
use super::{Dead, Watch, arguments};
use crate::ledger::Site;
use crate::terms::{Fault, Kind};

/// The allocation that `address` lies in. Calls take ordinary memory too, which may have come where a
/// freed allocation was. So a dead one counts only while nothing is mapped there.
pub fn allocation(objects: &Objects, address: usize) -> Option<&Object> {
    let object = objects.allocation(Kind::ZeMemory, address)?;
    (!object.life.is_dead() || !is_mapped(address)).then_some(object)
}

fn is_mapped(address: usize) -> bool {
    // SAFETY: `MS_ASYNC` changes nothing, and fails for an address that is not mapped.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::msync((address - address % page) as *mut _, 1, libc::MS_ASYNC) == 0
    }
}

pub fn check_addresses(objects: &Objects, call: &Call) -> Result<(), Dead> {
    let roles = call.signature.args.iter().enumerate();
    let addresses = roles.filter(|&(_, &role)| role == Arg::Address).map(|(at, _)| call.args[at]);
    match addresses.filter_map(|it| allocation(objects, it)).find(|it| it.life.is_dead()) {
        Some(object) => Err(Dead::new(Fault::Used, object.life.clone())),
        None => Ok(()),
    }
}

impl Watch {
    pub(super) fn forward_level_zero(
        &self,
        call: &mut Call,
        site: Site,
        note: Option<Note>,
    ) -> usize {
        let result = tracker::forward(call, note);
        match call.signature.effect {
            _ if !call.succeeded(result) => {}
            Effect::Create(kind) => {
                if let Some(handle) = call.made() {
                    let bytes = call.find(Arg::Bytes).unwrap_or(0);
                    let parent = call.handles().next().filter(|_| !kind.is_only_counted());
                    self.created(call, kind, handle, bytes, site, parent);
                }
            }
            Effect::SetArgument => arguments::set(&mut lock(&self.objects), call),
            Effect::ZeLaunchWithArguments => {
                if let Some(kernel) = lock(&self.objects).live_mut(Kind::ZeKernel, call.args[1]) {
                    kernel.arguments.clear();
                }
            }
            _ => {}
        }
        result
    }
}
