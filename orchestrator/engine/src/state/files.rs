//! Named tensors to safetensors.

use std::io;

use orchestrator_store::checkpoint::Piece;
use orchestrator_torch_ext::with_bytes;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use tch::{Kind, Tensor};

pub(super) const DTYPES: [(Kind, Dtype); 10] = [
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
/// Each comes with whether it is constant.
pub fn pieces<'a>(
    tensors: impl Iterator<Item = (&'a str, &'a Tensor, bool)>,
) -> io::Result<Vec<Piece<'a>>> {
    let mut tensors: Vec<_> = tensors.collect();
    // Widest first keeps every tensor aligned in the file.
    tensors.sort_by_cached_key(|(name, tensor, _)| {
        (std::cmp::Reverse(tensor.kind().elt_size_in_bytes()), *name)
    });
    let (mut infos, mut end) = (Vec::new(), 0);
    for (name, tensor, _) in &tensors {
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
    header.splice(..0, (header.len() as u64).to_le_bytes());
    let header = Piece { constant_bytes: None, write: Box::new(move |out| out.write_all(&header)) };
    let piece = |(_, tensor, is_constant): (_, &'a Tensor, bool)| Piece {
        constant_bytes: is_constant
            .then(|| (tensor.numel() * tensor.kind().elt_size_in_bytes()) as u64),
        write: Box::new(move |out| {
            // SAFETY: only the loop's thread changes committed tensors, and it is either this
            // thread, or kept from them by the freeze.
            #[allow(unsafe_code)]
            unsafe { with_bytes(tensor, |bytes| out.write_all(bytes)) }.map_err(io::Error::other)?
        }),
    };
    Ok([header].into_iter().chain(tensors.into_iter().map(piece)).collect())
}
