//! Runs updates, and does what falls between them: target copies, the moving average, exports and checkpoints.

mod batch;
mod checkpoint;
mod export;
pub(crate) mod graph;
pub(crate) mod inputs;
mod lookahead;
mod shift;
pub(crate) mod update;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use anyhow::{Result, ensure};
use dqn_recipe::{EnvSpec, Recipe, Torso};
use tch::Tensor;

pub use self::{
    batch::{Batch, Frames, Outcome},
    export::{Export, Weights},
    lookahead::{Lookahead, NextValues},
};
use self::{
    checkpoint::Counters,
    inputs::Source,
    lookahead::SharedTarget,
    update::{Report, Update},
};
use crate::{
    Device, Mode, Policy,
    device::Backend,
    error::explained,
    layout::Layout,
    parallel::Workers,
    queue::{Download, Queue, upload},
    shim::cuda::{self, Graph},
    weight_file,
};

/// Updates that a GPU may have waiting.
const PIPELINE_DEPTH: usize = 3;
const LOOKAHEAD_MAX_THREADS: usize = 4;
/// Each target copy wastes the passes that have been made ahead.
const LOOKAHEAD_MIN_PERIOD: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct TrainerOptions {
    pub device: Device,
    /// Cores that an update on the CPU may use. Results depend on it in their last bits.
    pub threads: usize,
    pub seed: u64,
    /// On a GPU, use repeatable algorithms and return each outcome a fixed number of batches later.
    /// The CPU is always deterministic.
    pub deterministic: bool,
}

pub struct Trainer {
    /// `None` where capture was tried and failed. First, so that replays end before their buffers go.
    graphs: HashMap<Source, Option<Graph>>,
    recipe: Recipe,
    spec: EnvSpec,
    options: TrainerOptions,
    layout: Arc<Layout>,
    pub(crate) update: Update,
    counters: Counters,
    target_is_exported: bool,
    shared_target: Option<SharedTarget>,
    queue: Queue,
    workers: Workers,
    pending: VecDeque<Download>,
}

impl Trainer {
    pub fn new(recipe: &Recipe, spec: &EnvSpec, options: TrainerOptions) -> Result<Self> {
        explained(|| Self::with_backend(recipe, spec, options, Backend::choose(recipe, spec, options.device)))
    }

    pub(crate) fn with_backend(
        recipe: &Recipe,
        spec: &EnvSpec,
        options: TrainerOptions,
        backend: Backend,
    ) -> Result<Self> {
        let queue = Queue::new(options.device, true)?;
        if options.device.is_cuda() {
            cuda::configure(options.deterministic)?;
        }
        let mut update = Update::new(recipe, spec, backend)?;
        upload(&mut update.trained.flat, &update.online.layout.initial_values(options.seed))?;
        update.folding.settle()?;
        for copy in update.average.iter().chain([&update.target.flat]) {
            update.folding.blend_into(copy, 1.0)?;
        }
        Ok(Self {
            graphs: HashMap::new(),
            recipe: recipe.clone(),
            spec: *spec,
            options,
            layout: Arc::new(update.online.layout.clone()),
            update,
            counters: Counters { seed: options.seed, updates: 0, target_updates: 0 },
            target_is_exported: false,
            shared_target: None,
            queue,
            workers: Workers::new(if options.device.is_cuda() { 1 } else { options.threads })?,
            pending: VecDeque::new(),
        })
    }

