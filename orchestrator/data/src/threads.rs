//! Work on several cores, with results that don't depend on their number.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::thread;

use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use crate::error::Result;

const MOST_THREADS: usize = 8;

/// Not rayon's global pool, whose threads would idle in every rank for the rest of the run.
fn in_pool<T: Send>(jobs: usize, work: impl FnOnce() -> T + Send) -> T {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let pool = ThreadPoolBuilder::new().num_threads(cores.min(jobs).clamp(1, MOST_THREADS));
    pool.build_scoped(ThreadBuilder::run, |pool| pool.install(work)).expect("can't start a thread")
}

/// What `work` gives for each of `0..len`, in order.
pub(crate) fn map<T: Send>(len: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    in_pool(len, || (0..len).into_par_iter().map(&work).collect())
}

/// As [`map`], but `take` takes the results in order as they come, so that few wait in memory. The
/// first error in that order ends it.
pub(crate) fn in_order<T: Send>(
    len: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    take: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let queue = Mutex::new((0, BTreeMap::new(), take));
    let serve = |number| {
        let result = work(number);
        let (due, waiting, take) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.insert(number, result);
        while let Some(result) = waiting.remove(due) {
            // After an error nothing more falls due, so it is the only one.
            take(result?)?;
            *due += 1;
        }
        Ok(())
    };
    // A bridge starts the jobs in order, where a parallel range would cut them in halves.
    in_pool(len, || (0..len).par_bridge().try_for_each(serve))
}
