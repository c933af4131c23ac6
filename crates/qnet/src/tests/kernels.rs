//! Our CPU kernels beside libtorch's own operations.

use proptest::{prelude::*, test_runner::RngSeed};
use tch::{Kind, Tensor};

use super::*;
use crate::{
    kernels,
    measure::relative_difference,
    network::operations::{ConvShape, LinearShape, Operation, TorchConv, TorchLinear},
    parallel::Workers,
    shim,
};

fn backend(simd: Simd) -> Backend {
    Backend { device: tch::Device::Cpu, kind: Kind::Float, simd: Some(simd) }
}

fn tensor<T: tch::kind::Element>(shape: &[usize], value: impl FnMut(usize) -> T) -> Tensor {
    let values: Vec<T> = (0..shape.iter().product()).map(value).collect();
    Tensor::from_slice(&values).view(shape.iter().map(|&size| size as i64).collect::<Vec<_>>().as_slice())
}

fn random(shape: &[usize], generator: &mut Pcg64Mcg) -> Tensor {
    tensor(shape, |_| generator.random_range(-1f32..1.0))
}

/// Samples whose values each differ from a shared background with probability `change`.
fn samples<T: tch::kind::Element + Copy>(
    shape: &[usize],
    period: usize,
    change: f64,
    generator: &mut Pcg64Mcg,
    draw: fn(&mut Pcg64Mcg) -> T,
) -> Tensor {
    let background: Vec<T> = (0..period).map(|_| draw(generator)).collect();
    tensor(shape, |index| if generator.random_bool(change) { draw(generator) } else { background[index % period] })
}

fn activation(generator: &mut Pcg64Mcg) -> f32 {
    generator.random_range(-1f32..1.0).max(0.0)
}

/// The output and the gradients of the weight, the bias and the input.
fn results(
    mut operation: Box<dyn Operation>,
    [input, weight, bias, gradient]: [&Tensor; 4],
    threads: usize,
) -> Vec<Vec<f32>> {
    let [input, weight, bias, gradient] = [input, weight, bias, gradient].map(Tensor::shallow_clone);
    shim::prepare_thread();
    Workers::new(threads).unwrap().run(move || {
        let output = operation.forward(input.shallow_clone(), &weight, &bias).unwrap();
        // A ReLU whose input is within rounding of zero may fall either way.
        let gradient = gradient * output.abs().gt(1e-3).logical_or(&output.eq(0.0));
        let (mut of_weight, mut of_bias) = (weight.full_like(f64::NAN), bias.full_like(f64::NAN));
        let of_input =
            operation.backward(gradient, &mut of_weight, &mut of_bias).unwrap().map(|found| found * input.ne(0.0));
        [output, of_weight, of_bias]
            .iter()
            .chain(&of_input)
            .map(|found| shim::elements(found).unwrap().to_vec())
            .collect()
    })
}

fn assert_same(
    torch: Box<dyn Operation>,
    ours: impl Fn(Backend) -> Option<Box<dyn Operation>>,
    arguments: [&Tensor; 4],
    threads: usize,
) {
    let expected = results(torch, arguments, 1);
    for simd in Simd::all() {
        let found = results(ours(backend(simd)).unwrap(), arguments, threads);
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let difference = relative_difference(found, expected);
            assert!(
                found.len() == expected.len() && difference < 1e-4,
                "result {index} with {simd:?} is off by {difference}"
            );
        }
    }
}

fn assert_conv_matches(shape: ConvShape, input: &Tensor, threads: usize, generator: &mut Pcg64Mcg) {
    let weight = random(&[shape.outputs, shape.kernel, shape.kernel, shape.inputs], generator);
    let gradient =
        random(&[input.size()[0] as usize, shape.output_side(), shape.output_side(), shape.outputs], generator);
    let arguments = [input, &weight, &random(&[shape.outputs], generator), &gradient];
    assert_same(
        Box::new(TorchConv::new(shape, Kind::Float)),
        |backend| kernels::conv(shape, backend),
        arguments,
        threads,
    );
}

fn change() -> impl Strategy<Value = f64> {
    prop::sample::select(&[0.0, 0.002, 0.2, 1.0])
}

fn channels(most_blocks: usize) -> impl Strategy<Value = usize> {
    (1..=most_blocks).prop_map(|blocks| 16 * blocks)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_first_layer_matches_libtorch(
        batch in 1..10usize, stack in 1..6usize, outputs in channels(2), change in change(), threads in 1..4usize, seed: u64,
    ) {
        let generator = &mut Pcg64Mcg::seed_from_u64(seed);
        let shape = ConvShape { side: 21, inputs: 16 * stack, outputs, kernel: 2, stride: 1, padding: 0, relu: true, pixel_cell: Some(4) };
        let input = samples::<u8>(&[batch, stack, 84, 84], 84 * 84, change, generator, |generator| generator.random());
        assert_conv_matches(shape, &input, threads, generator);
    }

    #[test]
    fn later_convolutions_match_libtorch(
        batch in 1..10usize, side in 4..12usize, inputs in channels(4), outputs in channels(4),
        (kernel, stride) in prop::sample::select(&[(4, 2), (3, 1), (1, 1)]), change in change(), threads in 1..4usize, seed: u64,
    ) {
        let generator = &mut Pcg64Mcg::seed_from_u64(seed);
        let shape = ConvShape { side, inputs, outputs, kernel, stride, padding: 0, relu: true, pixel_cell: None };
        let input = samples(&[batch, side, side, inputs], side * side * inputs, change, generator, activation);
        assert_conv_matches(shape, &input, threads, generator);
    }

    #[test]
    fn linear_layers_match_libtorch(
        batch in 1..140usize, inputs in channels(7), outputs in channels(33), relu: bool, threads in 1..4usize, seed: u64,
    ) {
        let generator = &mut Pcg64Mcg::seed_from_u64(seed);
        let shape = LinearShape { inputs, outputs, relu, first: false };
        let input = samples(&[batch, inputs], inputs, 0.5, generator, activation);
        let [weight, bias, gradient] = [&[inputs, outputs][..], &[outputs], &[batch, outputs]].map(|shape| random(shape, generator));
        let ours = |backend| kernels::linear(shape, backend);
        assert_same(Box::new(TorchLinear::new(shape, Kind::Float)), ours, [&input, &weight, &bias, &gradient], threads);
    }
}
