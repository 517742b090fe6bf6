//! Where processes wait for each other, and notice when one of them has died.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{hint, io, ptr, thread};

use memmap2::{MmapOptions, MmapRaw};

use crate::{Error, Result};

/// Ranks in step arrive within this, and then pass without a system call.
const SPINNING: Duration = Duration::from_micros(50);
/// Until then a rank offers its core but stays awake: waking takes as long as a small step.
const YIELDING: Duration = Duration::from_millis(2);
const BETWEEN_SIGNS_OF_LIFE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[repr(C, align(128))]
struct Post {
    /// How many meetings this rank has come to.
    arrivals: AtomicU32,
    /// How many others sleep until it comes.
    sleepers: AtomicU32,
    /// Whether it has locked its byte of the file. The kernel lets go of that when it dies.
    holds_lock: AtomicU32,
    /// What it came to its last two meetings for. It may be at the next while a peer still reads.
    purposes: [AtomicU64; 2],
}

pub struct Barrier {
    posts: MmapRaw,
    rank: usize,
    /// Opened anew, since a lock belongs to the opening, and the ranks inherit a single one.
    locks: Option<File>,
}

impl Barrier {
    pub fn bytes(world_size: usize) -> usize {
        world_size * size_of::<Post>()
    }

    pub fn new(file: &File, rank: usize, world_size: usize) -> io::Result<Self> {
        let posts = MmapOptions::new().len(Self::bytes(world_size)).map_raw(file)?;
        let locks = File::options().write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let barrier = Self { posts, rank, locks: locks.ok() };
        let holds_lock = barrier.lock(libc::F_OFD_SETLK, rank).is_some();
        barrier.posts()[rank].holds_lock.store(holds_lock.into(), SeqCst);
        Ok(barrier)
    }

    /// Returns once every rank has called it as often as this one. It is an error if one came for
    /// another `purpose`.
    pub fn wait(&self, purpose: u64) -> Result<()> {
        let own = &self.posts()[self.rank];
        let turn = own.arrivals.load(SeqCst) as usize % 2;
        own.purposes[turn].store(purpose, SeqCst);
        let before = own.arrivals.fetch_add(1, SeqCst);
        if own.sleepers.load(SeqCst) > 0 {
            futex(&own.arrivals, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
        }
        let start = Instant::now();
        for (rank, post) in self.posts().iter().enumerate() {
            // No rank is ever more than one barrier behind another.
            let is_late = || post.arrivals.load(SeqCst) == before;
            while is_late() {
                match start.elapsed() {
                    waited if waited < SPINNING => hint::spin_loop(),
                    waited if waited < YIELDING => thread::yield_now(),
                    _ if self.has_died(rank) && is_late() => {
                        return Err(Error::new(format!("its peer, rank {rank}, is gone")));
                    }
                    _ => {
                        post.sleepers.fetch_add(1, SeqCst);
                        futex(&post.arrivals, libc::FUTEX_WAIT, before, &BETWEEN_SIGNS_OF_LIFE);
                        post.sleepers.fetch_sub(1, SeqCst);
                    }
                }
            }
            if post.purposes[turn].load(SeqCst) != purpose {
                return Err(Error::new(format!(
                    "rank {rank} is in another collective, or one of another length"
                )));
            }
        }
        Ok(())
    }

    fn has_died(&self, rank: usize) -> bool {
        self.posts()[rank].holds_lock.load(SeqCst) != 0
            && self.lock(libc::F_OFD_GETLK, rank) == Some(libc::F_UNLCK)
    }

    /// Sets or tests the lock on that rank's byte. `None` where the system can't.
    fn lock(&self, command: i32, rank: usize) -> Option<i32> {
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: rank as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a `flock`, which outlives the call.
        let status = unsafe { libc::fcntl(self.locks.as_ref()?.as_raw_fd(), command, &mut lock) };
        (status == 0).then_some(lock.l_type.into())
    }

    fn posts(&self) -> &[Post] {
        let count = self.posts.len() / size_of::<Post>();
        // SAFETY: the map is page-aligned and lives as long as `self`, and holds only atomics.
        unsafe { std::slice::from_raw_parts(self.posts.as_ptr().cast(), count) }
    }
}

/// Every way in which it returns just means "look again".
fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: *const libc::timespec) {
    // SAFETY: the word is borrowed, and the timeout is null or a constant.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, timeout) };
}
