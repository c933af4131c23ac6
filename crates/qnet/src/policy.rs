//! Q-values for acting.

use anyhow::{Result, ensure};
use dqn_recipe::{EnvSpec, Recipe};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use tch::{Kind, Tensor};

use crate::{
    Device,
    device::Backend,
    error::explained,
    layout::Parameters,
    network::{Network, Prediction},
    queue::{Queue, upload},
    shim::{self, cuda},
    weight_file,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Noisy layers are on, and quantile fractions are drawn.
    Explore,
    /// No noise, and evenly spread fractions.
    Evaluate,
}

/// A network that only runs forward, on the calling thread.
pub struct Policy {
    network: Network,
    weights: Parameters,
    loaded: bool,
    mode: Mode,
    state_bytes: usize,
    queue: Queue,
}

impl Policy {
    pub fn new(recipe: &Recipe, spec: &EnvSpec, device: Device, mode: Mode) -> Result<Self> {
        explained(|| {
            let _no_capture = cuda::hold_off_capture();
            let queue = Queue::new(device, false)?;
            let network = Network::new(&recipe.network, spec, Backend::choose(recipe, spec, device))?;
            let weights = network.layout.zeros(device.torch())?;
            Ok(Self { network, weights, loaded: false, mode, state_bytes: spec.state_bytes(), queue })
        })
    }

    /// Takes the bytes of a `model.safetensors`. If they are refused, the weights stay as they were.
    pub fn load(&mut self, weights: &[u8]) -> Result<()> {
        shim::prepare_thread();
        self.set_weights(&explained(|| weight_file::decode(&self.network.layout, weights))?)
    }

    pub(crate) fn set_weights(&mut self, flat: &Tensor) -> Result<()> {
        self.on_device(|this| Ok(this.weights.flat.f_copy_(flat)?))?;
        self.loaded = true;
        Ok(())
    }

    /// Returns states x actions values. The result depends only on the weights and the arguments.
    pub fn q_values(&mut self, states: &[u8], seed: u64) -> Result<Vec<f32>> {
        if states.is_empty() && self.loaded {
            return Ok(Vec::new());
        }
        let prediction = self.predict(states, seed)?;
        self.on_device(move |this| Ok(shim::elements(&this.queue.download(&prediction.q_values)?.wait()?)?.to_vec()))
    }

    pub(crate) fn predict(&mut self, states: &[u8], seed: u64) -> Result<Prediction> {
        ensure!(self.loaded, "the policy has no weights yet");
        let (count, size) = (states.len() / self.state_bytes, self.state_bytes);
        ensure!(count * size == states.len(), "{} bytes are not a whole number of states of {size}", states.len());
        let mut noise = Vec::new();
        match self.mode {
            Mode::Explore => self.network.noise.fill(&mut noise, count, &mut Pcg64Mcg::seed_from_u64(seed)),
            Mode::Evaluate => self.network.noise.fill_quiet(&mut noise, count),
        }
        self.on_device(|this| {
            let device = this.weights.flat.device();
            let mut inputs = Tensor::f_empty([count as i64, size as i64], (Kind::Uint8, device))?;
            let mut noise_input = Tensor::f_empty([noise.len() as i64], (Kind::Float, device))?;
            upload(&mut inputs, states)?;
            upload(&mut noise_input, &noise)?;
            this.network.forward(&this.weights.views, &inputs, &noise_input)
        })
    }

    fn on_device<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _no_capture = cuda::hold_off_capture();
        explained(|| self.queue.enter().and_then(|()| work(self)))
    }
}
