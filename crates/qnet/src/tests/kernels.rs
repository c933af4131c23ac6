//! Our CPU kernels beside libtorch's own operations.

use proptest::{prelude::*, test_runner::RngSeed};
use tch::{Kind, Tensor};

use super::*;
use crate::{
    kernels,
    measure::relative_difference,
    network::{
        layers::{Affine, Layer, Pass},
        operations::{ConvShape, LinearShape, Operation, TorchConv, TorchLinear},
    },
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
fn linear_results(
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

fn assert_same(expected: &[Vec<f32>], results: impl Fn(Backend) -> Vec<Vec<f32>>) {
    for simd in Simd::all() {
        let found = results(backend(simd));
        assert_eq!(found.len(), expected.len());
        for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
            let difference = relative_difference(found, expected);
            assert!(
                found.len() == expected.len() && difference < 1e-4,
                "result {index} with {simd:?} is off by {difference}"
            );
        }
    }
}

/// The output and every parameter's gradient.
fn torso_results(mut torso: Box<dyn Layer>, input: &Tensor, weights: &[Tensor], threads: usize) -> Vec<Vec<f32>> {
    let (input, weights): (_, Vec<_>) = (input.shallow_clone(), weights.iter().map(Tensor::shallow_clone).collect());
    shim::prepare_thread();
    Workers::new(threads).unwrap().run(move || {
        let output = torso.forward(input, &Pass { weights: &weights, noise: &Tensor::new(), learns: true }).unwrap();
        let gradient = random(&[output.numel()], &mut Pcg64Mcg::seed_from_u64(0));
        let mut gradients: Vec<_> = weights.iter().map(|weight| weight.full_like(f64::NAN)).collect();
        assert!(torso.backward(gradient, &mut gradients).unwrap().is_none());
        [&output].into_iter().chain(&gradients).map(|found| shim::elements(found).unwrap().to_vec()).collect()
    })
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
    fn torsos_match_libtorch(
        batch in 1..16usize, stack in 1..6usize, widths in prop::collection::vec(channels(4), 1..4), change in change(),
        threads in 1..4usize, seed: u64,
    ) {
        let generator = &mut Pcg64Mcg::seed_from_u64(seed);
        let (mut layers, mut weights, mut image) = (Vec::new(), Vec::new(), (21, 16 * stack));
        for (outputs, (kernel, stride, pixel_cell)) in widths.into_iter().zip([(2, 1, Some(4)), (4, 2, None), (3, 1, None)]) {
            let shape = ConvShape { side: image.0, inputs: image.1, outputs, kernel, stride, padding: 0, relu: true, pixel_cell };
            layers.push((shape, [weights.len(), weights.len() + 1]));
            // Whole numbers make the forward pass exact, so that rounding flips no ReLU.
            let scale = if pixel_cell.is_some() { 255.0 } else { 1.0 };
            weights.push(random(&[outputs, kernel, kernel, image.1], generator).round() * scale);
            weights.push((random(&[outputs], generator) * 10.0).round());
            image = (shape.output_side(), outputs);
        }
        let input = samples::<u8>(&[batch, stack, 84, 84], 84 * 84, change, generator, |generator| generator.random());
        let in_torch = |&(shape, parameters): &(_, _)| -> Box<dyn Layer> {
            Box::new(Affine { parameters, noisy: None, operation: Box::new(TorchConv::new(shape, Kind::Float)) })
        };
        let expected = torso_results(Box::new(layers.iter().map(in_torch).collect::<Vec<_>>()), &input, &weights, 1);
        assert_same(&expected, |backend| torso_results(kernels::torso(&layers, backend).unwrap(), &input, &weights, threads));
    }

    #[test]
    fn linear_layers_match_libtorch(
        batch in 1..140usize, inputs in channels(7), outputs in channels(33), relu: bool, threads in 1..4usize, seed: u64,
    ) {
        let generator = &mut Pcg64Mcg::seed_from_u64(seed);
        let shape = LinearShape { inputs, outputs, relu, first: false };
        let input = samples(&[batch, inputs], inputs, 0.5, generator, activation);
        let [weight, bias, gradient] = [&[inputs, outputs][..], &[outputs], &[batch, outputs]].map(|shape| random(shape, generator));
        let arguments = [&input, &weight, &bias, &gradient];
        let expected = linear_results(Box::new(TorchLinear::new(shape, Kind::Float)), arguments, 1);
        assert_same(&expected, |backend| linear_results(kernels::linear(shape, backend).unwrap(), arguments, threads));
    }
}
