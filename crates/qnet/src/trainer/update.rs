//! The one step function, for every device, and everything that it reads and writes.

use anyhow::{Context, Result};
use dqn_recipe::{EnvSpec, LearnerConfig, Recipe};
use tch::Tensor;

use super::{
    Outcome,
    inputs::{Inputs, Source},
};
use crate::{
    device::Backend,
    layout::Parameters,
    loss::{self, Predictions},
    muon::Muon,
    network::{Folding, Network, Prediction},
    optimizer::Optimizer,
    parallel, shim,
};

pub struct Update {
    config: LearnerConfig,
    pub inputs: Inputs,
    pub online: Network,
    target_network: Network,
    /// The target network on the next states, if that pass has been made ahead.
    pub next: Option<Prediction>,
    pub trained: Parameters,
    pub gradients: Parameters,
    pub folding: Folding,
    /// Plain weights, like the moving average.
    pub target: Parameters,
    pub average: Option<Tensor>,
    optimizer: Optimizer,
    muon: Option<Muon>,
    /// What [`Report::read`] reads.
    pub report: Tensor,
}

impl Update {
    pub fn new(recipe: &Recipe, spec: &EnvSpec, backend: Backend) -> Result<Self> {
        let (config, device) = (recipe.learner.clone(), backend.device);
        let mut online = Network::new(&recipe.network, spec, backend)?;
        online.learns = true;
        let trained = online.layout.zeros(device)?;
        let report_length = 3 * i64::from(config.batch_size) + i64::from(recipe.optimizer.max_grad_norm > 0.0);
        let optimizer = Optimizer::new(&recipe.optimizer, &trained.flat, backend)?;
        Ok(Self {
            inputs: Inputs::new(&config, spec, online.noise, device)?,
            target_network: Network::new(&recipe.network, spec, backend)?,
            next: None,
            gradients: online.layout.zeros(device)?,
            folding: Folding::new(&online, &trained)?,
            target: online.layout.zeros(device)?,
            average: (config.average_rate < 1.0).then(|| trained.flat.f_zeros_like()).transpose()?,
            muon: Muon::new(&recipe.optimizer, &trained.views, &online.layout.views(&optimizer.mean)?)?,
            optimizer,
            report: Tensor::f_zeros([report_length, 1], backend.floats())?,
            config,
            online,
            trained,
        })
    }

    /// Trains on the staged batch. It never reads a value back, and issues the same operations every time.
    pub fn run(&mut self, source: Source) -> Result<()> {
        if source == Source::Store {
            self.inputs.gather()?;
        }
        let predictions = self.predict()?;
        let transitions = &self.inputs.transitions;
        let evaluation = loss::evaluate(&self.config, &self.online.distribution, transitions, &predictions)?;
        self.online.backward(evaluation.gradient, &mut self.gradients.views)?;
        self.folding.backward(&self.gradients.views)?;
        let schedule = &self.inputs.schedule;
        let mut elementwise = || self.optimizer.step(&mut self.trained.flat, &mut self.gradients.flat, schedule);
        let norm = match &mut self.muon {
            Some(muon) => muon.around(schedule, elementwise)?,
            None => elementwise()?,
        };
        self.folding.refresh()?;

        let mut report = vec![evaluation.losses.f_mul(&transitions.shares)?, evaluation.taken_q, evaluation.errors];
        report.extend(norm.map(|norm| norm.f_view([1, 1])).transpose()?);
        Ok(Tensor::f_cat_out(&self.report, &report, 0).map(drop)?)
    }

    fn predict(&mut self) -> Result<Predictions> {
        let Inputs { states: [states, next_states], noise, .. } = &self.inputs;
        let input = |states: &Tensor, pass: usize| (states.shallow_clone(), noise[pass].shallow_clone());
        let online_inputs = [self.config.double_q.then(|| input(next_states, 2)), Some(input(states, 0))];
        let target_inputs = [
            (self.config.munchausen_alpha > 0.0).then(|| input(states, 2)),
            self.next.is_none().then(|| input(next_states, 1)),
        ];
        let (online, target) = parallel::join(
            || passes(&mut self.online, &mut self.folding.weights, online_inputs),
            || passes(&mut self.target_network, &mut self.target.views, target_inputs),
        );
        let ([next_online, online], [current_target, next]) = (online?, target?);
        let (online, next) = online.zip(next.or(self.next.take())).context("both of these passes are always made")?;
        Ok(Predictions { online, next, next_online, current_target })
    }

    /// Every buffer that carries over from one update to the next.
    pub fn state(&self) -> Vec<Tensor> {
        let always = [&self.trained.flat, &self.target.flat, &self.optimizer.mean, &self.optimizer.square];
        always.into_iter().chain(&self.average).chain(self.folding.state()).map(Tensor::shallow_clone).collect()
    }
}

/// Makes a pass for each pair of states and noise. The network remembers the last.
fn passes(
    network: &mut Network,
    weights: &mut [Tensor],
    inputs: [Option<(Tensor, Tensor)>; 2],
) -> Result<[Option<Prediction>; 2]> {
    let forward = |input: Option<_>| input.map(|(states, noise)| network.forward(weights, &states, &noise)).transpose();
    let [first, last] = inputs.map(forward);
    Ok([first?, last?])
}

/// An update's results for each transition.
pub struct Report {
    pub outcome: Outcome,
    pub taken_q: Vec<f32>,
}

impl Report {
    pub fn read(report: &Tensor) -> Result<Self> {
        let values = shim::elements::<f32>(report)?;
        let size = values.len() / 3;
        let [losses, taken_q, errors] = [0, 1, 2].map(|index| &values[index * size..][..size]);
        let outcome = Outcome {
            loss: losses.iter().sum(),
            mean_q: taken_q.iter().sum::<f32>() / size as f32,
            grad_norm: values.get(3 * size).copied(),
            priorities: errors.to_vec(),
        };
        Ok(Self { outcome, taken_q: taken_q.to_vec() })
    }
}
