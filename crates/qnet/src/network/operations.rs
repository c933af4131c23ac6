//! Convolutions and matrix products, as libtorch carries them out. `kernels` has other back ends for the CPU.

use anyhow::Result;
use tch::{Kind, Tensor};

use crate::{parallel, shim};

/// Pixels enter the network as their grey level times this.
pub const PIXEL_SCALE: f64 = 1.0 / 255.0;

/// Input times weight, plus bias, and perhaps a ReLU.
pub trait Operation: Send {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor>;

    /// Overwrites the parameters' gradients and returns the input's, if it is wanted.
    /// Where the input is zero, its gradient may be left zero: it came out of a ReLU, which would discard it.
    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>>;
}

/// A square convolution. Its weight is outputs x kernel x kernel x inputs.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape {
    pub side: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub relu: bool,
    /// Set on the first layer, which reads batch x stack x height x width bytes. Squares of pixels with this side count
    /// as single cells, with stack x side x side channels, so 8x8 with stride 4 becomes 2x2 with stride 1.
    pub pixel_cell: Option<usize>,
}

impl ConvShape {
    pub fn output_side(&self) -> usize {
        (self.side + 2 * self.padding - self.kernel) / self.stride + 1
    }
}

/// A linear layer. Its weight is inputs x outputs.
#[derive(Clone, Copy, Debug)]
pub struct LinearShape {
    pub inputs: usize,
    pub outputs: usize,
    pub relu: bool,
    /// Nothing that learns comes before it.
    pub first: bool,
}

pub fn channels_first(image: &Tensor) -> Result<Tensor> {
    Ok(image.f_permute([0, 3, 1, 2])?)
}

pub fn channels_last(image: &Tensor) -> Result<Tensor> {
    Ok(image.f_permute([0, 2, 3, 1])?.f_contiguous()?)
}

#[derive(Default)]
struct Saved {
    input: Tensor,
    weight: Tensor,
    output: Tensor,
}

impl Saved {
    fn finish(&mut self, mut output: Tensor, relu: bool) -> Result<Tensor> {
        self.output = if relu { output.f_relu_()? } else { output };
        Ok(self.output.shallow_clone())
    }

    /// The gradient before the ReLU. Its sum over all positions is the bias's.
    fn start_backward(&self, gradient: &Tensor, relu: bool, of_bias: &mut Tensor) -> Result<Tensor> {
        let gradient = gradient.f_reshape_as(&self.output)?.f_to_kind(self.output.f_kind()?)?;
        let gradient = if relu { self.output.f_threshold_backward(&gradient, 0)? } else { gradient };
        let _ = gradient.f_flatten(0, -2)?.f_sum_intlist_out(of_bias, 0, false, Kind::Float)?;
        Ok(gradient)
    }
}

pub struct TorchConv {
    shape: ConvShape,
    kind: Kind,
    saved: Saved,
}

impl TorchConv {
    pub fn new(shape: ConvShape, kind: Kind) -> Self {
        Self { shape, kind, saved: Saved::default() }
    }

    fn pixels_to_cells(&self, pixels: &Tensor, cell: i64) -> Result<Tensor> {
        let (batch, stack, ..) = pixels.size4()?;
        let side = self.shape.side as i64;
        let mut cells = Tensor::f_empty([batch, side, side, stack, cell, cell], (self.kind, pixels.device()))?;
        cells.f_copy_(&pixels.f_view([batch, stack, side, cell, side, cell])?.f_permute([0, 2, 4, 1, 3, 5])?)?;
        Ok(cells.f_view([batch, side, side, -1])?)
    }
}

impl Operation for TorchConv {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        // Grey levels are exact in bf16, so the weight takes their scale.
        let (input, weight) = match self.shape.pixel_cell {
            Some(cell) => (self.pixels_to_cells(&input, cell as i64)?, weight.f_mul_scalar(PIXEL_SCALE)?),
            None => (input, weight.shallow_clone()),
        };
        let saved = &mut self.saved;
        (saved.input, saved.weight) = (channels_first(&input)?, channels_first(&weight.f_to_kind(self.kind)?)?);
        let (stride, padding) = ([self.shape.stride as i64; 2], [self.shape.padding as i64; 2]);
        let output =
            saved.input.f_conv2d(&saved.weight, Some(bias.f_to_kind(self.kind)?), stride, padding, [1, 1], 1)?;
        saved.finish(channels_last(&output)?, self.shape.relu)
    }

    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>> {
        let ConvShape { stride, padding, relu, pixel_cell, .. } = self.shape;
        let gradient = channels_first(&self.saved.start_backward(&gradient, relu, of_bias)?)?;
        let Saved { input, weight, .. } = &self.saved;
        let (of_input, found) =
            shim::convolution_backward(&gradient, input, weight, stride as i64, padding as i64, pixel_cell.is_none())?;
        channels_first(of_weight)?.f_copy_(&found)?;
        if pixel_cell.is_some() {
            let _ = of_weight.f_mul_scalar_(PIXEL_SCALE)?;
        }
        of_input.as_ref().map(channels_last).transpose()
    }
}

pub struct TorchLinear {
    shape: LinearShape,
    kind: Kind,
    saved: Saved,
}

impl TorchLinear {
    pub fn new(shape: LinearShape, kind: Kind) -> Self {
        Self { shape, kind, saved: Saved::default() }
    }
}

impl Operation for TorchLinear {
    fn forward(&mut self, input: Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
        let saved = &mut self.saved;
        (saved.input, saved.weight) = (input.f_to_kind(self.kind)?, weight.f_to_kind(self.kind)?);
        let output = bias.f_to_kind(self.kind)?.f_addmm(&saved.input, &saved.weight)?;
        saved.finish(output, self.shape.relu)
    }

    fn backward(&mut self, gradient: Tensor, of_weight: &mut Tensor, of_bias: &mut Tensor) -> Result<Option<Tensor>> {
        let gradient = self.saved.start_backward(&gradient, self.shape.relu, of_bias)?;
        let (input, weight) = (self.saved.input.f_tr()?, self.saved.weight.f_tr()?);
        let (same_gradient, first) = (gradient.shallow_clone(), self.shape.first);
        let (of_input, written) = parallel::join(
            move || (!first).then(|| gradient.f_mm(&weight)).transpose(),
            move || match input.f_kind()? {
                Kind::Float => input.f_mm_out(of_weight, &same_gradient).map(drop),
                _ => of_weight.f_copy_(&input.f_mm(&same_gradient)?),
            },
        );
        Ok(written.and(of_input)?)
    }
}
