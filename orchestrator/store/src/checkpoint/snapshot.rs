//! The state copied into memory that the supervisor owns, so that it outlives every worker.
//!
//! Two regions take turns, so one is whole while the other is being written. A region is a header
//! (commit + 1, or 0 while it is torn; where the index starts; its length; whether it is pinned),
//! the files, and the index. A third region holds what never changes, such as frozen parameters,
//! and is written once.
//!
//! A pinned snapshot is due to become a checkpoint. It stays until it has, so that another process
//! can finish a save whose writer has died.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Contents, Manifest};

const PIN_AT: u64 = 24;
const HEADER_BYTES: u64 = 32;

type Index = (Manifest, Vec<(String, Vec<Span>)>);
/// A part of a file, and whether it lies among the constants.
type Span = (Range<u64>, bool);

pub struct Snapshots(pub [File; 3]);

/// A whole one.
pub struct Snapshot<'a> {
    region: &'a File,
    constants: &'a File,
    index: Index,
}

impl Snapshots {
    pub fn write(&self, contents: &dyn Contents) -> io::Result<()> {
        let [first, second, constants] = &self.0;
        let region = std::cmp::min_by_key(first, second, |it| (is_pinned(it), header(it)[0]));
        region.write_all_at(&[0; 8], 0)?;
        let mut out = BufWriter::with_capacity(1 << 16, Appender { region, end: HEADER_BYTES });
        let end = |out: &BufWriter<Appender>| out.get_ref().end + out.buffer().len() as u64;
        let mut index: Index = (contents.manifest(), Vec::new());
        let (has_constants, mut constants_end) = (self.newest_commit().is_some(), 0);
        for name in contents.file_names() {
            let mut spans = Vec::<Span>::new();
            for piece in contents.pieces(&name)? {
                let span = if let Some(bytes) = piece.constant_bytes {
                    if !has_constants {
                        (piece.write)(&mut Appender { region: constants, end: constants_end })?;
                    }
                    constants_end += bytes;
                    (constants_end - bytes..constants_end, true)
                } else {
                    let start = end(&out);
                    (piece.write)(&mut out)?;
                    (start..end(&out), false)
                };
                match spans.last_mut() {
                    Some(last) if last.1 == span.1 => last.0.end = span.0.end,
                    _ => spans.push(span),
                }
            }
            index.1.push((name, spans));
        }
        let start = end(&out);
        serde_json::to_writer(&mut out, &index)?;
        out.flush()?;
        region.write_all_at([start, end(&out) - start].map(u64::to_le_bytes).as_flattened(), 8)?;
        region.write_all_at(&(index.0.progress.commit + 1).to_le_bytes(), 0)
    }

    pub fn newest_commit(&self) -> Option<u64> {
        self.0[..2].iter().map(|region| header(region)[0]).max()?.checked_sub(1)
    }

    pub fn newest(&self) -> io::Result<Option<Snapshot<'_>>> {
        self.newest_region().map(|region| self.open(region)).transpose()
    }

    /// Only while no other is pinned.
    pub fn pin_newest(&self) -> io::Result<()> {
        self.newest_region().ok_or(io::ErrorKind::NotFound)?.write_all_at(&[1], PIN_AT)
    }

    /// Gives the pinned snapshot to `save`, if there is one. It stays pinned if that fails.
    pub fn save_pinned<R>(
        &self,
        save: impl FnOnce(&dyn Contents) -> io::Result<R>,
    ) -> io::Result<()> {
        let Some(region) = self.0[..2].iter().find(|it| is_pinned(it)) else { return Ok(()) };
        save(&self.open(region)?)?;
        region.write_all_at(&[0], PIN_AT)
    }

    fn newest_region(&self) -> Option<&File> {
        self.0[..2].iter().filter(|it| header(it)[0] > 0).max_by_key(|it| header(it)[0])
    }

    fn open<'a>(&'a self, region: &'a File) -> io::Result<Snapshot<'a>> {
        let [_, start, length, _] = header(region);
        let mut index = vec![0; length as usize];
        region.read_exact_at(&mut index, start)?;
        Ok(Snapshot { region, constants: &self.0[2], index: serde_json::from_slice(&index)? })
    }
}

fn header(region: &File) -> [u64; 4] {
    let mut words = [[0; 8]; 4];
    region
        .read_exact_at(words.as_flattened_mut(), 0)
        .map_or([0; 4], |()| words.map(u64::from_le_bytes))
}

fn is_pinned(region: &File) -> bool {
    header(region)[3] > 0
}

