//! Joins files of weights into one, a tensor at a time, since they may be larger than memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use orchestrator_store::files::naming;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

pub struct Weights {
    /// Each with the place where its tensors start.
    files: Vec<(File, u64)>,
    /// Each with its file's number.
    tensors: BTreeMap<String, (usize, TensorInfo)>,
}

impl Weights {
    pub fn open(paths: &[PathBuf]) -> io::Result<Self> {
        let (mut files, mut tensors) = (Vec::new(), BTreeMap::new());
        for (number, path) in paths.iter().enumerate() {
            let file = File::open(path).map_err(naming(path))?;
            let unreadable = || naming(path)(io::Error::other("it is no whole safetensors file"));
            let (header, start) = header_of(&file).ok_or_else(unreadable)?;
            let own = header.tensors().into_iter();
            tensors.extend(own.map(|(name, info)| (name, (number, info.clone()))));
            files.push((file, start));
        }
        Ok(Self { files, tensors })
    }

    /// Refuses other names or shapes than those of the run's `own`.
    pub fn check_like(&self, own: &Self) -> io::Result<()> {
        let shapes = |name| [self, own].map(|it| it.tensors.get(name).map(|(_, info)| &info.shape));
        for name in own.tensors.keys().chain(self.tensors.keys()) {
            let message = match shapes(name) {
                [None, _] => format!("it lacks the model's `{name}`"),
                [_, None] => format!("it has `{name}`, which the model lacks"),
                [Some(its), Some(own)] if its != own => {
                    format!("its `{name}` has the shape {its:?}, and the model's {own:?}")
                }
                _ => continue,
            };
            return Err(io::Error::other(message));
        }
        Ok(())
    }

    pub fn write(&self, out: &mut File) -> io::Result<()> {
        // Widest first keeps every tensor aligned in the file.
        let mut tensors = Vec::from_iter(&self.tensors);
        tensors.sort_by_key(|(_, (_, info))| Reverse(info.dtype.bitsize()));
        let (mut header, mut end) = (json!({ "__metadata__": { "format": "pt" } }), 0);
        for (name, (_, info)) in &tensors {
            let start = end;
            end += info.data_offsets.1 - info.data_offsets.0;
            header[name] = json!(TensorInfo { data_offsets: (start, end), ..info.clone() });
        }
        let mut header = header.to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        out.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
        for (_, (number, TensorInfo { data_offsets: (from, to), .. })) in tensors {
            let (mut file, start) = (&self.files[*number].0, self.files[*number].1);
            let length = (to - from) as u64;
            file.seek(SeekFrom::Start(start + *from as u64))?;
            if io::copy(&mut file.take(length), out)? < length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}

fn header_of(mut file: &File) -> Option<(Metadata, u64)> {
    let mut length = [0; 8];
    file.read_exact(&mut length).ok()?;
    let length = Some(u64::from_le_bytes(length)).filter(|it| *it <= MOST_HEADER_BYTES)?;
    let header: Metadata = serde_json::from_reader(io::BufReader::new(file.take(length))).ok()?;
    let bytes = file.metadata().ok()?.len().checked_sub(8 + length)?;
    (bytes == header.data_len() as u64).then_some((header, 8 + length))
}
