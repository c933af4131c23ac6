//! The one definition of every network that a recipe can ask for.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use dqn_recipe::{EnvSpec, FRAME_SIDE, Head, Init, NetworkConfig, Observation, Torso};
use tch::{Kind, Tensor};

use super::{
    Distribution, Network, NoiseShape, QuantileEmbedding,
    folding::Fold,
    head::Dueling,
    layers::{Affine, Layer, LayerNorm, MaxPool, Noisy, Relu, Residual, Sequence},
    operations::{ConvShape, LinearShape, TorchConv, TorchLinear},
};
use crate::{
    device::Backend,
    kernels,
    layout::{Layout, ParameterId, Shape, Start},
};

/// A layer's values are stored cell by cell, and PyTorch flattens them channel by channel.
#[derive(Clone, Copy)]
struct Features {
    cells: usize,
    channels: usize,
}

impl Features {
    fn plain(channels: usize) -> Self {
        Self { cells: 1, channels }
    }

    fn len(self) -> usize {
        self.cells * self.channels
    }

    fn shape(self) -> Shape {
        shape(&[self.len()], &[self.len()], &[self.cells, self.channels], &[1, 0])
    }
}

fn shape(stored: &[usize], file: &[usize], split: &[usize], axes: &[usize]) -> Shape {
    let [stored, file, split, axes] =
        [stored, file, split, axes].map(|sizes| sizes.iter().map(|&size| size as i64).collect());
    Shape { stored, file, split, axes }
}

/// A convolution with its weight and bias.
type Conv = (ConvShape, [ParameterId; 2]);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Reads a vector observation or IQN's cosines.
    First,
    Hidden,
    Output,
}

struct Builder<'a> {
    config: &'a NetworkConfig,
    backend: Backend,
    layout: Layout,
    noise: NoiseShape,
    folds: Vec<Fold>,
    /// The side and the channels of the image that the next convolution reads.
    image: (usize, usize),
    convolutions: usize,
}

