//! Targets and losses, as pure functions that also return their gradient.

use anyhow::{Context, Result};
use dqn_recipe::{LearnerConfig, Loss};
use tch::{Kind, Reduction, Tensor};

use crate::network::{Distribution, Prediction};

/// A batch's transitions, each batch x 1.
pub struct Transitions {
    pub actions: Tensor,
    pub returns: Tensor,
    pub discounts: Tensor,
    /// Each loss's share of the total: its importance weight, over the batch size for a mean.
    pub shares: Tensor,
}

pub struct Predictions {
    /// The online network on the states.
    pub online: Prediction,
    /// The target network on the next states.
    pub next: Prediction,
    /// The online network on the next states, for Double Q.
    pub next_online: Option<Prediction>,
    /// The target network on the states, for Munchausen targets.
    pub current_target: Option<Prediction>,
}

/// Each transition's loss and error, batch x 1, and the loss's gradient, batch x points.
struct Terms {
    losses: Tensor,
    errors: Tensor,
    gradient: Tensor,
}

pub struct Evaluation {
    /// Batch x 1 each, and without the shares.
    pub losses: Tensor,
    pub errors: Tensor,
    pub taken_q: Tensor,
    /// Of the total loss, with respect to the online outputs.
    pub gradient: Tensor,
}

pub fn evaluate(
    config: &LearnerConfig,
    distribution: &Distribution,
    transitions: &Transitions,
    predictions: &Predictions,
) -> Result<Evaluation> {
    let Transitions { actions, returns, discounts, shares } = transitions;
    let online = &predictions.online;
    let taken_q = online.q_values.f_gather(1, actions, false)?;
    let mut rewards = returns.shallow_clone();
    if config.advantage_learning > 0.0 {
        // Bellemare et al. 2016.
        rewards = rewards
            .f_add(&taken_q.f_sub(&online.q_values.f_amax(1, true)?)?.f_mul_scalar(config.advantage_learning)?)?;
    }
    let next_points = match &predictions.current_target {
        Some(current) => {
            let (bonus, points) = munchausen(config, transitions, current, &predictions.next)?;
            rewards = rewards.f_add(&bonus)?;
            points
        }
        None => greedy(&predictions.next, predictions.next_online.as_ref().unwrap_or(&predictions.next))?,
    };

    let chosen = across_points(actions, &online.outputs)?;
    let taken = online.outputs.f_gather(2, &chosen, false)?.f_squeeze_dim(2)?;
    let bootstrap = |values: &Tensor| rewards.f_addcmul(discounts, values);
    let terms = match distribution {
        Distribution::Scalar => regression(config.loss, &taken, &bootstrap(&next_points)?)?,
        Distribution::Categorical { support, limit } => {
            cross_entropy(&taken, &project(&bootstrap(support)?, &next_points, support, *limit)?)?
        }
        Distribution::Quantiles(_) => {
            let fractions = online.fractions.as_ref().context("quantiles come with their fractions")?;
            quantile_regression(config.loss, &taken, fractions, &bootstrap(&next_points)?)?
        }
    };
    let gradient =
        online.outputs.f_zeros_like()?.f_scatter_(2, &chosen, &terms.gradient.f_mul(shares)?.f_unsqueeze(2)?)?;
    Ok(Evaluation { losses: terms.losses, errors: terms.errors, taken_q, gradient })
}

/// Repeats batch x 1 actions as an index into batch x points x actions.
fn across_points(actions: &Tensor, outputs: &Tensor) -> Result<Tensor> {
    Ok(actions.f_unsqueeze(1)?.f_expand([-1, outputs.size()[1], 1], false)?)
}

/// `valued`'s points for the action that `chooser` likes best. Two networks make it Double Q (van Hasselt et al. 2016).
fn greedy(valued: &Prediction, chooser: &Prediction) -> Result<Tensor> {
    let best = across_points(&chooser.q_values.f_argmax(1, true)?, &valued.points)?;
    Ok(valued.points.f_gather(2, &best, false)?.f_squeeze_dim(2)?)
}