/// Writes at its own offset: every process shares the descriptor's.
struct Appender<'a> {
    region: &'a File,
    end: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.region.write_at(bytes, self.end)?;
        self.end += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Contents for Snapshot<'_> {
    fn manifest(&self) -> Manifest {
        self.index.0.clone()
    }

    fn file_names(&self) -> Vec<String> {
        self.index.1.iter().map(|(name, _)| name.clone()).collect()
    }

    fn write_file(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        let place =
            self.index.1.iter().find(|(each, _)| each == name).ok_or(io::ErrorKind::NotFound)?;
        place.1.iter().try_for_each(|(range, is_constant)| {
            let region = if *is_constant { self.constants } else { self.region };
            crate::rows::copy_range(region, range.clone(), out)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::{Origin, Piece};
    use crate::progress::Progress;

    struct Fake {
        commit: u64,
        dies: bool,
    }

    impl Contents for Fake {
        fn manifest(&self) -> Manifest {
            Manifest::new(
                Progress { commit: self.commit, ..Progress::default() },
                Origin::default(),
            )
        }

        fn file_names(&self) -> Vec<String> {
            vec!["weights".into()]
        }

        fn write_file(&self, _: &str, out: &mut dyn Write) -> io::Result<()> {
            out.write_all(&[self.commit as u8; 100_000])?;
            if self.dies { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
        }
    }

    /// Its file has constant bytes between those of its commit, unless it has changed them.
    struct PartlyFrozen {
        commit: u64,
        is_changed: bool,
    }

    impl Contents for PartlyFrozen {
        fn manifest(&self) -> Manifest {
            Fake { commit: self.commit, dies: false }.manifest()
        }

        fn file_names(&self) -> Vec<String> {
            vec!["weights".into()]
        }

        fn write_file(&self, _: &str, _: &mut dyn Write) -> io::Result<()> {
            unreachable!("a snapshot takes pieces")
        }

        fn pieces(&self, _: &str) -> io::Result<Vec<Piece<'_>>> {
            let piece = |byte: u8| {
                let is_constant = byte > 0 && !self.is_changed;
                let write = move |out: &mut dyn Write| {
                    assert!(!is_constant || self.commit == 0, "it is copied again");
                    out.write_all(&[byte + self.commit as u8; 2])
                };
                Piece { constant_bytes: is_constant.then_some(2), write: Box::new(write) }
            };
            Ok([0, 10, 20, 0, 30].map(piece).into())
        }
    }

    #[test]
    fn constants_are_copied_once_and_come_back_in_their_places() {
        let snapshots = Snapshots([(); 3].map(|()| tempfile::tempfile().unwrap()));
        for (commit, is_changed, expected) in [
            (0, false, [0, 10, 20, 0, 30]),
            (1, false, [1, 10, 20, 1, 30]),
            (2, true, [2, 12, 22, 2, 32]),
        ] {
            snapshots.write(&PartlyFrozen { commit, is_changed }).unwrap();
            let mut bytes = Vec::new();
            snapshots.newest().unwrap().unwrap().write_file("weights", &mut bytes).unwrap();
            assert_eq!(bytes, expected.map(|byte| [byte; 2]).concat());
        }
    }

    #[test]
    fn a_pinned_snapshot_outlasts_later_ones_until_it_is_saved() {
        let snapshots = Snapshots([(); 3].map(|()| tempfile::tempfile().unwrap()));
        let write = |commit| snapshots.write(&Fake { commit, dies: false }).unwrap();
        write(1);
        snapshots.pin_newest().unwrap();
        (2..5).for_each(write);
        assert_eq!(snapshots.newest_commit(), Some(4));
        snapshots.save_pinned(|_| Err::<(), _>(io::ErrorKind::StorageFull.into())).unwrap_err();
        let mut bytes = Vec::new();
        for _ in 0..2 {
            snapshots.save_pinned(|pinned| pinned.write_file("weights", &mut bytes)).unwrap();
        }
        assert_eq!(bytes, [1; 100_000]);
    }

    #[test]
    fn a_torn_snapshot_leaves_the_one_before_whole() {
        let snapshots = Snapshots([(); 3].map(|()| tempfile::tempfile().unwrap()));
        assert_eq!(snapshots.newest_commit(), None);
        for commit in 0..3 {
            snapshots.write(&Fake { commit, dies: false }).unwrap();
        }
        snapshots.write(&Fake { commit: 3, dies: true }).unwrap_err();
        let (newest, mut bytes) = (snapshots.newest().unwrap().unwrap(), Vec::new());
        newest.write_file("weights", &mut bytes).unwrap();
        assert_eq!((newest.manifest().progress.commit, bytes), (2, vec![2; 100_000]));
    }
}
