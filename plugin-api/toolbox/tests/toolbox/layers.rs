use orchestrator_toolbox::layers::{
    BatchNorm, Conv, ConvOptions, ConvTranspose, Embedding, GroupNorm, LayerNorm, Linear,
};
use orchestrator_toolbox::{WindowOptions, sliding_window};
use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor};

use crate::fixture::{Fixture, assert_close, flat, floats, generator};

#[track_caller]
fn assert_same(found: &Tensor, fixture: &Fixture, name: &str) {
    let expected = fixture.tensor(name);
    assert_eq!((found.size(), found.kind()), (expected.size(), expected.kind()), "{name}");
    assert_close(&flat(found), &flat(&expected), name);
}

fn check<L: ModuleT>(
    fixture: &Fixture,
    name: &str,
    input: &Tensor,
    build: impl Fn(&VarStore) -> L,
) {
    let mut store = VarStore::new(Device::Cpu);
    tch::manual_seed(0);
    let layer = build(&store);
    assert_same(&layer.forward_t(input, true), fixture, &format!("{name}/train"));
    assert_same(&layer.forward_t(input, false), fixture, &format!("{name}/eval"));

    let (variables, state) = (store.variables(), format!("{name}/state/"));
    let expected = fixture.tensors.keys().filter(|key| key.starts_with(&state));
    assert_eq!(variables.len(), expected.count(), "{name}");
    for (key, tensor) in &variables {
        assert_same(tensor, fixture, &format!("{state}{key}"));
        assert_eq!(tensor.requires_grad(), key == "weight" || key == "bias", "{state}{key}");
    }

    store.double();
    let kind = if input.is_floating_point() { Kind::Double } else { input.kind() };
    let output = layer.forward_t(&input.to_kind(kind), true);
    output.flatten(0, -1).cumsum(0, None).square().mean(None).backward();
    assert_same(
        &variables["weight"].grad().to_kind(Kind::Float),
        fixture,
        &format!("{name}/gradient"),
    );
}

#[test]
fn from_one_seed_layers_start_and_compute_as_pytorchs() {
    let _generator = generator();
    let f = &Fixture::read("layers");
    let [rows, line, image, volume, indices] =
        &["rows", "line", "image", "volume", "indices"].map(|name| f.tensor(name));
    let plain = ConvOptions::default();
    let strided = plain.stride(2).padding(1).dilation(3).groups(2);
    let padded = plain.padding(1).bias(false);

    check(f, "linear", rows, |vs| Linear::new(vs.root(), 4, 2));
    check(f, "linear_without_bias", &line.mt(), |vs| Linear::without_bias(vs.root(), 4, 2));
    check(f, "conv1d", line, |vs| Conv::new(vs.root(), 4, 2, &[2], strided));
    check(f, "conv2d", image, |vs| Conv::new(vs.root(), 4, 2, &[3, 2], padded));
    check(f, "conv3d", volume, |vs| Conv::new(vs.root(), 4, 2, &[2, 1, 2], plain));
    check(f, "transpose1d", line, |vs| {
        ConvTranspose::new(vs.root(), 4, 2, &[2], strided).with_output_padding(1)
    });
    check(f, "transpose2d", image, |vs| ConvTranspose::new(vs.root(), 4, 1, &[1, 2], plain));
    check(f, "transpose3d", volume, |vs| ConvTranspose::new(vs.root(), 4, 1, &[2; 3], plain));
    check(f, "batch_norm1d", rows, |vs| BatchNorm::new(vs.root(), 4));
    check(f, "batch_norm3d", volume, |vs| BatchNorm::new(vs.root(), 4));
    check(f, "layer_norm", line, |vs| LayerNorm::new(vs.root(), &[4, 5]));
    check(f, "group_norm", image, |vs| GroupNorm::new(vs.root(), 2, 4));
    check(f, "embedding", indices, |vs| Embedding::new(vs.root(), 5, 4));
    check(f, "padded_embedding", indices, |vs| {
        Embedding::new(vs.root(), 5, 4).with_padding_idx(-1)
    });
}

#[test]
fn batch_norm_trains_on_one_sample_with_its_running_statistics() {
    let store = VarStore::new(Device::Cpu);
    let layer = BatchNorm::new(store.root(), 2);
    let output = layer.forward_t(&floats(&[1, 2], &[3.0, -2.0]), true);
    output.sum(None).backward();
    assert_close(&flat(&output), &[3.0, -2.0], "output");
    assert_close(&flat(&layer.weight.grad()), &[3.0, -2.0], "gradient");
    assert_eq!(layer.forward_t(&floats(&[0, 2], &[]), true).size(), [0, 2]);
    assert_eq!(flat(&layer.running_mean), [0.0; 2]);
    assert_eq!(flat(&layer.running_var), [1.0; 2]);
    assert_eq!(flat(&layer.num_batches_tracked), [0.0]);
}

#[test]
fn sliding_windows_are_monais() {
    let fixture = Fixture::read("layers");
    let network = |patch: &Tensor| Tensor::cat(&[patch.cumsum(-1, None), patch.cumsum(2, None)], 1);
    let found = sliding_window(&fixture.tensor("scan2d"), &[4, 5], Default::default(), network);
    assert_same(&found.unwrap(), &fixture, "windows2d");
    let options = WindowOptions::default().overlap(0.5).batch_size(4);
    let found = sliding_window(&fixture.tensor("scan3d"), &[5, 3, 4], options, network);
    assert_same(&found.unwrap(), &fixture, "windows3d");
}

#[test]
fn sliding_windows_refuse_what_does_not_fit() {
    let scan = Fixture::read("layers").tensor("scan2d");
    let refusal = |window: &[i64], overlap| {
        let options = WindowOptions::default().overlap(overlap);
        let shrink = |patch: &Tensor| patch.narrow(2, 0, 1);
        sliding_window(&scan, window, options, shrink).unwrap_err().to_string()
    };
    assert!(refusal(&[4], 0.0).starts_with("input [2, 1, 7, 9] (float) with window [4]: expected"));
    assert!(refusal(&[4, 0], 0.0).contains("sides of 1 or more"));
    assert!(refusal(&[4, 4], 1.0).contains("`overlap` is 1"));
    assert!(refusal(&[4, 4], 0.0).contains("gave [1, 1, 1, 4]; expected [1, 1, 4, 4]"));
}
