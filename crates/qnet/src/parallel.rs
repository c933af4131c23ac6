//! Fork and join on a trainer's own threads. Anywhere else the same work runs in turn, with the same result.

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

pub struct Workers(Option<ThreadPool>);

impl Workers {
    pub fn new(threads: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new()
            .num_threads(threads)
            .thread_name(|index| format!("train-{index}"))
            .start_handler(|_| crate::shim::prepare_thread());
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

fn on_worker() -> bool {
    rayon::current_thread_index().is_some()
}

/// How many pieces work is worth cutting into.
pub fn threads() -> usize {
    if on_worker() { rayon::current_num_threads() } else { 1 }
}

pub fn join<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    if on_worker() { rayon::join(first, second) } else { (first(), second()) }
}

pub fn each<T: Send>(pieces: impl Iterator<Item = T>, work: impl Fn(T) + Send + Sync) {
    if on_worker() {
        pieces.collect::<Vec<_>>().into_par_iter().for_each(work);
    } else {
        pieces.for_each(work);
    }
}
