//! Fork and join on a trainer's own threads. Anywhere else the same work runs in turn, with the same result.

use std::cell::Cell;

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

thread_local! {
    /// A thread of any other pool must not hand work on: a CUDA stream is current on one thread only.
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub struct Workers(Option<ThreadPool>);

impl Workers {
    pub fn new(threads: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("train-{index}"))
            .start_handler(|_| {
                IS_WORKER.set(true);
                crate::shim::prepare_thread();
            });
        Ok(Self((threads > 1).then(|| builder.build()).transpose()?))
    }

    /// The caller sleeps while the workers run.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

/// How many of `items` make a piece, if each thread is to get one.
pub fn piece(items: usize) -> usize {
    items.div_ceil(if IS_WORKER.get() { rayon::current_num_threads() } else { 1 }).max(1)
}

pub fn join<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    if IS_WORKER.get() { rayon::join(first, second) } else { (first(), second()) }
}

pub fn map<T: Send, R: Send>(pieces: impl Iterator<Item = T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
    if IS_WORKER.get() {
        pieces.collect::<Vec<_>>().into_par_iter().map(work).collect()
    } else {
        pieces.map(work).collect()
    }
}

pub fn each<T: Send>(pieces: impl Iterator<Item = T>, work: impl Fn(T) + Send + Sync) {
    map(pieces, work);
}
