//! Spreading work over the cores, with results that don't depend on their number.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use crate::error::Result;

/// Cuts `0..len` into a piece per core, and gives each piece's result in order, or the first error.
pub(crate) fn on_threads<T: Send>(
    len: usize,
    work: impl Fn(Range<usize>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    const MOST_THREADS: usize = 8;
    let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(len);
    let piece = |number: usize| work(number * len / count..(number + 1) * len / count);
    if count <= 1 {
        return Ok(vec![work(0..len)?]);
    }
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || piece(number))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|e| panic::resume_unwind(e)))
            .collect()
    })
}

/// Does `work` for each of `0..len` on all cores, and has `take` take the results in order as they
/// come, so that few wait in memory. The first error in that order ends it.
pub(crate) fn in_order<T: Send>(
    len: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    take: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let (started, queue) = (AtomicUsize::new(0), Mutex::new((0, BTreeMap::new(), take)));
    let serve = |_| loop {
        let number = started.fetch_add(1, Ordering::Relaxed);
        if number >= len {
            return Ok(());
        }
        let result = work(number);
        let (due, waiting, take) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.insert(number, result);
        while let Some(result) = waiting.remove(due) {
            // After an error nothing more falls due, so it is the only one.
            result.and_then(&mut *take).inspect_err(|_| started.store(len, Ordering::Relaxed))?;
            *due += 1;
        }
    };
    on_threads(len, serve).map(drop)
}
