use std::hint::black_box;

use tch::{Device, Kind, Tensor};

use super::{floats, values};
use crate::{Autocast, foreach, gradients, set_flush_denormal, to_bytes, with_bytes};

fn parameter(values: &[f32]) -> Tensor {
    floats(values).set_requires_grad(true)
}

#[test]
fn only_reached_parameters_get_gradients_and_no_grad_is_left() {
    let all = [parameter(&[1.0, 2.0]), parameter(&[3.0]), floats(&[5.0])];
    let loss = (all[0].square() * &all[2]).sum(None);
    let found = gradients(&loss, &all, true).unwrap();
    assert_eq!(values(found[0].as_ref().unwrap()), [10.0, 20.0]);
    assert!(found[1].is_none() && found[2].is_none());
    assert!(!all[0].grad().defined());
    assert!(gradients(&loss.detach(), &all, false).unwrap().iter().all(Option::is_none));
    assert!(gradients(&loss, &[], false).unwrap().is_empty());

    gradients(&loss, &all, false).unwrap();
    let freed = gradients(&loss, &all, false).unwrap_err().to_string();
    assert!(freed.contains("second time") && !freed.contains("frame #"), "{freed}");
}

#[test]
fn a_loss_of_many_numbers_is_refused() {
    let all = [parameter(&[1.0, 2.0])];
    let error = gradients(&all[0].square(), &all, false).unwrap_err();
    assert_eq!(error.to_string(), "the loss must be one number, but has shape [2]");
}

#[test]
fn shared_and_broadcast_gradients_can_be_changed_alone() {
    let all = [[1.0, 2.0]; 4].map(|values| parameter(&values));
    let sum = &all[0] + &all[1] + all[2].view([2, 1]).view([2]);
    let loss = (sum * floats(&[3.0, 4.0])).sum(None) + all[3].sum(None);
    let found: Vec<_> = gradients(&loss, &all, false).unwrap().into_iter().flatten().collect();
    foreach::mul(&found, 2.0).unwrap();
    let found: Vec<_> = found.iter().map(values).collect();
    assert_eq!(found, [[6.0, 8.0], [6.0, 8.0], [6.0, 8.0], [2.0, 2.0]]);
}

#[test]
fn gradients_are_dense_with_their_parameters_strides() {
    let options = (Kind::Float, Device::Cpu);
    let channels_last = |channels| Tensor::ones([2, 2, 2, channels], options).permute([0, 3, 1, 2]);
    let all = [channels_last(3), channels_last(1), Tensor::ones([3, 1], options)]
        .map(|tensor| tensor.detach().set_requires_grad(true));
    let ramp = Tensor::arange(24, options);
    let rows = Tensor::embedding(&all[2], &Tensor::from_slice(&[2i64, 2, 0]), -1, false, true);
    let loss =
        all[0].reshape([-1]).dot(&ramp) + all[1].reshape([-1]).exp().sum(None) + rows.sum(None);
    let found: Vec<_> = gradients(&loss, &all, false).unwrap().into_iter().flatten().collect();
    for (gradient, parameter) in found.iter().zip(&all) {
        assert_eq!(gradient.stride(), parameter.stride());
        assert!(!gradient.requires_grad());
    }
    assert_eq!(values(&found[0]), values(&ramp));
    assert_eq!(values(&found[2]), [1.0, 0.0, 2.0]);
}

#[test]
fn autocast_nests_restores_and_forgets_its_casts() {
    let weight = [floats(&[2.0]).view([1, 1]).detach().set_requires_grad(true)];
    let product = || weight[0].matmul(&weight[0]);
    {
        let _outer = Autocast::enter(Device::Cpu, Some(Kind::BFloat16)).unwrap();
        for (dtype, kind) in [(Some(Kind::Half), Kind::Half), (None, Kind::Float)] {
            let _inner = Autocast::enter(Device::Cpu, dtype).unwrap();
            assert_eq!(product().kind(), kind);
        }
        assert_eq!(product().kind(), Kind::BFloat16);
        let gradient = gradients(&product(), &weight, false).unwrap().remove(0).unwrap();
        assert_eq!((gradient.kind(), values(&gradient)), (Kind::Float, vec![4.0]));
    }
    assert_eq!(product().kind(), Kind::Float);
    foreach::fill(&weight, 3.0).unwrap();
    let _again = Autocast::enter(Device::Cpu, Some(Kind::BFloat16)).unwrap();
    assert_eq!(values(&product()), [9.0]);
    assert!(Autocast::enter(Device::Cpu, Some(Kind::Double)).is_err());
}

#[test]
fn denormals_are_flushed_on_request() {
    let halved = || black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits();
    assert!(set_flush_denormal(true));
    let flushed = halved();
    assert!(set_flush_denormal(false));
    assert_eq!((flushed, halved()), (0, 1 << 22));
}

#[test]
fn bytes_are_row_major_and_borrowed_where_they_can_be() {
    let table = Tensor::from_slice(&[1u8, 2, 3, 4, 5, 6]).view([2, 3]);
    assert_eq!(to_bytes(&table.tr()).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_eq!(to_bytes(&table.get(1)).unwrap(), [4, 5, 6]);
    // SAFETY: nothing touches the table meanwhile.
    assert_eq!(unsafe { with_bytes(&table, <[u8]>::as_ptr) }.unwrap(), table.data_ptr().cast());
    assert_eq!(to_bytes(&parameter(&[1.5])).unwrap(), 1.5f32.to_ne_bytes());
    assert_eq!(to_bytes(&floats(&[])).unwrap().len(), 0);
    assert!(!to_bytes(&Tensor::new()).unwrap_err().to_string().contains("frame #"));
}
