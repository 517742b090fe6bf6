//! A safetensors file into named tensors: all of it, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, UncheckedAdvice};
use orchestrator_config::options::parts::glob;
use orchestrator_store::checkpoint::weight_files;
use orchestrator_store::files::naming;
use orchestrator_vocabulary::listing;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tch::{Kind, TchError, Tensor};

use super::files::DTYPES;
use crate::parts::{Alias, Named, Weights, names_of};

/// How closely a file must match.
#[derive(Clone, Copy, Default)]
pub struct Fit<'a> {
    /// Globs over the names to leave out, on both sides.
    pub skip: &'a [String],
    pub allow_missing: bool,
    /// The file needs only one of a tied tensor's names.
    pub aliases: &'a [Alias],
}

impl<'a> Fit<'a> {
    /// For a file that must have every tensor, and no other.
    pub fn exact(weights: &'a Weights) -> Self {
        Self { aliases: &weights.aliases, ..Self::default() }
    }
}

/// `path` is a file or a checkpoint's folder.
pub fn load_weights(path: &Path, weights: &Weights, fit: Fit) -> Result<(), String> {
    load_tensors(&weight_files(path), weights.all(), fit)
}

/// The tensors whose names start with `prefix`, under the rest of their names.
pub fn read_tensors(path: &Path, prefix: &str) -> Result<Named, String> {
    let bytes = map(path)?;
    let file = parse(path, &bytes)?;
    let own = file.iter().filter_map(|(name, stored)| Some((name.strip_prefix(prefix)?, stored)));
    let named = own.map(|(name, stored)| read(&stored).map(|tensor| (name.to_owned(), tensor)));
    named.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

fn parse<'a>(path: &Path, bytes: &'a [u8]) -> Result<SafeTensors<'a>, String> {
    SafeTensors::deserialize(bytes).map_err(|error| {
        let hint = if bytes.starts_with(b"PK") {
            "; convert what `torch.save` wrote with `safetensors.torch.save_file`"
        } else {
            ""
        };
        format!("{} is not a safetensors file ({error}){hint}", path.display())
    })
}

/// Copies the files, as one, into `targets`, each in its own type and on its own device. If anything is
/// missing, extra or doesn't fit, the error lists it all and nothing is copied.
pub fn load_tensors<'a>(
    paths: &[PathBuf],
    targets: impl IntoIterator<Item = &'a (String, Tensor)>,
    fit: Fit,
) -> Result<(), String> {
    let contents: Vec<_> = paths.iter().map(|path| map(path)).collect::<Result<_, _>>()?;
    let mut file = BTreeMap::new();
    for (path, bytes) in paths.iter().zip(&contents) {
        file.extend(parse(path, bytes)?.tensors());
    }
    let targets: Vec<_> = targets.into_iter().collect();
    let own_names = targets.iter().flat_map(|(name, _)| names_of(name, fit.aliases));
    let own_names: BTreeSet<&str> = own_names.collect();
    let file_names: BTreeSet<&str> = file.keys().map(String::as_str).collect();
    let skipped = matching(fit.skip, &(&own_names | &file_names))?;

    let (mut pairs, mut missing, mut misfits) = (Vec::new(), Vec::new(), Vec::new());
    for (name, target) in &targets {
        let names = names_of(name, fit.aliases).filter(|name| !skipped.contains(name));
        let names: Vec<_> = names.collect();
        let mut found = names.iter().filter_map(|name| Some((*name, file.get(*name)?.clone())));
        let Some((first, stored)) = found.next() else {
            missing.extend(names.first().copied());
            continue;
        };
        misfits.extend(check(&stored, target).err().map(|why| format!("`{first}` {why}")));
        misfits.extend(found.filter(|(_, other)| *other != stored).map(|(other, _)| {
            format!("`{first}` and `{other}` are one tensor here, and differ in the file")
        }));
        pairs.push((target, stored));
    }
    let extra = Vec::from_iter(&(&file_names - &own_names) - &skipped);
    let problems = [
        (!missing.is_empty() && !fit.allow_missing)
            .then(|| format!("missing from the file: {}", listing(&missing))),
        (!extra.is_empty()).then(|| format!("extra in the file: {}", listing(&extra))),
    ];
    let problems: Vec<_> = problems.into_iter().flatten().chain(misfits).collect();
    if !problems.is_empty() {
        return Err(format!("{} doesn't fit: {}", paths[0].display(), problems.join("; ")));
    }
    let copy = |(target, stored): (&Tensor, TensorView)| {
        let values = read(&stored)?;
        contents.iter().for_each(release);
        target.detach().f_copy_(&values)
    };
    pairs.into_iter().try_for_each(copy).map_err(|error| error.to_string())
}

