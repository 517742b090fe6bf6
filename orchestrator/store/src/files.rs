//! Reading, writing and locking files, with errors that name them.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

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

/// If it isn't, the caller now holds it.
pub(crate) fn is_taken(lock: &File) -> bool {
    matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
}
