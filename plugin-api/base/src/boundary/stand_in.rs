//! A host for tests: it offers a hook fixed values, and keeps what the hook puts.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use orchestrator_abi::{self as abi, ArrayRef, Moment, RawValue, Str, TensorRef, Value, topic};

use super::Call;
use crate::{DType, Result};

/// Lets this crate keep a tensor without libtorch.
pub trait OwnedTensor {
    fn lend(&self) -> Option<TensorRef<'_>>;
}

pub type Adopt = fn(TensorRef) -> Rc<dyn OwnedTensor>;

/// A [`Value`] that owns its data.
#[derive(Clone, Default)]
pub struct Owned {
    pub number: f64,
    pub weight: f64,
    pub text: String,
    pub texts: Option<Vec<String>>,
    pub array: Option<(u32, Vec<i64>, Vec<u8>)>,
    pub tensor: Option<Rc<dyn OwnedTensor>>,
    pub weights: Option<Rc<dyn OwnedTensor>>,
}

impl Owned {
    pub fn number(number: f64) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn text(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn texts<S: ToString>(texts: impl IntoIterator<Item = S>) -> Self {
        let texts = texts.into_iter().map(|text| text.to_string()).collect();
        Self { texts: Some(texts), ..Self::default() }
    }

    pub fn array(dtype: DType, shape: &[i64], bytes: impl IntoIterator<Item = u8>) -> Self {
        let array = (dtype as u32, shape.to_vec(), bytes.into_iter().collect());
        Self { array: Some(array), ..Self::default() }
    }

    fn of(value: &Value, adopt: Option<Adopt>) -> Self {
        Self {
            number: value.number,
            weight: value.weight,
            text: value.text.to_owned(),
            texts: value.texts.as_ref().and_then(|texts| Self::texts(texts).texts),
            array: value.array.map(|array| (array.dtype, array.shape.into(), array.bytes.into())),
            tensor: adopt.and_then(|adopt| value.tensor.map(adopt)),
            weights: adopt.and_then(|adopt| value.weights.map(adopt)),
        }
    }

    fn lend(&self) -> Value<'_> {
        let array = self.array.as_ref();
        Value {
            number: self.number,
            weight: self.weight,
            text: &self.text,
            texts: self.texts.as_ref().and_then(|texts| Value::texts(texts).texts),
            array: array.map(|(dtype, shape, bytes)| ArrayRef { dtype: *dtype, shape, bytes }),
            tensor: self.tensor.as_ref().and_then(|tensor| tensor.lend()),
            weights: self.weights.as_ref().and_then(|weights| weights.lend()),
        }
    }
}

/// What a hook put: each a topic, a name and a value.
pub type Puts = Vec<(u32, String, Owned)>;

/// All that one call offers.
#[derive(Clone, Default)]
pub struct Offer {
    pub event: u32,
    pub phase: u32,
    pub epoch: u64,
    pub step: u64,
    pub batch: u64,
    pub count: u64,
    pub stage: String,
    pub leader: bool,
    pub values: BTreeMap<(u32, String), Owned>,
}

struct Context<'a> {
    offer: &'a Offer,
    adopt: Option<Adopt>,
    value: Option<RawValue>,
    texts: Vec<Str>,
    puts: Puts,
}

impl Offer {
    pub fn set(&mut self, topic: u32, name: &str, value: Owned) {
        self.values.insert((topic, name.to_owned()), value);
    }

    /// Without `adopt`, tensors that are put aren't kept.
    pub fn to<R>(
        &self,
        adopt: Option<Adopt>,
        hook: impl FnOnce(&Call) -> Result<R>,
    ) -> Result<(R, Puts)> {
        let moment = Moment {
            size: size_of::<Moment>(),
            event: self.event,
            phase: self.phase,
            epoch: self.epoch,
            step: self.step,
            batch: self.batch,
            count: self.count,
            stage: Str::new(&self.stage),
            leader: self.leader.into(),
            reserved: 0,
        };
        let mut context =
            Context { offer: self, adopt, value: None, texts: Vec::new(), puts: Vec::new() };
        let raw = abi::Call {
            size: size_of::<abi::Call>(),
            context: (&raw mut context).cast(),
            moment: &moment,
            get,
            put,
            fail,
        };
        // SAFETY: `raw`, and all that it points at, outlive the hook.
        let result = hook(&unsafe { Call::new(&raw) })?;
        Ok((result, context.puts))
    }

    fn get(&self, topic: u32, name: &str, index: u64) -> Option<Value<'_>> {
        let of_topic = self.values.keys().filter(|(each, _)| *each == topic);
        match (topic, name) {
            _ if index > 0 => None,
            (topic::PLOTTED, _) => Some(Value::default()),
            (_, "") => Some(Value::texts(of_topic.map(|(_, name)| name))),
            _ => self.values.get(&(topic, name.to_owned())).map(Owned::lend),
        }
    }
}

unsafe extern "C" fn get(context: *mut c_void, topic: u32, name: Str, at: u64) -> *const RawValue {
    // SAFETY: `Call` passes back our context, with a live name.
    let (context, name) = unsafe { (&mut *context.cast::<Context>(), name.as_str()) };
    let value = context.offer.get(topic, name, at);
    context.value = value.map(|value| value.to_raw(&mut context.texts));
    context.value.as_ref().map_or(ptr::null(), ptr::from_ref)
}

unsafe extern "C" fn put(context: *mut c_void, topic: u32, name: Str, value: *const RawValue) {
    // SAFETY: as in `get`, with a live value of this very version.
    let (context, name, value) =
        unsafe { (&mut *context.cast::<Context>(), name.as_str(), Value::from_raw(&*value)) };
    context.puts.push((topic, name.to_owned(), Owned::of(&value, context.adopt)));
}

/// Never called: in a test, errors and panics reach the caller as they are.
extern "C" fn fail(_: *mut c_void, _: *const abi::Fault) {}
