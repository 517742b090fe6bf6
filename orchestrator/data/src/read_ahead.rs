//! Decoding batches on other threads before they are needed.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use orchestrator_store::array::Column;

use crate::{Augment, DataError, Split};

type Fetched = Result<Vec<(String, Column)>, DataError>;

/// How many decoded batches may wait, for each thread.
const BATCHES_PER_THREAD: usize = 2;

struct Batch {
    indices: Vec<u64>,
    augment: Option<Augment>,
}

/// The batch is weak, so that one which was passed over is not decoded.
type Job = (Weak<Batch>, Sender<Fetched>);

/// Batches are expected in the order they were prepared: taking one drops those before it.
/// Only the next few are decoded; the others wait as their indices.
pub struct ReadAhead {
    split: Arc<Split>,
    jobs: Sender<Job>,
    queue: VecDeque<(Arc<Batch>, Option<Receiver<Fetched>>)>,
    depth: usize,
}

impl ReadAhead {
    /// The threads end once this is dropped and each has finished the batch that it is on.
    pub fn new(split: Arc<Split>, threads: usize) -> Self {
        let (jobs, waiting) = mpsc::channel();
        let waiting = Arc::new(Mutex::new(waiting));
        let started = (0..threads).filter_map(|_| {
            let (split, waiting) = (Arc::clone(&split), Arc::clone(&waiting));
            thread::Builder::new()
                .name("read-ahead".into())
                .spawn(move || work(&split, &waiting))
                .ok()
        });
        let depth = started.count() * BATCHES_PER_THREAD;
        Self { split, jobs, queue: VecDeque::new(), depth }
    }

    pub fn prepare(&mut self, indices: Vec<u64>, augment: Option<Augment>) {
        self.queue.push_back((Arc::new(Batch { indices, augment }), None));
        self.start_next();
    }

    /// The prepared batch; one that was not prepared is fetched now.
    pub fn take(&mut self, indices: &[u64], augment: Option<Augment>) -> Fetched {
        let is_it = |batch: &Batch| batch.augment == augment && batch.indices == indices;
        let position = self.queue.iter().position(|(batch, _)| is_it(batch));
        let entry = position.and_then(|position| self.queue.drain(..=position).next_back());
        self.start_next();
        let prepared = entry.as_ref().and_then(|(_, result)| result.as_ref()?.recv().ok());
        prepared.unwrap_or_else(|| self.split.fetch(indices, augment))
    }

    fn start_next(&mut self) {
        for (batch, result) in self.queue.iter_mut().take(self.depth) {
            if result.is_none() {
                let (sender, receiver) = mpsc::channel();
                // If every thread has died, the sender is dropped here and `take` fetches itself.
                let _ = self.jobs.send((Arc::downgrade(batch), sender));
                *result = Some(receiver);
            }
        }
    }
}

fn work(split: &Split, waiting: &Mutex<Receiver<Job>>) {
    let next = || waiting.lock().ok()?.recv().ok();
    while let Some((batch, result)) = next() {
        if let Some(batch) = batch.upgrade() {
            // Nobody listens if the batch was passed over meanwhile.
            let _ = result.send(split.fetch(&batch.indices, batch.augment));
        }
    }
}
