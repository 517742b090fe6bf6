//! What a host sees of a model, through its descriptor.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::c_void;

use orchestrator_abi::{self as abi, RawValue, Str, topic};
use orchestrator_plugin::boundary::{lend, model};
use orchestrator_plugin::prelude::*;
use orchestrator_plugin::testing::TestSetup;
use orchestrator_plugin_base::boundary::describe;
use orchestrator_plugin_base::boundary::stand_in::Offer;
use orchestrator_plugin_base::testing::Driver;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

struct Unsorted;

impl Model for Unsorted {
    type Parameters = NoParameters;

    fn new(_: NoParameters, vars: &nn::Path, _: &mut Setup) -> Result<Self> {
        let _ = (vars.zeros("z", &[1]), vars.zeros_no_train("buffer", &[0]));
        let _ =
            vars.on_device(Device::Cpu, |vars| ["y", "b", "x"].map(|name| vars.zeros(name, &[1])));
        let _ = (vars.zeros("a", &[1]), vars.zeros("empty", &[0]));
        Ok(Self)
    }

    fn forward(&mut self, input: &Tensor, _train: bool) -> Tensor {
        input.relu()
    }
}

fn built() -> Driver<model<Unsorted>> {
    Driver::new(&TestSetup::new(), Offer::default(), None).unwrap()
}

#[test]
fn parameters_are_handed_over_in_the_order_of_their_creation() {
    let made = built().made;
    let names = |wanted| {
        let of_topic = made.iter().filter(|(topic, ..)| *topic == wanted);
        of_topic.map(|(_, name, _)| name.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(names(topic::PARAMETER), ["z", "y", "b", "x", "a", "empty"]);
    assert_eq!(names(topic::BUFFER), ["buffer"]);
}

thread_local!(static OUTPUTS: Cell<u64> = const { Cell::new(0) });

extern "C" fn get(input: *mut c_void, _: u32, _: Str, _: u64) -> *const RawValue {
    input.cast()
}

extern "C" fn put(_: *mut c_void, topic: u32, _: Str, _: *const RawValue) {
    OUTPUTS.set(OUTPUTS.get() + u64::from(topic == topic::OUTPUT));
}

extern "C" fn fail(_: *mut c_void, _: *const abi::Fault) {}

#[test]
fn a_step_takes_nothing_from_rusts_heap() {
    let (mut built, input) = (built(), Tensor::from_slice(&[1.0_f32]));
    let mut input = lend(&input).to_raw(&mut Vec::new());
    // SAFETY: numbers and raw pointers may be zero.
    let moment = abi::Moment { size: size_of::<abi::Moment>(), ..unsafe { std::mem::zeroed() } };
    let context = (&raw mut input).cast();
    let call = abi::Call { size: size_of::<abi::Call>(), context, moment: &moment, get, put, fail };
    let work = describe::<model<Unsorted>>("").work.unwrap();
    let before = ALLOCATIONS.get();
    // SAFETY: the instance is of this plugin, and the call is live.
    unsafe { work((&raw mut built.hooks).cast(), &call) };
    assert_eq!((ALLOCATIONS.get() - before, OUTPUTS.get()), (0, 1));
}
