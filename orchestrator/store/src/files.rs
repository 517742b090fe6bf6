//! Reading, writing and locking files, with errors that name them.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// Adds the path to an error, which the standard library leaves out.
pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Replaces a file whole or not at all.
pub fn replace_file(path: &Path, contents: &str) -> io::Result<()> {
    let beside =
        path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
    let write = || {
        let mut file = File::create(&beside)?;
        file.write_all(contents.as_bytes())?;
        file.sync_data()?;
        fs::rename(&beside, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&beside))).map_err(naming(path))
}

/// Whether someone holds that file's lock. Looking takes a shared lock for a moment, which
/// [`try_lock_after_readers`] waits for.
pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Gives up at once only for an exclusive holder.
pub(crate) fn try_lock_after_readers(lock: &File) -> Result<(), TryLockError> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => lock.try_lock_shared()?,
            other => return other,
        }
        lock.unlock().map_err(TryLockError::Error)?;
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// If it isn't, the caller now holds it.
pub(crate) fn is_taken(lock: &File) -> bool {
    matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
}
