//! NumPy's format for one array.

use bytes::Bytes;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::array::Array;
use crate::error::quoted;
use crate::limits;
use crate::source::{Kind, Numbers, Stored};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const STRUCTURED: &str =
    "structured arrays aren't read; save each field as an array of an NPZ file";

pub(super) fn open(bytes: &Bytes, name: &str) -> Result<Array, String> {
    let mut rest = &bytes[..];
    check_header(rest)?;
    let header = NpyHeader::from_reader(&mut rest)
        .map_err(|error| format!("the NPY header is damaged: {error}"))?;
    let values = bytes.slice_ref(rest);
    let DType::Plain(element) = header.dtype() else {
        return Err(STRUCTURED.into());
    };
    let big_endian = element.endianness() == Endianness::Big;
    let (column_major, shape) = (header.order() == Order::Fortran, header.shape().to_vec());
    let is_text = matches!(element.type_char(), TypeChar::UnicodeStr | TypeChar::ByteStr);
    if !is_text {
        let stored = Stored { kind: kind_of(&element)?, big_endian, column_major, shape };
        return Numbers::view(values, &stored, name).map(Array::Numbers);
    }
    let ([len] | [len, 1]) = shape[..] else {
        return Err(format!(
            "an array of text must have one entry a sample, not the shape {shape:?}"
        ));
    };
    let kind = if element.type_char() == TypeChar::UnicodeStr { Kind::U32 } else { Kind::U8 };
    let stored =
        Stored { kind, big_endian, column_major: false, shape: vec![len, element.size_field()] };
    let units = Numbers::view(values, &stored, name)?;
    let text = |row| {
        let codes = (0..units.width())
            .map(|index| units.bits(row, index) as u32)
            .take_while(|&code| code != 0);
        let text = match kind {
            Kind::U8 => String::from_utf8(codes.map(|code| code as u8).collect()).ok(),
            _ => codes.map(char::from_u32).collect(),
        };
        text.ok_or_else(|| format!("row {row} (counting from 0) is not valid text"))
    };
    (0..units.len).map(text).collect::<Result<_, _>>().map(Array::Texts)
}

/// The parser allocates the length that a header claims, multiplies its sizes unchecked, and
/// takes exponential time over nested brackets.
fn check_header(bytes: &[u8]) -> Result<(), String> {
    let (start, len) = match *bytes.strip_prefix(MAGIC).ok_or("is not an NPY array")? {
        [1, _, low, high, ..] => (10, usize::from(u16::from_le_bytes([low, high]))),
        [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err("the header is truncated".into()),
    };
    if len > limits::NPY_HEADER_BYTES {
        return Err(format!(
            "the header claims {len} bytes; the limit is {}",
            limits::NPY_HEADER_BYTES
        ));
    }
    let header =
        String::from_utf8_lossy(bytes.get(start..start + len).ok_or("the header is truncated")?);
    if header.matches(['(', '{']).count() > 2
        || header.contains("[(")
        || header.matches('[').count() > 1
    {
        return Err(STRUCTURED.into());
    }
    let sizes = header.split(['(', ')']).nth(1).unwrap_or_default();
    let is_size = |size: &&str| !size.is_empty();
    let mut parsed = sizes.split(',').map(|size| size.trim().trim_end_matches('L')).filter(is_size);
    let multiply = |product: u64, size: &str| product.checked_mul(size.parse::<u64>().ok()?.max(1));
    match parsed.try_fold(1, multiply) {
        Some(_) => Ok(()),
        None => Err(format!("the header claims an impossible shape, {}", quoted(sizes))),
    }
}

fn kind_of(element: &TypeStr) -> Result<Kind, String> {
    Ok(match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, 1) => Kind::Bool,
        (TypeChar::Uint, 1) => Kind::U8,
        (TypeChar::Uint, 2) => Kind::U16,
        (TypeChar::Uint, 4) => Kind::U32,
        (TypeChar::Uint, 8) => Kind::U64,
        (TypeChar::Int, 1) => Kind::I8,
        (TypeChar::Int, 2) => Kind::I16,
        (TypeChar::Int, 4) => Kind::I32,
        (TypeChar::Int, 8) => Kind::I64,
        (TypeChar::Float, 2) => Kind::F16,
        (TypeChar::Float, 4) => Kind::F32,
        (TypeChar::Float, 8) => Kind::F64,
        (TypeChar::Object, _) => {
            return Err("holds pickled Python objects, which are never loaded; save it after \
                        `.astype(float)` or `.astype(str)`"
                .into());
        }
        _ => return Err(format!("values of type `{element}` aren't read")),
    })
}
