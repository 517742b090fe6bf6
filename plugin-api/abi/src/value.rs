//! A safe view of [`RawValue`], for both sides of the boundary.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use crate::{RawValue, Str, slice};

/// An `at::Tensor` that lives for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct TensorRef<'a>(NonNull<c_void>, PhantomData<&'a ()>);

impl TensorRef<'_> {
    /// # Safety
    /// `tensor` must be null, or an `at::Tensor` of this process's libtorch that outlives the
    /// result.
    pub unsafe fn new(tensor: *const c_void) -> Option<Self> {
        NonNull::new(tensor.cast_mut()).map(|tensor| Self(tensor, PhantomData))
    }

    pub fn as_ptr(self) -> *const c_void {
        self.0.as_ptr()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ArrayRef<'a> {
    pub dtype: u32,
    pub shape: &'a [i64],
    pub bytes: &'a [u8],
}

#[derive(Clone, Debug, Default)]
pub struct Value<'a> {
    pub number: f64,
    pub weight: f64,
    pub text: &'a str,
    pub texts: Option<Vec<&'a str>>,
    pub array: Option<ArrayRef<'a>>,
    pub tensor: Option<TensorRef<'a>>,
    pub weights: Option<TensorRef<'a>>,
}

impl<'a> Value<'a> {
    pub fn number(number: f64) -> Self {
        Self { number, weight: 1.0, ..Self::default() }
    }

    pub fn text(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn texts<S: AsRef<str> + ?Sized + 'a>(texts: impl IntoIterator<Item = &'a S>) -> Self {
        Self { texts: Some(texts.into_iter().map(AsRef::as_ref).collect()), ..Self::default() }
    }

    pub fn array(array: ArrayRef<'a>) -> Self {
        Self { array: Some(array), ..Self::default() }
    }

    /// The result points into `self`'s data and into `texts`, which it overwrites.
    pub fn to_raw(&self, texts: &mut Vec<Str>) -> RawValue {
        texts.clear();
        texts.extend(self.texts.iter().flatten().map(|text| Str::new(text)));
        let array = self.array.unwrap_or(ArrayRef { dtype: 0, shape: &[], bytes: &[] });
        RawValue {
            size: size_of::<RawValue>(),
            number: self.number,
            weight: self.weight,
            text: Str::new(self.text),
            texts: if self.texts.is_some() { texts.as_ptr() } else { ptr::null() },
            text_count: texts.len(),
            bytes: if self.array.is_some() { array.bytes.as_ptr() } else { ptr::null() },
            byte_count: array.bytes.len(),
            shape: array.shape.as_ptr(),
            dimensions: array.shape.len() as u32,
            dtype: array.dtype,
            tensor: self.tensor.map_or(ptr::null(), TensorRef::as_ptr),
            weights: self.weights.map_or(ptr::null(), TensorRef::as_ptr),
        }
    }

    /// # Safety
    /// Every pointer in `raw` must be as its field describes, and stay so for `'a`.
    pub unsafe fn from_raw(raw: &RawValue) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let texts = slice(raw.texts, raw.text_count).iter().map(|text| text.as_str());
            Self {
                number: raw.number,
                weight: raw.weight,
                text: raw.text.as_str(),
                texts: (!raw.texts.is_null()).then(|| texts.collect()),
                array: (!raw.bytes.is_null()).then(|| ArrayRef {
                    dtype: raw.dtype,
                    shape: slice(raw.shape, raw.dimensions as usize),
                    bytes: slice(raw.bytes, raw.byte_count),
                }),
                tensor: TensorRef::new(raw.tensor),
                weights: TensorRef::new(raw.weights),
            }
        }
    }
}