/// The ranks of a machine then share its pages, and only what is used is read.
#[allow(unsafe_code)]
fn map(path: &Path) -> Result<Mmap, String> {
    let open = || match fs::metadata(path)?.is_file() {
        // SAFETY: a checkpoint is replaced and never rewritten, and the map lasts only for the load.
        true => unsafe { Mmap::map(&File::open(path)?) },
        false => Err(io::Error::other("it is neither a file nor a checkpoint's folder")),
    };
    open().map_err(|error| naming(path)(error).to_string())
}

/// What has been read no longer counts as this process's memory.
#[allow(unsafe_code)]
fn release(file: &Mmap) {
    // SAFETY: a file's pages come back as they were when they are read again.
    let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
}

fn matching<'a>(
    patterns: &[String],
    names: &BTreeSet<&'a str>,
) -> Result<BTreeSet<&'a str>, String> {
    let mut matched = BTreeSet::new();
    for pattern in patterns {
        let matcher = glob("skip", pattern).map_err(|invalid| invalid.message)?;
        let mut found = names.iter().filter(|name| matcher.is_match(name)).peekable();
        if found.peek().is_none() {
            return Err(format!("the `skip` pattern `{pattern}` matches no tensor"));
        }
        matched.extend(found);
    }
    Ok(matched)
}

/// The message goes on from the tensor's name.
fn check(stored: &TensorView, target: &Tensor) -> Result<(), String> {
    let (shape, kind) = (shape_of(stored), target.kind());
    if shape != target.size() {
        return Err(format!("is {shape:?} in the file and {:?} here", target.size()));
    }
    if DTYPES.contains(&(kind, stored.dtype())) {
        return Ok(());
    }
    match read(stored).and_then(|values| survive(&values, kind)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("has values that its type here, {kind:?}, can't hold")),
        Err(_) => Err(format!("is {:?}, which can't be read", stored.dtype())),
    }
}

/// Floats may be rounded, but must stay finite. Whole numbers must be exact.
fn survive(values: &Tensor, kind: Kind) -> Result<bool, TchError> {
    let converted = values.f_to_kind(kind)?;
    match converted.is_floating_point() {
        true => converted.f_isfinite()?.f_equal(&values.f_isfinite()?),
        false => converted.f_to_kind(Kind::Double)?.f_equal(&values.f_to_kind(Kind::Double)?),
    }
}

fn shape_of(stored: &TensorView) -> Vec<i64> {
    stored.shape().iter().map(|size| *size as i64).collect()
}

/// On the CPU. Types that libtorch can hardly compute in are widened.
fn read(stored: &TensorView) -> Result<Tensor, TchError> {
    let as_kind = |kind| Tensor::f_from_data_size(stored.data(), &shape_of(stored), kind);
    let unsigned = |kind, mask: i64| as_kind(kind)?.f_to_kind(Kind::Int64)?.f_bitwise_and(mask);
    match stored.dtype() {
        Dtype::F8_E5M2 => as_kind(Kind::Float8e5m2)?.f_to_kind(Kind::Float),
        Dtype::F8_E4M3 => as_kind(Kind::Float8e4m3fn)?.f_to_kind(Kind::Float),
        Dtype::U16 => unsigned(Kind::Int16, u16::MAX.into()),
        Dtype::U32 => unsigned(Kind::Int, u32::MAX.into()),
        dtype => match DTYPES.iter().find(|pair| pair.1 == dtype) {
            Some((kind, _)) => as_kind(*kind),
            None => Err(TchError::Kind(format!("{dtype:?}"))),
        },
    }
}
