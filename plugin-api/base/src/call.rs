//! Safe access to the host during one hook.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;

use orchestrator_abi::{self as abi, Growing, Moment, RawValue, Str, Value};

use crate::Phase;

pub struct Call<'a> {
    raw: abi::Call,
    moment: Moment,
    hook: PhantomData<&'a ()>,
    /// Borrowed while a value of the host's is being read, which the next `get` or `put` would
    /// end.
    texts: RefCell<Vec<Str>>,
}

impl Call<'_> {
    /// # Safety
    /// `raw` must be the host's argument to a hook that outlasts the result.
    pub(crate) unsafe fn new(raw: *const abi::Call) -> Self {
        // SAFETY: the caller's promise; the host keeps the moment alive for the whole call.
        let read =
            unsafe { abi::Call::read(raw).and_then(|raw| Some((Moment::read(raw.moment)?, raw))) };
        let (moment, raw) = read.expect("no host's call is shorter than that of version 1.0");
        Self { raw, moment, hook: PhantomData, texts: RefCell::default() }
    }

    pub fn moment(&self) -> &Moment {
        &self.moment
    }

    pub fn phase(&self) -> Option<Phase> {
        let code = self.moment.phase;
        (code != 0).then(|| Phase::from_code(code).unwrap_or(Phase::Test))
    }

    pub fn stage(&self) -> Option<&str> {
        // SAFETY: the host keeps it alive for the whole call.
        Some(unsafe { self.moment().stage.as_str() }).filter(|stage| !stage.is_empty())
    }

    pub fn get<R>(
        &self,
        topic: u32,
        name: &str,
        index: u64,
        read: impl FnOnce(Value) -> Option<R>,
    ) -> Option<R> {
        let _reading = self.texts.borrow_mut();
        // SAFETY: the value is valid until the next `get` or `put`, which the borrow rules out.
        read(unsafe {
            let raw = (self.raw.get)(self.raw.context, topic, Str::new(name), index);
            Value::from_raw(&RawValue::read(raw)?)
        })
    }

    pub fn put(&self, topic: u32, name: &str, value: &Value) {
        let mut texts = self.texts.borrow_mut();
        let raw = value.to_raw(&mut texts);
        // SAFETY: all that `raw` points at outlives the call.
        unsafe { (self.raw.put)(self.raw.context, topic, Str::new(name), &raw) }
    }

    pub fn number(&self, topic: u32, name: &str) -> Option<f64> {
        self.get(topic, name, 0, |value| Some(value.number))
    }

    pub fn text(&self, topic: u32, name: &str) -> Option<String> {
        self.get(topic, name, 0, |value| Some(value.text.to_owned()))
    }

    pub fn texts(&self, topic: u32, name: &str) -> Option<Vec<String>> {
        self.texts_at(topic, name, 0)
    }

    pub fn texts_at(&self, topic: u32, name: &str, index: u64) -> Option<Vec<String>> {
        self.get(topic, name, index, |value| {
            Some(value.texts?.into_iter().map(Into::into).collect())
        })
    }

    pub fn names(&self, topic: u32) -> Vec<String> {
        self.texts(topic, "").unwrap_or_default()
    }

    pub(crate) fn fail(&self, panicked: bool, message: &str, key: &str, backtrace: &str) {
        let fault = abi::Fault {
            size: size_of::<abi::Fault>(),
            panicked: panicked.into(),
            message: Str::new(message),
            key: Str::new(key),
            backtrace: Str::new(backtrace),
        };
        // SAFETY: all that `fault` points at outlives the call.
        unsafe { (self.raw.fail)(self.raw.context, &fault) }
    }
}