impl Builder<'_> {
    fn weight_and_bias(&mut self, name: &str, shapes: [Shape; 2], fans: [usize; 2], scale: f64) -> [ParameterId; 2] {
        let [fan_in, fan_out] = fans.map(|fan| fan as f64);
        let limit = scale / fan_in.sqrt();
        let starts = match self.config.init {
            Init::He => [Start::Normal { deviation: limit * 2f64.sqrt() }, Start::Constant(0.0)],
            Init::Glorot => [Start::Uniform { limit: scale * (6.0 / (fan_in + fan_out)).sqrt() }, Start::Constant(0.0)],
            Init::Uniform => [Start::Uniform { limit }; 2],
        };
        self.pair(name, "", shapes, starts)
    }

    fn pair(&mut self, name: &str, suffix: &str, [weight, bias]: [Shape; 2], starts: [Start; 2]) -> [ParameterId; 2] {
        [
            self.layout.add(format!("{name}.weight{suffix}"), weight, starts[0]),
            self.layout.add(format!("{name}.bias{suffix}"), bias, starts[1]),
        ]
    }

    fn conv(&mut self, outputs: usize, kernel: usize, stride: usize, padding: usize, relu: bool) -> Conv {
        let (side, channels) = self.image;
        let pixel_cell = (self.convolutions == 0).then_some(stride);
        let cell = pixel_cell.unwrap_or(1);
        let (side, inputs, taps) = (side / cell, channels * cell * cell, kernel / cell);
        let conv = ConvShape { side, inputs, outputs, kernel: taps, stride: stride / cell, padding, relu, pixel_cell };
        let weight = shape(
            &[outputs, taps, taps, inputs],
            &[outputs, channels, kernel, kernel],
            &[outputs, taps, taps, channels, cell, cell],
            &[0, 3, 1, 4, 2, 5],
        );
        let name = format!("conv{}", self.convolutions);
        let fans = [channels, outputs].map(|planes| planes * kernel * kernel);
        let parameters = self.weight_and_bias(&name, [weight, Features::plain(outputs).shape()], fans, 1.0);
        if pixel_cell.is_some() && channels > 1 && self.config.frame_difference_gain > 0.0 {
            self.folds.push(Fold::FrameDifferences { weight: parameters[0], gain: self.config.frame_difference_gain });
        }
        (self.image, self.convolutions) = ((conv.output_side(), outputs), self.convolutions + 1);
        (conv, parameters)
    }

    fn in_torch(&self, (shape, parameters): Conv) -> Box<dyn Layer> {
        Box::new(Affine { parameters, noisy: None, operation: Box::new(TorchConv::new(shape, self.backend.kind)) })
    }

    fn linear(&mut self, name: &str, from: Features, to: Features, role: Role) -> Box<dyn Layer> {
        let (inputs, outputs) = (from.len(), to.len());
        let split = [from.cells, from.channels, to.cells, to.channels];
        let shapes = [shape(&[inputs, outputs], &[outputs, inputs], &split, &[3, 2, 1, 0]), to.shape()];
        let scale = if role == Role::Output { self.config.output_init_scale } else { 1.0 };
        let parameters = self.weight_and_bias(name, shapes.clone(), [inputs, outputs], scale);
        let noisy = (role != Role::First && self.config.noisy_sigma > 0.0).then(|| {
            let start = Start::Constant(self.config.noisy_sigma / (inputs as f64).sqrt());
            let offset = self.noise.factors as i64;
            self.noise.factors += inputs + outputs;
            Noisy { sigmas: self.pair(name, "_sigma", shapes, [start; 2]), offset, drawn: Default::default() }
        });
        let relu = role == Role::First || (role == Role::Hidden && !self.config.layer_norm);
        let linear = LinearShape { inputs, outputs, relu, first: role == Role::First };
        let backend = if role == Role::Output { Backend { kind: Kind::Float, ..self.backend } } else { self.backend };
        let operation =
            kernels::linear(linear, backend).unwrap_or_else(|| Box::new(TorchLinear::new(linear, backend.kind)));
        Box::new(Affine { parameters, noisy, operation })
    }

    fn pool(&mut self) -> Box<dyn Layer> {
        self.image.0 = self.image.0.div_ceil(2);
        Box::new(MaxPool::default())
    }

    fn residual_block(&mut self) -> Box<dyn Layer> {
        let mut block: Sequence = vec![Box::new(Relu::default())];
        for relu in [true, false] {
            let conv @ (_, [weight, _]) = self.conv(self.image.1, 3, 1, 1, relu);
            if self.config.spectral_norm {
                self.folds.push(Fold::SpectralNorm { weight });
            }
            block.push(self.in_torch(conv));
        }
        Box::new(Residual(block))
    }

    /// Espeholt et al. 2018.
    fn impala(&mut self) -> Sequence {
        let mut layers = Sequence::new();
        for channels in [16, 32, 32] {
            let conv = self.conv(channels * self.config.impala_width as usize, 3, 1, 1, false);
            layers.extend([self.in_torch(conv), self.pool(), self.residual_block(), self.residual_block()]);
        }
        // From 11x11, this pool has the very windows of an adaptive one to 6x6.
        layers.extend([Box::new(Relu::default()), self.pool()]);
        layers
    }

    fn pixel_torso(&mut self) -> Sequence {
        let channels: &[usize] = match self.config.torso {
            Torso::Small => &[16, 32, 32],
            Torso::Nature => &[32, 64, 64],
            Torso::Dqn2013 => &[16, 32],
            Torso::Impala => return self.impala(),
        };
        let windows = [(8, 4), (4, 2), (3, 1)];
        let conv = |(&outputs, (kernel, stride))| self.conv(outputs, kernel, stride, 0, true);
        let convs: Vec<Conv> = channels.iter().zip(windows).map(conv).collect();
        match kernels::torso(&convs, self.backend) {
            Some(torso) => vec![torso],
            None => convs.into_iter().map(|conv| self.in_torch(conv)).collect(),
        }
    }

    fn head(&mut self, features: Features, outputs: Features) -> Sequence {
        let hidden = Features::plain(self.config.hidden_units as usize);
        let mut layers = vec![self.linear("hidden", features, hidden, Role::Hidden)];
        if self.config.layer_norm {
            let parameters = self.pair("norm", "", [hidden.shape(), hidden.shape()], [1.0, 0.0].map(Start::Constant));
            layers.push(Box::new(LayerNorm { parameters, saved: Default::default() }));
            layers.push(Box::new(Relu::default()));
        }
        layers.push(self.linear("output", hidden, outputs, Role::Output));
        layers
    }

    fn embedding(&mut self, features: Features) -> Result<QuantileEmbedding> {
        let count = QuantileEmbedding::COSINES;
        self.noise.quantiles = self.config.quantiles as usize;
        Ok(QuantileEmbedding {
            frequencies: Tensor::f_arange_start(1, count + 1, self.backend.floats())?.f_mul_scalar(PI)?,
            linear: self.linear("embedding", Features::plain(count as usize), features, Role::First),
            factors: Default::default(),
        })
    }
}

impl Network {
    pub(crate) fn new(config: &NetworkConfig, spec: &EnvSpec, backend: Backend) -> Result<Self> {
        ensure!(spec.actions > 0 && spec.state_bytes() > 0, "the environment has no actions or an empty state");
        let (layout, noise, folds) = Default::default();
        let mut builder =
            Builder { config, backend, layout, noise, folds, image: (FRAME_SIDE, spec.stack), convolutions: 0 };
        let (state, torso, features) = match spec.observation {
            Observation::Pixels => {
                let torso = builder.pixel_torso();
                let (side, channels) = builder.image;
                let state = [spec.stack, FRAME_SIDE, FRAME_SIDE].map(|size| size as i64).to_vec();
                ((state, Kind::Uint8), torso, Features { cells: side * side, channels })
            }
            Observation::Vector(length) => {
                let (inputs, features) =
                    (Features::plain(length * spec.stack), Features::plain(config.hidden_units as usize));
                (
                    (vec![inputs.len() as i64], Kind::Float),
                    vec![builder.linear("input", inputs, features, Role::First)],
                    features,
                )
            }
        };
        let embedding = (config.head == Head::Iqn).then(|| builder.embedding(features)).transpose()?;
        let atoms = if config.head == Head::C51 { config.atoms as usize } else { 1 };
        let head =
            builder.head(features, Features { cells: atoms, channels: spec.actions + usize::from(config.dueling) });
        let dueling = config.dueling.then(|| Dueling::new(spec.actions as i64, backend.device)).transpose()?;
        let distribution = Distribution::new(config, backend.device)?;
        let Builder { layout, noise, folds, .. } = builder;
        Ok(Self { layout, noise, distribution, folds, learns: false, state, torso, embedding, head, dueling })
    }
}