    fn on_device<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        explained(|| self.queue.enter().and_then(|()| work(self)))
    }

    /// Batches submitted so far, including those before a restored checkpoint.
    pub fn updates(&self) -> u64 {
        self.counters.updates
    }

    /// Whether updates are replayed from a CUDA graph. It is known after the first batch.
    pub fn uses_graph(&self) -> bool {
        self.graphs.values().any(Option::is_some)
    }

    /// Makes room for [`Frames::Stored`], or returns false if that would leave too little memory to train in.
    pub fn reserve_frame_store(&mut self, slots: usize) -> Result<bool> {
        ensure!(slots > 0, "a frame store needs at least one slot");
        ensure!(self.update.inputs.store_slots().is_none(), "the frame store is already reserved");
        self.on_device(|this| {
            let needed = slots.saturating_mul(this.spec.frame_bytes()).saturating_add(this.working_bytes());
            let fits = needed <= this.options.device.free_bytes()?;
            if fits {
                this.update.inputs.reserve_store(slots)?;
            }
            Ok(fits)
        })
    }

    /// A generous guess at what updates need: activations, eagerly and in a graph, and libraries' workspaces.
    fn working_bytes(&self) -> usize {
        let network = &self.recipe.network;
        let torso = if network.torso == Torso::Impala { (8 << 20) * network.impala_width as usize } else { 1 << 20 };
        let per_state = torso + (self.update.online.noise.quantiles << 18);
        let libraries = if self.options.device.is_cuda() { 2 << 30 } else { 0 };
        libraries + per_state * self.recipe.learner.batch_size as usize
    }

    /// Lets one other thread take over the target network's pass, or returns `None` where that cannot pay.
    pub fn lookahead(&mut self) -> Result<Option<Lookahead>> {
        let (options, learner) = (self.options, &self.recipe.learner);
        // An update draws its own noise, and several threads make the pass sooner than one can.
        if options.device.is_cuda()
            || options.threads > LOOKAHEAD_MAX_THREADS
            || learner.target_every_updates < LOOKAHEAD_MIN_PERIOD
            || self.update.online.noise.len(1) > 0
        {
            return Ok(None);
        }
        let policy = Policy::new(&self.recipe, &self.spec, options.device, Mode::Evaluate)?;
        let shared = self.shared_target.get_or_insert_default();
        shared.set(&self.update.target.flat)?;
        Ok(Some(Lookahead::new(policy, shared.clone())))
    }

    /// As [`Self::submit`], with what the [`Lookahead`] made of this batch's next states.
    pub fn submit_valued(&mut self, batch: Batch, values: Option<NextValues>) -> Result<Vec<Outcome>> {
        self.update.next = self.shared_target.as_ref().zip(values).and_then(|(target, values)| target.accept(values));
        self.submit(batch).inspect_err(|_| self.update.next = None)
    }

    /// Trains on `batch`, and returns the outcomes that are ready, oldest first. On the CPU that is this batch's.
    pub fn submit(&mut self, batch: Batch) -> Result<Vec<Outcome>> {
        self.start(batch)?;
        let depth = if self.options.device.is_cuda() { PIPELINE_DEPTH } else { 0 };
        Ok(self.collect(depth)?.into_iter().map(|report| report.outcome).collect())
    }

    /// Waits for every outstanding outcome.
    pub fn flush(&mut self) -> Result<Vec<Outcome>> {
        Ok(self.collect(0)?.into_iter().map(|report| report.outcome).collect())
    }

    pub(crate) fn start(&mut self, batch: Batch) -> Result<()> {
        batch.validate(self.recipe.learner.batch_size as usize, &self.spec, self.update.inputs.store_slots())?;
        self.on_device(|this| {
            let source = this.update.inputs.stage(batch, &this.recipe, this.counters.seed, this.counters.updates)?;
            this.run(source)?;
            this.pending.push_back(this.queue.download(&this.update.report)?);
            this.counters.updates += 1;
            this.follow_trained_weights()
        })
    }

    fn run(&mut self, source: Source) -> Result<()> {
        if let Some(stream) = self.queue.stream
            && !self.graphs.contains_key(&source)
        {
            let capture = |update: &mut Update| Graph::capture(stream, || update.run(source));
            let graph = graph::capture_checked(&mut self.update, source, capture, |graph, _| graph.replay())?;
            let graph = explained(|| graph).inspect_err(|why| tracing::warn!("training without a CUDA graph: {why:#}"));
            self.graphs.insert(source, graph.ok());
        }
        match self.graphs.get(&source) {
            Some(Some(graph)) => graph.replay(),
            _ => {
                let update = &mut self.update;
                self.workers.run(|| update.run(source))
            }
        }
    }

    /// These write the same buffers that a graph reads, in the same queue.
    fn follow_trained_weights(&mut self) -> Result<()> {
        let (config, update, updates) = (&self.recipe.learner, &self.update, self.counters.updates);
        if let Some(average) = &update.average
            && updates.is_multiple_of(config.average_every_updates)
        {
            update.folding.blend_into(average, config.average_rate)?;
        }
        if updates.is_multiple_of(config.target_every_updates) {
            update.folding.blend_into(&update.target.flat, 1.0)?;
            self.counters.target_updates = updates;
            self.announce_target()?;
        }
        Ok(())
    }

    /// Follows every change to the target network.
    fn announce_target(&mut self) -> Result<()> {
        self.target_is_exported = false;
        self.shared_target.iter().try_for_each(|shared| shared.set(&self.update.target.flat))
    }

    /// Takes reports until at most `depth` are outstanding, and any more that are ready if timing may show.
    pub(crate) fn collect(&mut self, depth: usize) -> Result<Vec<Report>> {
        self.on_device(|this| {
            let mut reports = Vec::new();
            while let Some(oldest) = this.pending.front()
                && (this.pending.len() > depth || (!this.options.deterministic && oldest.is_ready()?))
                && let Some(oldest) = this.pending.pop_front()
            {
                reports.push(Report::read(&oldest.wait()?)?);
            }
            Ok(reports)
        })
    }

    /// Takes the weights as they are after every batch submitted so far, without waiting for the device.
    pub fn start_export(&mut self) -> Result<Export> {
        self.on_device(|this| {
            let update = &this.update;
            let online = match &update.average {
                Some(average) => average.shallow_clone(),
                None => {
                    let plain: Tensor = update.trained.flat.f_empty_like()?;
                    update.folding.blend_into(&plain, 1.0)?;
                    plain
                }
            };
            let online = this.queue.download(&online)?;
            let target = (!this.target_is_exported).then(|| this.queue.download(&update.target.flat)).transpose()?;
            this.target_is_exported = true;
            let Counters { updates, target_updates, .. } = this.counters;
            Ok(Export { layout: this.layout.clone(), updates, online, target_updates, target })
        })
    }

    /// Starts the online network, its average and the target network from a `model.safetensors`.
    pub fn init_from(&mut self, weights: &[u8]) -> Result<()> {
        self.on_device(|this| {
            let (plain, update) = (weight_file::decode(&this.layout, weights)?, &mut this.update);
            for buffer in update.average.iter_mut().chain([&mut update.trained.flat, &mut update.target.flat]) {
                buffer.f_copy_(&plain)?;
            }
            update.folding.unfold(&update.trained.views)?;
            update.folding.settle()?;
            this.announce_target()
        })
    }

    /// Everything that later updates depend on, apart from the frame store. Any device can restore it.
    pub fn save(&mut self) -> Result<Vec<u8>> {
        self.on_device(|this| checkpoint::encode(this.counters, &this.update.state()))
    }

    /// If the bytes are refused, the trainer is as it was. The next export includes the target network.
    pub fn restore(&mut self, saved: &[u8]) -> Result<()> {
        self.on_device(|this| {
            this.counters = checkpoint::decode(saved, &mut this.update.state())?;
            this.announce_target()
        })
    }
}
