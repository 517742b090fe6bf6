//! Named tensors to and from safetensors.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use orchestrator_core::options::parts::glob;
use orchestrator_core::run_dir::naming;
use orchestrator_torch_ext::with_bytes;
use orchestrator_vocabulary::listing;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tch::{Kind, Tensor};

const DTYPES: [(Kind, Dtype); 10] = [
    (Kind::Bool, Dtype::BOOL),
    (Kind::Uint8, Dtype::U8),
    (Kind::Int8, Dtype::I8),
    (Kind::Int16, Dtype::I16),
    (Kind::Int, Dtype::I32),
    (Kind::Int64, Dtype::I64),
    (Kind::Half, Dtype::F16),
    (Kind::BFloat16, Dtype::BF16),
    (Kind::Float, Dtype::F32),
    (Kind::Double, Dtype::F64),
];

/// Streams the tensors out one by one; the crate's own writer would first gather them in memory.
pub fn write_tensors<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut tensors: Vec<_> = tensors.collect();
    // Widest first keeps every tensor aligned in the file.
    tensors.sort_by_cached_key(|(name, tensor)| {
        (std::cmp::Reverse(tensor.kind().elt_size_in_bytes()), *name)
    });
    let (mut infos, mut end) = (Vec::new(), 0);
    for (name, tensor) in &tensors {
        let kind = tensor.kind();
        let (_, dtype) = DTYPES.iter().find(|pair| pair.0 == kind).ok_or_else(|| {
            io::Error::other(format!("`{name}` is {kind:?}, which can't be stored"))
        })?;
        let start = end;
        end += tensor.numel() * kind.elt_size_in_bytes();
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        infos.push((
            name.to_string(),
            TensorInfo { dtype: *dtype, shape, data_offsets: (start, end) },
        ));
    }
    let mut header = serde_json::to_vec(&Metadata::new(None, infos).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    tensors.iter().try_for_each(|(_, tensor)| {
        with_bytes(tensor, |bytes| out.write_all(bytes)).map_err(io::Error::other)?
    })
}

/// A file that doesn't start as safetensors do is read no further, however large it is.
fn read_if_plausible(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is neither a file nor a checkpoint's folder"));
    }
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    (&mut file).take(9).read_to_end(&mut bytes)?;
    if bytes.get(8) == Some(&b'{') {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// How closely a file must match.
#[derive(Clone, Copy, Default)]
pub struct Fit<'a> {
    /// Globs over the names to leave out, on both sides.
    pub skip: &'a [String],
    pub allow_missing: bool,
}

/// Copies a file into `targets`, converting dtypes. If anything is missing, extra or misshapen, the
/// error lists it all and nothing is copied.
pub fn load_tensors<'a>(
    path: &Path,
    targets: impl IntoIterator<Item = &'a (String, Tensor)>,
    fit: Fit,
) -> Result<(), String> {
    let bytes = read_if_plausible(path).map_err(|error| naming(path)(error).to_string())?;
    let file = SafeTensors::deserialize(&bytes).map_err(|error| {
        let hint = if bytes.starts_with(b"PK") {
            "; convert what `torch.save` wrote with `safetensors.torch.save_file`"
        } else {
            ""
        };
        format!("{} is not a safetensors file ({error}){hint}", path.display())
    })?;
    let targets: Vec<_> = targets.into_iter().collect();
    let mut unclaimed: BTreeSet<&str> = file.names().into_iter().collect();
    let mut skipped = BTreeSet::new();
    for pattern in fit.skip {
        let matcher = glob("skip", pattern).map_err(|invalid| invalid.message)?;
        let names = unclaimed.iter().copied().chain(targets.iter().map(|(name, _)| name.as_str()));
        let matched: Vec<_> = names.filter(|name| matcher.is_match(name)).collect();
        if matched.is_empty() {
            return Err(format!("the `skip` pattern `{pattern}` matches no tensor"));
        }
        skipped.extend(matched);
    }
    unclaimed.retain(|name| !skipped.contains(name));

    let (mut pairs, mut missing, mut misshapen) = (Vec::new(), Vec::new(), Vec::new());
    for (name, target) in targets.iter().filter(|(name, _)| !skipped.contains(name.as_str())) {
        unclaimed.remove(name.as_str());
        let Ok(stored) = file.tensor(name) else {
            missing.push(name);
            continue;
        };
        let shape: Vec<i64> = stored.shape().iter().map(|size| *size as i64).collect();
        match DTYPES.iter().find(|pair| pair.1 == stored.dtype()) {
            Some((kind, _)) if shape == target.size() => {
                pairs.push((target, stored.data(), shape, *kind))
            }
            Some(_) => misshapen
                .push(format!("`{name}` is {shape:?} in the file and {:?} here", target.size())),
            None => {
                misshapen.push(format!("`{name}` is {:?}, which can't be read", stored.dtype()))
            }
        }
    }
    let problems = [
        (!missing.is_empty() && !fit.allow_missing)
            .then(|| format!("missing from the file: {}", listing(&missing))),
        (!unclaimed.is_empty())
            .then(|| format!("extra in the file: {}", listing(&Vec::from_iter(unclaimed)))),
    ];
    let problems: Vec<_> = problems.into_iter().flatten().chain(misshapen).collect();
    if !problems.is_empty() {
        return Err(format!("{} doesn't fit: {}", path.display(), problems.join("; ")));
    }
    let copy = |(target, bytes, shape, kind): (&Tensor, &[u8], Vec<i64>, Kind)| {
        target.detach().f_copy_(&Tensor::f_from_data_size(bytes, &shape, kind)?)
    };
    pairs.into_iter().try_for_each(copy).map_err(|error| error.to_string())
}
