//! Decoding batches on other threads before they are needed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use orchestrator_store::array::Column;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{Augment, DataError, Split};

type Fetched = Result<Vec<(String, Column)>, DataError>;

/// How many decoded batches may wait, for each thread.
const BATCHES_PER_THREAD: usize = 2;

struct Batch {
    indices: Vec<u64>,
    augment: Option<Augment>,
}

/// Batches are expected in the order they were prepared: taking one drops those before it.
/// Only the next few are decoded; the others wait as their indices.
pub struct ReadAhead {
    split: Arc<Split>,
    pool: Option<ThreadPool>,
    queue: VecDeque<(Arc<Batch>, Option<Receiver<Fetched>>)>,
    depth: usize,
}

impl ReadAhead {
    /// The threads end once this is dropped and each has finished the batch that it is on.
    pub fn new(split: Arc<Split>, threads: usize) -> Self {
        let pool = ThreadPoolBuilder::new().num_threads(threads.max(1));
        // After a panic, or without threads, `take` fetches by itself.
        let pool = pool.thread_name(|_| "read-ahead".into()).panic_handler(drop).build().ok();
        Self { split, pool, queue: VecDeque::new(), depth: threads * BATCHES_PER_THREAD }
    }

    pub fn prepare(&mut self, indices: Vec<u64>, augment: Option<Augment>) {
        self.queue.push_back((Arc::new(Batch { indices, augment }), None));
        self.start_next();
    }

    pub fn is_prepared(&self, indices: &[u64], augment: Option<Augment>) -> bool {
        self.position(indices, augment).is_some()
    }

    fn position(&self, indices: &[u64], augment: Option<Augment>) -> Option<usize> {
        let is_it = |batch: &Batch| batch.augment == augment && batch.indices == indices;
        self.queue.iter().position(|(batch, _)| is_it(batch))
    }

    /// The prepared batch; one that was not prepared is fetched now.
    pub fn take(&mut self, indices: &[u64], augment: Option<Augment>) -> Fetched {
        let position = self.position(indices, augment);
        let entry = position.and_then(|position| self.queue.drain(..=position).next_back());
        self.start_next();
        let prepared = entry.as_ref().and_then(|(_, result)| result.as_ref()?.recv().ok());
        prepared.unwrap_or_else(|| self.split.fetch(indices, augment))
    }

    fn start_next(&mut self) {
        let Some(pool) = &self.pool else { return };
        for (batch, result) in self.queue.iter_mut().take(self.depth).filter(|job| job.1.is_none())
        {
            // The batch is weak, so that one which was passed over is not decoded.
            let (split, batch) = (Arc::clone(&self.split), Arc::downgrade(batch));
            let (sender, receiver) = mpsc::channel();
            *result = Some(receiver);
            pool.spawn_fifo(move || {
                if let Some(batch) = batch.upgrade() {
                    // Nobody listens if the batch was passed over meanwhile.
                    let _ = sender.send(split.fetch(&batch.indices, batch.augment));
                }
            });
        }
    }
}
