use tch::{Device, Kind, Tensor};

use super::{floats, values};
use crate::foreach;

const NONE: &[Tensor] = &[];

#[test]
fn lists_may_mix_types_and_need_gradients() {
    let to = [
        floats(&[1.0, 2.0]).set_requires_grad(true),
        floats(&[4.0]).to_kind(Kind::BFloat16),
        Tensor::from(10i64),
    ];
    let from = [Tensor::from_slice(&[4.0f64, 8.0]), floats(&[8.0]), Tensor::from(21i64)];
    let now = || to.iter().flat_map(values).collect::<Vec<_>>();
    foreach::add(&to, &from, 2.0).unwrap();
    assert_eq!(now(), [9.0, 18.0, 20.0, 52.0]);
    foreach::lerp(&to, &from, 0.25).unwrap();
    assert_eq!(now(), [7.75, 15.5, 17.0, 44.0]);
    foreach::clamp(&to, 8.0, 20.0).unwrap();
    assert_eq!(now(), [8.0, 15.5, 17.0, 20.0]);
    foreach::mul(&to, -2.0).unwrap();
    assert_eq!(now(), [-16.0, -31.0, -34.0, -40.0]);
    foreach::copy(&to, &from).unwrap();
    assert_eq!(now(), [4.0, 8.0, 8.0, 21.0]);
    assert_eq!(foreach::numbers(&to[1..]).unwrap(), [8.0, 21.0]);
}

#[test]
fn empty_lists_are_fine() {
    foreach::copy(NONE, NONE).unwrap();
    foreach::mul(NONE, 2.0).unwrap();
    assert!(foreach::norms(NONE, 2.0).unwrap().is_empty());
    assert!(foreach::all_finite(NONE).unwrap());
}

#[test]
fn lists_that_differ_are_refused_before_any_change() {
    let to = [floats(&[1.0]), floats(&[2.0, 3.0])];
    let error = foreach::copy(&to, &[floats(&[0.0]), floats(&[0.0])]).unwrap_err();
    assert_eq!(error.to_string(), "tensor 1 has shape [1] where [2] is expected");
    assert_eq!(values(&to[0]), [1.0]);
    let error = foreach::add(&to, NONE, 1.0).unwrap_err();
    assert_eq!(error.to_string(), "expected 2 tensors, but got 0");
    let error = foreach::mul(&[Tensor::new()], 2.0).unwrap_err();
    assert_eq!(error.to_string(), "tensor 0 is undefined");
}

#[test]
fn norms_neither_overflow_nor_hide_nan() {
    let huge = 2f32.powi(100);
    let tensors = [
        floats(&[3.0, -4.0]),
        floats(&[]),
        floats(&[48_000.0, 64_000.0]).to_kind(Kind::Half),
        floats(&[3.0 * huge, 4.0 * huge]),
    ];
    let huge = f64::from(huge);
    assert_eq!(foreach::norms(&tensors, 2.0).unwrap(), [5.0, 0.0, 80_000.0, 5.0 * huge]);
    assert_eq!(foreach::norms(&tensors, 1.0).unwrap(), [7.0, 0.0, 112_000.0, 7.0 * huge]);
    assert_eq!(foreach::norms(&tensors, f64::INFINITY).unwrap(), [4.0, 0.0, 64_000.0, 4.0 * huge]);
    for p in [1.0, 2.0, f64::INFINITY] {
        assert!(foreach::norms(&[floats(&[1.0, f32::NAN, 2.0])], p).unwrap()[0].is_nan());
    }
}

#[test]
fn one_bad_element_is_found_and_large_ones_pass() {
    assert!(foreach::all_finite(&[floats(&[f32::MAX; 9]), floats(&[]), 1i64.into()]).unwrap());
    for kind in [Kind::Half, Kind::BFloat16, Kind::Float, Kind::Double] {
        let cases =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(|bad| [(bad, 778), (bad, 300_000)]);
        for (bad, length) in cases.into_iter().flatten() {
            let tensor = Tensor::full([length], 60_000.0, (kind, Device::Cpu));
            assert!(foreach::all_finite(&[&tensor]).unwrap());
            foreach::fill(&[tensor.get(777)], bad).unwrap();
            assert!(!foreach::all_finite(&[floats(&[1.0]), tensor]).unwrap());
        }
    }
}
