//! One thread of the model: the table of operations, and how each gets its objects.

use std::sync::Arc;

use lastcall::Result;

use crate::random::Random;
use crate::scope::{self, Scope};
use crate::world::{BUFFERS, CONTEXTS, Modelled, OpenContext, Root, SHARED_BUFFERS};
use crate::{
    buffers, events, kinds, launches, lifetimes, managed, mappings, recordings, variables,
};

/// A name, a weight and a function. One that fails drops what it took, whose values are unknown.
type Operation = (&'static str, usize, fn(&mut Worker) -> Result<()>);

macro_rules! operations {
    ($($weight:literal $function:path,)*) => { &[$((stringify!($function), $weight, $function)),*] };
}

const OPERATIONS: &[Operation] = operations![
    30 buffers::make,
    10 buffers::share,
    15 buffers::discard,
    40 buffers::verify,
    20 buffers::read,
    20 buffers::write,
    25 buffers::fill,
    40 buffers::copy,
    10 buffers::import,
    15 buffers::upload_pinned,
    20 buffers::start_download,
    15 buffers::finish_download,
    10 buffers::use_other_types,
    5 buffers::misuse,
    10 kinds::make_special,
    3 kinds::open_exported,
    1 variables::take,
    2 variables::use_beside_kernels,
    12 kinds::split_off,
    10 kinds::fill_halves,
    10 kinds::copy_within,
    4 kinds::view,
    12 mappings::write,
    8 mappings::read_overlapping,
    8 mappings::write_beside_a_sibling,
    8 mappings::follow_a_pointer,
    15 kinds::move_a_box,
    8 kinds::pass_through_an_image,
    5 kinds::serve_a_request,
    60 launches::scale,
    60 launches::blend,
    15 launches::mirror,
    10 launches::scale_under_a_pass,
    5 launches::renew_kernels,
    1 launches::reload_program,
    25 recordings::replay,
    6 recordings::replay_from_threads,
    20 events::record,
    25 events::wait,
    20 events::call_back,
    15 events::await_event,
    20 managed::make,
    20 managed::access,
    8 managed::discard,
    4 managed::release_subtree,
    10 lifetimes::new_queue,
    5 lifetimes::finish_queue,
    5 lifetimes::add_hook,
    5 lifetimes::collect,
    3 lifetimes::limit_cache,
    5 lifetimes::inspect,
    3 lifetimes::forget_buffer,
    2 lifetimes::lend_to_a_polled_runtime,
    1 lifetimes::open_context,
    1 lifetimes::open_runtime,
    1 lifetimes::release_context,
    1 lifetimes::shut_down,
];

pub struct Worker {
    pub random: Random,
    pub may_forget: bool,
    /// The scopes of the objects that the current operation uses.
    scopes: Vec<Arc<Scope>>,
}

impl Worker {
    pub fn new(seed: u64, may_forget: bool) -> Self {
        Self { random: Random::new(seed), may_forget, scopes: Vec::new() }
    }

    /// Runs one operation, and says whether it succeeded.
    pub fn step(&mut self) -> bool {
        self.step_among(|_| true)
    }

    /// As [`Self::step`], with the operations whose names are wanted.
    pub fn step_among(&mut self, is_wanted: fn(&str) -> bool) -> bool {
        let operations = || OPERATIONS.iter().filter(|(name, ..)| is_wanted(name));
        let mut choice = self.random.below(operations().map(|(_, weight, _)| weight).sum());
        for &(name, weight, operation) in operations() {
            if choice < weight {
                return self.attempt(name, operation);
            }
            choice -= weight;
        }
        unreachable!("the choice is below the sum of the weights")
    }

    pub fn attempt(&mut self, name: &str, operation: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        self.scopes.clear();
        let result = operation(self);
        scope::excuse(name, result, &self.scopes).is_some()
    }

    /// Lets a teardown of `scope` explain the failure of the current operation.
    pub fn touch(&mut self, scope: &Arc<Scope>) {
        self.scopes.push(scope.clone());
    }

    pub fn context(&mut self) -> Result<Arc<OpenContext>> {
        let context = match CONTEXTS.pick_if(&mut self.random, |_| true) {
            Some(context) => context,
            None => self.open_in(&Root::new())?,
        };
        self.touch(&context.scope);
        Ok(context)
    }

    pub fn open_in(&mut self, root: &Arc<Root>) -> Result<Arc<OpenContext>> {
        self.touch(&root.scope);
        OpenContext::open(root, &mut self.random)
    }

    /// Takes a buffer of any context.
    pub fn take(&mut self) -> Result<Modelled> {
        match BUFFERS.take_if(&mut self.random, |_| true) {
            Some(taken) => {
                self.touch(&taken.home.scope);
                Ok(taken)
            }
            None => self.context().and_then(|context| buffers::new(self, context)),
        }
    }

    pub fn put(&mut self, buffer: Modelled) {
        BUFFERS.put(buffer, &mut self.random);
    }

    /// Lends `read` a buffer, of `context` if one is given. Other threads may be reading it too.
    pub fn with_source<T>(
        &mut self,
        context: Option<&Arc<OpenContext>>,
        read: impl FnOnce(&mut Self, &Modelled) -> Result<T>,
    ) -> Result<T> {
        let fits = |buffer: &Modelled| context.is_none_or(|context| buffer.is_in(context));
        if self.random.one_in(3)
            && let Some(shared) = SHARED_BUFFERS.take_if(&mut self.random, |it| fits(it))
        {
            self.touch(&shared.home.scope);
            SHARED_BUFFERS.put(shared.clone(), &mut self.random);
            return read(self, &shared).inspect_err(|_| {
                SHARED_BUFFERS.take_if(&mut self.random, |it| Arc::ptr_eq(it, &shared));
            });
        }
        let source = match (BUFFERS.take_if(&mut self.random, fits), context) {
            (Some(source), _) => source,
            (None, Some(context)) => buffers::new(self, context.clone())?,
            (None, None) => self.take()?,
        };
        self.touch(&source.home.scope);
        let result = read(self, &source)?;
        self.put(source);
        Ok(result)
    }
}
