//! What the frameworks' pools on CUDA tell of the parts that they lend.

use super::session::Session;
use crate::ledger::Pool;
use crate::probe::api::cuda::kinds::API;
use crate::probe::model::memory::Place;

/// `None` where the framework runs on something else under CUDA's name, and in a forked child.
#[inline]
fn place(device: usize) -> Option<Place> {
    let is_ours = API.is_started.get() && !API.is_inherited.get();
    is_ours.then_some(Place { api: &API, device: Some(device) })
}

pub fn lend(pool: Pool, device: usize, address: usize, bytes: usize) {
    let Some(place) = place(device) else { return };
    Session::with(|session| {
        let site = session.site_here();
        session.allocate(place, |books| books.lend(pool, address, place, site, bytes));
    });
}

pub fn take_back(pool: Pool, device: usize, address: usize) {
    if place(device).is_some() {
        Session::with(|session| session.edit(|books| books.take_back(pool, address)));
    }
}

pub fn refuse(device: usize, bytes: usize) {
    if let Some(place) = place(device) {
        Session::with(|session| session.refuse(place, bytes, session.site_here()));
    }
}
