//! A checkpoint from one node's disk to another's. The receiver asks for each piece, so neither
//! holds more than one in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use orchestrator_install::StartError;
use orchestrator_store::checkpoint::{Checkpoint, Contents, Manifest, Store};
use orchestrator_store::files::naming;

use super::link::Link;
use super::protocol::Message;

const CHUNK_BYTES: u64 = 8 << 20;

/// Answers reads until the other node is done.
pub fn serve(link: &Link, checkpoint: Option<&Checkpoint>) -> Result<(), StartError> {
    loop {
        let (name, offset) = match link.receive(|| Ok(()))? {
            Message::Read { name, offset } => (name, offset),
            Message::Done => return Ok(()),
            _ => return Err(link.out_of_turn()),
        };
        let holder = checkpoint.filter(|checkpoint| checkpoint.manifest.has_file(&name));
        let path = holder.ok_or_else(|| link.out_of_turn())?.path.join(name);
        link.send(match read_chunk(&path, offset) {
            Ok(bytes) => Message::Chunk(bytes),
            Err(error) => Message::Refused(naming(&path)(error).to_string()),
        });
    }
}

fn read_chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(CHUNK_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The caller says when it is done.
pub fn fetch(link: &Link, manifest: &Manifest, store: &Store) -> io::Result<()> {
    let is_plain = |name: &String| Path::new(name).file_name() == Some(name.as_ref());
    match manifest.file_names().iter().all(is_plain) {
        true => store.import(&Remote { link, manifest }),
        false => Err(io::Error::other("it names a file outside its folder")),
    }
}

struct Remote<'a> {
    link: &'a Link,
    manifest: &'a Manifest,
}

impl Contents for Remote<'_> {
    fn manifest(&self) -> Manifest {
        self.manifest.clone()
    }

    fn file_names(&self) -> Vec<String> {
        self.manifest.file_names()
    }

    fn write_file(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        let failed = |error: StartError| io::Error::other(error.to_string());
        for offset in (0..).step_by(CHUNK_BYTES as usize) {
            self.link.send(Message::Read { name: name.to_owned(), offset });
            let Message::Chunk(bytes) = self.link.receive(|| Ok(())).map_err(failed)? else {
                return Err(failed(self.link.out_of_turn()));
            };
            out.write_all(&bytes)?;
            if (bytes.len() as u64) < CHUNK_BYTES {
                break;
            }
        }
        Ok(())
    }
}
