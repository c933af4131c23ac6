//! Where a network runs, and in which arithmetic.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use dqn_recipe::{EnvSpec, Observation, Precision, Recipe, Torso};
use tch::Kind;

use crate::{error::explained, kernels::Simd, shim::cuda};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    pub(crate) cuda_index: Option<i8>,
}

impl Device {
    pub const CPU: Self = Self { cuda_index: None };

    /// Reads `auto`, `cpu`, `cuda` or `cuda:N`, and checks that the device is there.
    pub fn resolve(name: &str) -> Result<Self> {
        let index = match name.trim().to_ascii_lowercase().as_str() {
            "cpu" => return Ok(Self::CPU),
            "auto" => return Ok(Self { cuda_index: (gpu_count() > 0).then_some(0) }),
            "cuda" => 0,
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse::<u32>().ok())
                .with_context(|| format!("`{name}` is not a device; use auto, cpu, cuda or cuda:N"))?,
        };
        let count = gpu_count();
        if count == 0 {
            bail!("CUDA is not available: {}", why_no_gpu());
        }
        ensure!(i64::from(index) < count, "there is no cuda:{index}; the GPUs here are numbered 0 to {}", count - 1);
        Ok(Self { cuda_index: Some(index as i8) })
    }

    pub fn is_cuda(&self) -> bool {
        self.cuda_index.is_some()
    }

    /// The device with the GPU's model or the CPU's vector instructions.
    pub fn describe(&self) -> String {
        let detail = match self.cuda_index {
            Some(index) => cuda::properties(index).ok().map(|properties| properties.name),
            None => Simd::best().map(|simd| simd.name().to_owned()),
        };
        detail.map_or_else(|| self.to_string(), |detail| format!("{self} ({detail})"))
    }

    pub(crate) fn torch(self) -> tch::Device {
        self.cuda_index.map_or(tch::Device::Cpu, |index| tch::Device::Cuda(index as usize))
    }

    pub(crate) fn free_bytes(self) -> Result<usize> {
        let Some(index) = self.cuda_index else {
            let mut system = sysinfo::System::new()?;
            system.refresh_memory();
            return Ok(system.available_memory() as usize);
        };
        explained(|| cuda::free_bytes(index))
    }

    fn has_bf16(self) -> bool {
        match self.cuda_index {
            Some(index) => cuda::properties(index).is_ok_and(|properties| properties.has_bf16),
            None => Simd::cpu_has_bf16(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.cuda_index {
            Some(index) => write!(formatter, "cuda:{index}"),
            None => formatter.write_str("cpu"),
        }
    }
}

fn gpu_count() -> i64 {
    tch::Cuda::device_count()
}

fn why_no_gpu() -> String {
    if !tch::utils::has_cudart() {
        "this libtorch was built for the CPU only".into()
    } else if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        format!("no usable GPU is among CUDA_VISIBLE_DEVICES=`{visible}`")
    } else {
        "libtorch finds no NVIDIA GPU with a driver new enough for it; `nvidia-smi` should list one".into()
    }
}

/// How a network's operations are carried out.
#[derive(Clone, Copy)]
pub(crate) struct Backend {
    pub device: tch::Device,
    /// Arithmetic of the torso and the hidden layer.
    pub kind: Kind,
    /// Set where our own CPU kernels may stand in for libtorch's.
    pub simd: Option<Simd>,
}

impl Backend {
    pub fn choose(recipe: &Recipe, spec: &EnvSpec, device: Device) -> Self {
        let simd = Simd::best().filter(|_| !device.is_cuda());
        // The fp32 kernels skip most of the arithmetic of every torso but Impala, which is more than bf16 would save.
        let has_kernels = simd.is_some() && recipe.network.torso != Torso::Impala;
        let bf16 = match recipe.network.precision {
            Precision::Fp32 => false,
            Precision::Bf16 => true,
            Precision::Auto => spec.observation == Observation::Pixels && !has_kernels && device.has_bf16(),
        };
        Self { device: device.torch(), kind: if bf16 { Kind::BFloat16 } else { Kind::Float }, simd }
    }

    pub fn floats(&self) -> (Kind, tch::Device) {
        (Kind::Float, self.device)
    }
}
