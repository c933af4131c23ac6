//! Captures the update as a graph, and trusts the graph only once it has done what an eager update does.

use anyhow::{Result, ensure};
use tch::Tensor;

use super::{inputs::Source, update::Update};

/// cuDNN picks its algorithms and libraries make their workspaces in these, which a capture does not allow.
const WARM_UP_UPDATES: usize = 3;
/// Relative to the eager result. The same kernels run both ways, but some add in no fixed order.
const TOLERANCE: f64 = 0.05;

/// Returns a graph that has passed the check, or why there is none. The state is left as it was found.
/// The outer error is one that eager updates have too.
pub fn capture_checked<G>(
    update: &mut Update,
    source: Source,
    capture: impl FnOnce(&mut Update) -> Result<G>,
    replay: impl Fn(&G, &mut Update) -> Result<()>,
) -> Result<Result<G>> {
    let before = update.state().iter().map(|buffer| Ok(buffer.f_add_scalar(0.0)?)).collect::<Result<Vec<_>>>()?;
    let mut expected = Vec::new();
    for _ in 0..WARM_UP_UPDATES {
        update.run(source)?;
        expected = take_effects(update, &before)?;
    }
    let checked = capture(update).and_then(|graph| {
        replay(&graph, update)?;
        for ((name, found), (_, expected)) in take_effects(update, &before)?.iter().zip(&expected) {
            let size = |tensor: &Tensor| tensor.f_norm()?.f_double_value(&[]);
            let (difference, scale) = (size(&found.f_sub(expected)?)?, size(expected)?);
            ensure!(
                difference <= TOLERANCE * scale,
                "its {name} differ from an eager update's by {difference:.3e} in {scale:.3e}"
            );
        }
        Ok(graph)
    });
    take_effects(update, &before)?;
    Ok(checked)
}

/// Undoes an update, and returns what it did.
fn take_effects(update: &mut Update, before: &[Tensor]) -> Result<Vec<(&'static str, Tensor)>> {
    let effects = vec![
        ("losses and priorities", update.report.f_add_scalar(0.0)?),
        ("gradients", update.gradients.flat.f_add_scalar(0.0)?),
        ("weight changes", update.trained.flat.f_sub(&before[0])?),
    ];
    for (mut buffer, saved) in update.state().into_iter().zip(before) {
        buffer.f_copy_(saved)?;
    }
    let _ = (update.report.f_zero_()?, update.gradients.flat.f_zero_()?);
    Ok(effects)
}
