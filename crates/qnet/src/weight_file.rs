//! `model.safetensors`: fp32 weights under PyTorch's names and in its layouts.

use anyhow::{Context, Result, bail, ensure};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tch::{Kind, Tensor};

use crate::{layout::Layout, shim};

/// The only metadata key, since the library writes several in no fixed order.
const FORMAT_KEY: &str = "arcade_dqn_weights";
const FORMAT: &str = "1";

fn ensure_finite(name: &str, values: &[f32]) -> Result<()> {
    let finite = values.iter().fold(true, |all, value| all & value.is_finite());
    ensure!(finite, "`{name}` holds a value that is not finite");
    Ok(())
}

fn dimensions(shape: &[i64]) -> Vec<usize> {
    shape.iter().map(|&size| size as usize).collect()
}

/// `flat` is on the CPU.
pub fn encode(layout: &Layout, flat: &Tensor) -> Result<Vec<u8>> {
    let flat = shim::elements(flat)?;
    let mut ordered = Vec::new();
    for parameter in &layout.parameters {
        ensure_finite(&parameter.name, parameter.values(flat))?;
        let mut values = vec![[0; 4]; parameter.len()];
        parameter.each_position(|stored, file| values[file] = flat[stored].to_le_bytes());
        ordered.push(values);
    }
    let mut views = Vec::new();
    for (parameter, values) in layout.parameters.iter().zip(&ordered) {
        views.push((
            &parameter.name,
            TensorView::new(Dtype::F32, dimensions(&parameter.shape.file), values.as_flattened())?,
        ));
    }
    Ok(safetensors::serialize(views, Some([(FORMAT_KEY.into(), FORMAT.into())].into()))?)
}

/// Returns the flat buffer, on the CPU.
pub fn decode(layout: &Layout, bytes: &[u8]) -> Result<Tensor> {
    let (_, header) = SafeTensors::read_metadata(bytes).context("the weights are not a safetensors file")?;
    // PyTorch users who save these tensors again usually drop the metadata, and names and shapes are checked anyway.
    if let Some(format) = header.metadata().as_ref().and_then(|metadata| metadata.get(FORMAT_KEY)) {
        ensure!(format == FORMAT, "the weights have format {format}, and this release reads {FORMAT}");
    }
    let file = SafeTensors::deserialize(bytes)?;
    let known = |name: &&str| layout.parameters.iter().any(|parameter| parameter.name == *name);
    if let Some(extra) = file.names().into_iter().filter(|name| !known(name)).min() {
        bail!("the weights have `{extra}`, which this recipe's network lacks");
    }
    let mut tensor = Tensor::f_zeros([layout.len() as i64], (Kind::Float, tch::Device::Cpu))?;
    let flat = shim::elements_mut(&mut tensor)?;
    for parameter in &layout.parameters {
        let (name, shape) = (&parameter.name, dimensions(&parameter.shape.file));
        let found = file.tensor(name).ok().with_context(|| format!("the weights lack `{name}`"))?;
        ensure!(found.dtype() == Dtype::F32, "`{name}` is {}, not F32", found.dtype());
        ensure!(
            found.shape() == shape,
            "`{name}` has shape {:?}, and this recipe and game need {shape:?}",
            found.shape()
        );
        let values = found.data().as_chunks().0;
        parameter.each_position(|stored, file| flat[stored] = f32::from_le_bytes(values[file]));
        ensure_finite(name, parameter.values(flat))?;
    }
    Ok(tensor)
}
