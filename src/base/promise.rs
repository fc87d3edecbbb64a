//! A value that one thread supplies later, and a future waits for.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use crate::track::lock;

#[derive(Debug)]
pub(crate) struct Promise<T>(Mutex<State<T>>);

#[derive(Debug)]
struct State<T> {
    value: Option<T>,
    waker: Option<Waker>,
}

impl<T: Clone> Promise<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { value: None, waker: None }))
    }

    pub(crate) fn fulfil(&self, value: T) {
        let mut state = lock(&self.0);
        state.value = Some(value);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<T> {
        let mut state = lock(&self.0);
        if let Some(value) = &state.value {
            return Poll::Ready(value.clone());
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}
