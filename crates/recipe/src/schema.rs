//! Every key of a recipe. The comments here are what `dqn config` prints.

use documented::DocumentedFields;
use serde::{Deserialize, Serialize};

/// Declares a section: all keys are required, and an unknown one is an error.
macro_rules! section {
    ($name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, DocumentedFields)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $($fields)* }
    };
}

/// Declares the values that a key may take.
macro_rules! choice {
    ($name:ident { $($variants:tt)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variants)* }
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub run: RunConfig,
    pub env: EnvConfig,
    pub network: NetworkConfig,
    pub learner: LearnerConfig,
    pub optimizer: OptimizerConfig,
    pub replay: ReplayConfig,
    pub actor: ActorConfig,
    pub eval: EvalConfig,
    pub checkpoint: CheckpointConfig,
}

section!(RunConfig {
    /// Length of the run; --frames sets it. No schedule depends on it.
    pub total_frames: u64,
});

choice!(LifeLoss { Auto, Terminal, Ignored });

section!(EnvConfig {
    /// Probability that the emulator repeats the previous frame's action.
    pub sticky_actions: f64,
    /// Each game starts with 1 to this many no-op frames; 0 for none.
    pub noop_max: u32,
    /// A game is cut, as truncated, after this many frames.
    pub max_episode_frames: u32,
    /// Frames in a step: each action is held this long.
    pub skip_frames: u32,
    /// The agent sees the screens of this many steps.
    pub stack_steps: u32,
    /// Whether a lost life cuts the bootstrap in training: "terminal", "ignored", or "auto" to ignore it under sticky actions.
    pub life_loss: LifeLoss,
});

choice!(Torso { Small, Nature, Dqn2013, Impala });
choice!(Head { Scalar, C51, Iqn });
choice!(Init { He, Glorot, Uniform });
choice!(Precision { Auto, Fp32, Bf16 });

section!(NetworkConfig {
    /// Convolutions: "small", "nature", "dqn2013" or "impala". CartPole always gets a fully connected layer instead.
    pub torso: Torso,
    /// Channels of the Impala torso, as a multiple of 16, 32, 32.
    pub impala_width: u32,
    /// Spectral normalisation of the Impala torso's residual convolutions.
    pub spectral_norm: bool,
    /// Units in the hidden linear layer.
    pub hidden_units: u32,
    /// LayerNorm on the hidden layer.
    pub layer_norm: bool,
    /// Separate value and advantage outputs (Wang et al. 2016).
    pub dueling: bool,
    /// Initial scale of the noisy linear layers (Fortunato et al. 2018); 0 for plain layers.
    pub noisy_sigma: f64,
    /// What is predicted: "scalar" values, a "c51" histogram or "iqn" quantiles.
    pub head: Head,
    /// Bins of the c51 histogram.
    pub atoms: u32,
    /// The c51 histogram spans minus to plus this value.
    pub value_limit: f64,
    /// Quantiles that iqn samples per state.
    pub quantiles: u32,
    /// Initial weights: "he" (normal) or "glorot" (uniform), with zero biases; or "uniform", all within 1/sqrt(fan-in).
    pub init: Init,
    /// Factor on the output layer's initial weights.
    pub output_init_scale: f64,
    /// Older frames enter as this multiple of their difference from the newest; 0 for plain frames.
    pub frame_difference_gain: f64,
    /// Arithmetic of the torso: "fp32", "bf16", or "auto" for the faster. Weights and the output stay fp32.
    pub precision: Precision,
});

choice!(Loss { Huber, Squared });

