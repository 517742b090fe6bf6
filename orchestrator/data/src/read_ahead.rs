//! Reading batches on other threads before they are needed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// Batches are expected in the order in which they were announced: taking one drops those before it.
pub struct ReadAhead<Request, Batch> {
    read: Arc<dyn Fn(&Request) -> Batch + Send + Sync>,
    pool: Option<ThreadPool>,
    queue: VecDeque<(Arc<Request>, Receiver<Batch>)>,
}

impl<Request: PartialEq + Send + Sync + 'static, Batch: Send + 'static> ReadAhead<Request, Batch> {
    /// The threads end once this is dropped and each has finished the batch that it is on.
    pub fn new(threads: usize, read: impl Fn(&Request) -> Batch + Send + Sync + 'static) -> Self {
        let pool = ThreadPoolBuilder::new().num_threads(threads);
        // After a panic, or without threads, `take` reads by itself.
        let pool = pool.thread_name(|_| "read-ahead".into()).panic_handler(drop);
        let pool = (threads > 0).then(|| pool.build().ok()).flatten();
        Self { read: Arc::new(read), pool, queue: VecDeque::new() }
    }

    /// Gives that batch, and starts on those after it. `upcoming` gives the one that is so many
    /// further on, if there is one.
    pub fn take(&mut self, due: Request, upcoming: impl Fn(u64) -> Option<Request>) -> Batch {
        let Some(pool) = &self.pool else { return (self.read)(&due) };
        let passed = self.queue.iter().position(|(request, _)| **request == due);
        let taken = passed.and_then(|passed| self.queue.drain(..=passed).next_back());
        // An epoch has begun, or validation has come between. A lone batch disturbs nothing.
        if taken.is_none() && upcoming(1).is_some() {
            self.queue.clear();
        }
        // One more than there are threads, so that none idles while a batch waits to be taken.
        let further = self.queue.len() as u64 + 1..=pool.current_num_threads() as u64 + 1;
        for request in further.map_while(upcoming).map(Arc::new) {
            // It is weak, so that a batch which was passed over is not read.
            let (read, weak) = (Arc::clone(&self.read), Arc::downgrade(&request));
            let (sender, receiver) = mpsc::channel();
            self.queue.push_back((request, receiver));
            pool.spawn_fifo(move || {
                drop(weak.upgrade().map(|request| sender.send(read(&request))))
            });
        }
        let prepared = taken.as_ref().and_then(|(_, batch)| batch.recv().ok());
        prepared.unwrap_or_else(|| (self.read)(&due))
    }
}