/// Vieillard et al. 2020: what is added to the return, and the next points averaged under the soft policy.
fn munchausen(
    config: &LearnerConfig,
    transitions: &Transitions,
    current: &Prediction,
    next: &Prediction,
) -> Result<(Tensor, Tensor)> {
    let tau = config.munchausen_tau;
    let log_policy = |prediction: &Prediction| prediction.q_values.f_div_scalar(tau)?.f_log_softmax(1, None);
    let taken = log_policy(current)?.f_gather(1, &transitions.actions, false)?.f_mul_scalar(tau)?;
    let bonus = taken.f_clamp(config.munchausen_clip, 0.0)?.f_mul_scalar(config.munchausen_alpha)?;
    let next_log_policy = log_policy(next)?;
    let policy = next_log_policy.f_exp()?;
    let entropy = policy.f_mul(&next_log_policy)?.f_sum_dim_intlist(1, true, None)?.f_mul_scalar(-tau)?;
    let points = next.points.f_mul(&policy.f_unsqueeze(1)?)?.f_sum_dim_intlist(2, false, None)?;
    Ok((bonus.f_addcmul(&transitions.discounts, &entropy)?, points))
}

/// The penalty on each difference, and its slope. Both losses are half the square for differences up to 1.
fn penalty(loss: Loss, predicted: &Tensor, target: &Tensor, difference: &Tensor) -> Result<(Tensor, Tensor)> {
    Ok(match loss {
        Loss::Huber => (predicted.f_huber_loss(target, Reduction::None, 1.0)?, difference.f_clamp(-1.0, 1.0)?),
        Loss::Squared => (difference.f_square()?.f_mul_scalar(0.5)?, difference.shallow_clone()),
    })
}

/// Mnih et al. 2015.
fn regression(loss: Loss, predicted: &Tensor, target: &Tensor) -> Result<Terms> {
    let difference = predicted.f_sub(target)?;
    let (losses, gradient) = penalty(loss, predicted, target, &difference)?;
    Ok(Terms { losses, errors: difference.f_abs()?, gradient })
}

/// Dabney et al. 2018: summed over the predicted quantiles and averaged over the target's.
fn quantile_regression(loss: Loss, predicted: &Tensor, fractions: &Tensor, targets: &Tensor) -> Result<Terms> {
    let difference = predicted.f_unsqueeze(2)?.f_sub(&targets.f_unsqueeze(1)?)?;
    let (predicted, targets) =
        (predicted.f_unsqueeze(2)?.f_expand_as(&difference)?, targets.f_unsqueeze(1)?.f_expand_as(&difference)?);
    let (penalties, slopes) = penalty(loss, &predicted, &targets, &difference)?;
    let asymmetry = fractions.f_unsqueeze(2)?.f_sub(&difference.f_gt(0.0)?.f_to_kind(Kind::Float)?)?.f_abs()?;
    Ok(Terms {
        losses: asymmetry.f_mul(&penalties)?.f_mean_dim(2, false, None)?.f_sum_dim_intlist(1, true, None)?,
        errors: difference.f_abs()?.f_flatten(1, 2)?.f_mean_dim(1, true, None)?,
        gradient: asymmetry.f_mul(&slopes)?.f_mean_dim(2, false, None)?,
    })
}

/// Shares each probability between the two atoms of `support` beside its value (Bellemare et al. 2017).
fn project(values: &Tensor, probabilities: &Tensor, support: &Tensor, limit: f64) -> Result<Tensor> {
    let spacing = 2.0 * limit / (support.numel() - 1) as f64;
    let distances = values.f_clamp(-limit, limit)?.f_unsqueeze(2)?.f_sub(support)?.f_abs_()?;
    let nearness = distances.f_div_scalar(-spacing)?.f_add_scalar_(1.0)?.f_clamp_min_(0.0)?;
    Ok(probabilities.f_unsqueeze(1)?.f_bmm(&nearness)?.f_squeeze_dim(1)?)
}

fn cross_entropy(logits: &Tensor, target: &Tensor) -> Result<Terms> {
    let log_probabilities = logits.f_log_softmax(1, None)?;
    let losses = target.f_mul(&log_probabilities)?.f_sum_dim_intlist(1, true, None)?.f_neg()?;
    Ok(Terms { errors: losses.shallow_clone(), losses, gradient: log_probabilities.f_exp()?.f_sub(target)? })
}
