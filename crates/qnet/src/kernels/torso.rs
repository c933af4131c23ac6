//! A stack of convolutions. Each sample goes through all of them at once, so its images never leave the cache.

use anyhow::Result;
use tch::Tensor;

use super::{
    Aligned,
    conv::{Conv, Input, Sums, Trace},
    simd::Simd,
    unfilled,
};
use crate::{
    layout::ParameterId,
    network::{
        layers::{Layer, Pass},
        operations::ConvShape,
    },
    parallel,
    shim::{elements, elements_mut},
};

/// Samples that are compared to choose each layer's reference. These few go layer by layer.
const POLLED: usize = 6;

pub struct SparseTorso {
    convs: Vec<Conv>,
    parameters: Vec<[ParameterId; 2]>,
    /// What the last forward pass left: samples x layers, and each layer's weight.
    traces: Vec<Trace>,
    weights: Vec<Tensor>,
    /// Pieces of the batch x layers.
    sums: Vec<Vec<Sums>>,
}

impl SparseTorso {
    pub fn new(layers: &[(ConvShape, [ParameterId; 2])], simd: Simd) -> Self {
        let (convs, parameters) = layers.iter().map(|&(shape, ids)| (Conv::new(shape, simd), ids)).unzip();
        Self { convs, parameters, traces: Vec::new(), weights: Vec::new(), sums: Vec::new() }
    }

    /// Prepares a layer and takes the polled samples through it. Returns its reference and their outputs.
    fn poll<T: Input>(&mut self, layer: usize, inputs: &[T], pass: &Pass) -> Result<(Vec<T>, Aligned)> {
        let ([weight, bias], depth) = (self.parameters[layer].map(|id| &pass.weights[id]), self.convs.len());
        let reference = self.convs[layer].prepare([elements(weight)?, elements(bias)?], inputs);
        let conv = &self.convs[layer];
        let inputs = inputs.chunks(conv.filter.input_length());
        let mut outputs = Aligned::zeros(inputs.len() * conv.filter.output_length());
        let samples = inputs.zip(outputs.chunks_mut(conv.filter.output_length())).zip(self.traces.chunks_mut(depth));
        parallel::each(samples, |((input, output), traces)| {
            conv.forward(input, &reference, &mut traces[layer], output)
        });
        Ok((reference, outputs))
    }

    fn lengths(&self) -> (usize, usize) {
        (self.convs[0].filter.input_length(), self.convs[self.convs.len() - 1].filter.output_length())
    }
}

/// Room for one sample's output of each layer.
fn images(convs: &[Conv]) -> Vec<Aligned> {
    convs.iter().map(|conv| Aligned::zeros(conv.filter.output_length())).collect()
}

impl Layer for SparseTorso {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor> {
        let (states, depth, (state_length, length)) = (elements::<u8>(&input)?, self.convs.len(), self.lengths());
        let batch = states.len() / state_length;
        let mut output = unfilled(&[batch, length])?;
        self.traces.resize_with(batch * depth, Trace::default);
        self.weights = self.parameters.iter().map(|&[weight, _]| pass.weights[weight].shallow_clone()).collect();

        let polled = batch.min(POLLED);
        let (pixels, mut outputs) = self.poll(0, &states[..polled * state_length], pass)?;
        let mut references = Vec::new();
        for layer in 1..depth {
            let reference;
            (reference, outputs) = self.poll(layer, &outputs, pass)?;
            references.push(reference);
        }
        let (done, features) = elements_mut(&mut output)?.split_at_mut(outputs.len());
        done.copy_from_slice(&outputs);

        let (convs, learns, piece) = (&self.convs, pass.learns, parallel::piece(batch - polled));
        let (states, traces) = (&states[polled * state_length..], &mut self.traces[polled * depth..]);
        let pieces = states.chunks(piece * state_length).zip(features.chunks_mut(piece * length));
        parallel::each(pieces.zip(traces.chunks_mut(piece * depth)), |((states, features), traces)| {
            let mut images = images(convs);
            for (index, (state, features)) in states.chunks(state_length).zip(features.chunks_mut(length)).enumerate() {
                // Traces that nobody will read overwrite each other, in the cache.
                let traces = &mut traces[if learns { index * depth } else { 0 }..];
                convs[0].forward(state, &pixels, &mut traces[0], &mut images[0]);
                for layer in 1..depth {
                    let (before, after) = images.split_at_mut(layer);
                    convs[layer].forward(&before[layer - 1], &references[layer - 1], &mut traces[layer], &mut after[0]);
                }
                features.copy_from_slice(&images[depth - 1]);
            }
        });
        Ok(output)
    }

    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>> {
        for (conv, weight) in self.convs.iter_mut().zip(&self.weights).skip(1) {
            conv.filter.pack_backward(elements(weight)?);
        }
        // Each piece has sums of its own, and they are added in order, so timing changes nothing.
        let (convs, depth, (_, length)) = (&self.convs, self.convs.len(), self.lengths());
        let piece = parallel::piece(self.traces.len() / depth);
        let pieces = elements(&gradient)?.chunks(piece * length).zip(self.traces.chunks(piece * depth));
        self.sums.resize_with(pieces.len(), || convs.iter().map(Sums::new).collect());
        parallel::each(pieces.zip(&mut self.sums), |((of_features, traces), sums)| {
            let mut images = images(convs);
            sums.iter_mut().for_each(Sums::clear);
            for (of_features, traces) in of_features.chunks(length).zip(traces.chunks(depth)) {
                images[depth - 1].copy_from_slice(of_features);
                for layer in (0..depth).rev() {
                    let (before, after) = images.split_at_mut(layer);
                    let of_input = before.last_mut().map(|image| &mut image[..]);
                    convs[layer].backward(&traces[layer], &mut after[0], &mut sums[layer], of_input);
                }
            }
        });

        let Some((totals, others)) = self.sums.split_first_mut() else { return Ok(None) };
        for (layer, (conv, total)) in convs.iter().zip(totals).enumerate() {
            others.iter().for_each(|other| total.add(conv.filter.simd, &other[layer]));
            let [of_weight, of_bias] = gradients.get_disjoint_mut(self.parameters[layer])?;
            conv.finish(total, elements_mut(of_weight)?, elements_mut(of_bias)?);
        }
        Ok(None)
    }
}
