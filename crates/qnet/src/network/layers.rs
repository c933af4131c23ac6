//! Layers. Images are batch x height x width x channels throughout.

use anyhow::{Context, Result};
use tch::{Kind, Tensor};

use super::operations::{Operation, channels_first, channels_last};
use crate::{layout::ParameterId, shim};

/// What a forward pass reads beside its input.
pub struct Pass<'a> {
    pub weights: &'a [Tensor],
    pub noise: &'a Tensor,
    /// Whether a backward pass may follow.
    pub learns: bool,
}

pub trait Layer: Send {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor>;

    /// Overwrites this layer's `gradients`, and returns its input's gradient unless nothing comes before it.
    /// `gradient` has the elements of the last output, in any shape.
    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>>;
}

pub type Sequence = Vec<Box<dyn Layer>>;

impl Layer for Sequence {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor> {
        self.iter_mut().try_fold(input, |input, layer| layer.forward(input, pass))
    }

    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>> {
        self.iter_mut().rev().try_fold(Some(gradient), |gradient, layer| {
            layer.backward(gradient.context("only a first layer has no input gradient")?, gradients)
        })
    }
}

/// A convolution or a linear layer.
pub struct Affine {
    /// The weight and the bias.
    pub parameters: [ParameterId; 2],
    pub noisy: Option<Noisy>,
    pub operation: Box<dyn Operation>,
}

/// Factorised Gaussian noise on a linear layer (Fortunato et al. 2018).
pub struct Noisy {
    /// The scales of the weight's and the bias's noise.
    pub sigmas: [ParameterId; 2],
    /// Where this layer's factors start: one for each input, then one for each output.
    pub offset: i64,
    /// The last pass's noise on the weight and the bias.
    pub drawn: [Tensor; 2],
}

impl Layer for Affine {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor> {
        let [weight, bias] = self.parameters.map(|id| &pass.weights[id]);
        let Some(noisy) = &mut self.noisy else { return self.operation.forward(input, weight, bias) };
        let (inputs, outputs) = weight.size2()?;
        let of_outputs = pass.noise.f_narrow(0, noisy.offset + inputs, outputs)?;
        noisy.drawn = [pass.noise.f_narrow(0, noisy.offset, inputs)?.f_outer(&of_outputs)?, of_outputs];
        let weight = weight.f_addcmul(&pass.weights[noisy.sigmas[0]], &noisy.drawn[0])?;
        let bias = bias.f_addcmul(&pass.weights[noisy.sigmas[1]], &noisy.drawn[1])?;
        self.operation.forward(input, &weight, &bias)
    }

    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>> {
        let [of_weight, of_bias] = gradients.get_disjoint_mut(self.parameters)?;
        let of_input = self.operation.backward(gradient, of_weight, of_bias)?;
        if let Some(noisy) = &self.noisy {
            for ((mean, sigma), drawn) in self.parameters.into_iter().zip(noisy.sigmas).zip(&noisy.drawn) {
                let _ = gradients[mean].f_mul_out(&gradients[sigma], drawn)?;
            }
        }
        Ok(of_input)
    }
}

#[derive(Default)]
pub struct Relu {
    output: Tensor,
}

impl Layer for Relu {
    fn forward(&mut self, input: Tensor, _: &Pass) -> Result<Tensor> {
        self.output = input.f_relu()?;
        Ok(self.output.shallow_clone())
    }

    fn backward(&mut self, gradient: Tensor, _: &mut [Tensor]) -> Result<Option<Tensor>> {
        Ok(Some(self.output.f_threshold_backward(&gradient.f_reshape_as(&self.output)?, 0)?))
    }
}

/// Always in fp32.
pub struct LayerNorm {
    pub parameters: [ParameterId; 2],
    /// The input, its mean and inverse deviation, the weight and the bias.
    pub saved: [Tensor; 5],
}

impl Layer for LayerNorm {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor> {
        const EPSILON: f64 = 1e-5;
        let input = input.f_to_kind(Kind::Float)?;
        let [weight, bias] = self.parameters.map(|id| pass.weights[id].shallow_clone());
        let (output, mean, scale) = input.f_native_layer_norm(weight.size(), Some(&weight), Some(&bias), EPSILON)?;
        self.saved = [input, mean, scale, weight, bias];
        Ok(output)
    }

    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>> {
        let [input, mean, scale, weight, bias] = &self.saved;
        let [of_input, of_weight, of_bias] = shim::layer_norm_backward([&gradient, input, mean, scale, weight, bias])?;
        gradients[self.parameters[0]].f_copy_(&of_weight)?;
        gradients[self.parameters[1]].f_copy_(&of_bias)?;
        Ok(Some(of_input))
    }
}

/// 3x3 windows, stride 2, padding 1.
#[derive(Default)]
pub struct MaxPool {
    input: Tensor,
    winners: Tensor,
}

impl Layer for MaxPool {
    fn forward(&mut self, input: Tensor, _: &Pass) -> Result<Tensor> {
        self.input = channels_first(&input)?;
        let output;
        (output, self.winners) = self.input.f_max_pool2d_with_indices([3, 3], [2, 2], [1, 1], [1, 1], false)?;
        channels_last(&output)
    }

    fn backward(&mut self, gradient: Tensor, _: &mut [Tensor]) -> Result<Option<Tensor>> {
        let (batch, channels, height, width) = self.winners.size4()?;
        let gradient = channels_first(&gradient.f_reshape([batch, height, width, channels])?)?;
        let of_input = self.input.f_max_pool2d_with_indices_backward(
            &gradient,
            [3, 3],
            [2, 2],
            [1, 1],
            [1, 1],
            false,
            &self.winners,
        )?;
        channels_last(&of_input).map(Some)
    }
}

pub struct Residual(pub Sequence);

impl Layer for Residual {
    fn forward(&mut self, input: Tensor, pass: &Pass) -> Result<Tensor> {
        Ok(self.0.forward(input.shallow_clone(), pass)?.f_add(&input)?)
    }

    fn backward(&mut self, gradient: Tensor, gradients: &mut [Tensor]) -> Result<Option<Tensor>> {
        let inner = self.0.backward(gradient.shallow_clone(), gradients)?.context("a residual block has an input")?;
        Ok(Some(inner.f_add(&gradient.f_reshape_as(&inner)?)?))
    }
}
