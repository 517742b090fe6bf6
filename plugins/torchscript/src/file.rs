//! PyTorch writes several formats under the same extensions, and libtorch's complaints about the
//! others name only a missing record.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

const EXPORT: &str = "export the module with `torch.jit.script(model).save(\"net.pt\")`";

/// Refuses all but a TorchScript archive. The message goes on from the file's name.
pub fn check(path: &Path) -> Result<(), String> {
    match other_format(path) {
        Ok(None) => Ok(()),
        Ok(Some(what)) => Err(format!("is {what}")),
        Err(error) => Err(format!("can't be read: {error}")),
    }
}

fn other_format(path: &Path) -> io::Result<Option<String>> {
    if !fs::metadata(path)?.is_file() {
        return Ok(Some(format!("not a file; {EXPORT}")));
    }
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&mut file).take(32).read_to_end(&mut start)?;
    let pickled = || {
        format!(
            "what `torch.save` writes: a state dict or a pickled module, without the code to run \
             it. Load it in Python, and {EXPORT}"
        )
    };
    let unknown = || format!("not a TorchScript module; {EXPORT}");
    let what = match start[..] {
        [b'P', b'K', 3, 4, ..] => {
            let Some(names) = records(file) else {
                return Ok(Some("a damaged archive, perhaps cut short while it was copied".into()));
            };
            let has =
                |record: &str| names.iter().any(|name| name.rsplit('/').next() == Some(record));
            if has("archive_format") || has("serialized_exported_program.json") {
                format!("what `torch.export.save` writes, which libtorch can't train; {EXPORT}")
            } else if has("constants.pkl") {
                return Ok(None);
            } else if has("data.pkl") {
                pickled()
            } else {
                unknown()
            }
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => format!(
            "a safetensors file, which holds weights and no code. Give it as `model.weights`, and \
             {EXPORT}"
        ),
        // The pickle protocol's version, as before PyTorch 1.6.
        [0x80, 2..=5, ..] => pickled(),
        _ if start.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; `git lfs pull` fetches the file itself".into()
        }
        _ => unknown(),
    };
    Ok(Some(what))
}

fn records(file: File) -> Option<Vec<String>> {
    let archive = zip::ZipArchive::new(io::BufReader::new(file)).ok()?;
    Some(archive.file_names().flatten().map(Into::into).collect())
}