section!(LearnerConfig {
    /// Transitions in one update.
    pub batch_size: u32,
    /// Discount per step.
    pub discount: f64,
    /// Rewards summed before bootstrapping: the n of n-step returns.
    pub return_steps: u32,
    /// Frames that are learnt from move by up to this many pixels each way (Kostrikov et al. 2021); 0 for none.
    pub shift_pixels: u32,
    /// Clip each step's reward to between -1 and 1 for learning. Scores are never clipped.
    pub clip_rewards: bool,
    /// "huber" (delta 1) or "squared". The c51 head uses cross-entropy instead.
    pub loss: Loss,
    /// Sum the loss over the batch instead of averaging it.
    pub sum_loss: bool,
    /// The online network picks the next action and the target network values it (van Hasselt et al. 2016).
    pub double_q: bool,
    /// Lower the target by this share of the action gap (Bellemare et al. 2016); 0 for none.
    pub advantage_learning: f64,
    /// Weight of the log-policy bonus (Vieillard et al. 2020); 0 turns Munchausen targets off.
    pub munchausen_alpha: f64,
    /// Temperature of the Munchausen policy.
    pub munchausen_tau: f64,
    /// Lower bound of the scaled log-policy.
    pub munchausen_clip: f64,
    /// The target network is copied this often; 1 makes it the online network.
    pub target_every_updates: u64,
    /// Published weights are a moving average that takes this step towards the trained ones; 1 for no average.
    pub average_rate: f64,
    /// The moving average takes its step this often.
    pub average_every_updates: u64,
    /// Weights go out to the actors this often.
    pub publish_every_updates: u64,
});

choice!(OptimizerKind { Adam, Rmsprop, CentredRmsprop });

section!(OptimizerConfig {
    /// "adam", "rmsprop" or DeepMind's "centred_rmsprop".
    pub kind: OptimizerKind,
    /// Learning rate at the start.
    pub learning_rate: f64,
    /// The rate halves, smoothly, in this many steps of learning; 0 keeps it constant.
    pub half_life_steps: u64,
    /// The rate stops falling at this share of its start.
    pub final_rate_share: f64,
    /// Added to the denominator: outside the root for Adam, inside it for both RMSProps.
    pub epsilon: f64,
    /// Adam's decay of the mean gradient (beta 1).
    pub momentum_decay: f64,
    /// Decay of the mean squared gradient: Adam's beta 2, or RMSProp's decay.
    pub square_decay: f64,
    /// With Adam, convolutions take Muon's step (Jordan et al. 2024) at this multiple of the rate; 0 for Adam's own.
    pub muon_scale: f64,
    /// Gradients are scaled down to this global norm; 0 for no clipping.
    pub max_grad_norm: f64,
});

section!(ReplayConfig {
    /// Transitions kept. The oldest leave first.
    pub capacity: u64,
    /// Learning starts once the replay holds this many transitions.
    pub min_size: u64,
    /// Transitions sampled per step taken. The faster side waits for the slower.
    pub samples_per_insert: f64,
    /// Sample in proportion to the error to this power (Schaul et al. 2016); 0 for uniform.
    pub priority_exponent: f64,
    /// Exponent of the importance weights at the start.
    pub importance_exponent: f64,
    /// The importance exponent rises to 1 in this many steps of learning; 0 keeps it constant.
    pub importance_anneal_steps: u64,
    /// Actors compute each transition's first priority. Otherwise it starts at the highest seen.
    pub actor_priorities: bool,
});

choice!(Exploration { Linear, Exponential, PerEmulator });

section!(ActorConfig {
    /// Emulators in each actor process, unless it is started with --envs.
    pub envs: u32,
    /// How epsilon is set: "linear" or "exponential" decay, or "per_emulator" as in Ape-X.
    pub exploration: Exploration,
    /// Epsilon until learning starts. With "per_emulator", that of the first emulator.
    pub epsilon_start: f64,
    /// Epsilon after the decay. With "per_emulator", that of the last emulator.
    pub epsilon_end: f64,
    /// Length of a linear decay or time constant of an exponential one, in steps of learning.
    pub epsilon_decay_steps: u64,
    /// Epsilon is 0 after this many steps of learning; 0 for never.
    pub epsilon_off_after_steps: u64,
    /// A random action is held for n steps with a chance near 1 / n^2 (Dabney et al. 2021), up to epsilon times this.
    pub random_hold_steps: u32,
    /// An actor waits rather than act on weights that are more than this far behind the learner.
    pub max_lag_updates: u64,
});

section!(EvalConfig {
    /// Epsilon in evaluation.
    pub epsilon: f64,
    /// Games in one evaluation.
    pub episodes: u32,
    /// Evaluate beside training this often and keep the best weights; 0 for never.
    pub every_frames: u64,
});

section!(CheckpointConfig {
    /// A checkpoint is written this often, and on stopping.
    pub every_seconds: f64,
    /// Checkpoints kept.
    pub keep: u32,
});
