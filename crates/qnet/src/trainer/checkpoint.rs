//! A trainer's saved state: a header of little-endian `u64`, every buffer as `f32`, and a CRC-32 of all that.

use anyhow::{Context, Result, ensure};
use tch::{Kind, Tensor};

use crate::shim;

const MAGIC: u64 = u64::from_le_bytes(*b"dqn-qnet");
const FORMAT: u64 = 1;
type Header = [u64; 5];

#[derive(Clone, Copy)]
pub struct Counters {
    pub seed: u64,
    pub updates: u64,
    /// The value of `updates` when the target network was last copied.
    pub target_updates: u64,
}

pub fn encode(counters: Counters, buffers: &[Tensor]) -> Result<Vec<u8>> {
    let header: Header = [MAGIC, FORMAT, counters.seed, counters.updates, counters.target_updates];
    let mut bytes = header.map(u64::to_le_bytes).concat();
    let values = Tensor::f_cat(buffers, 0)?.f_to_device(tch::Device::Cpu)?;
    bytes.reserve(values.numel() * size_of::<f32>() + size_of::<u32>());
    bytes.extend(bytemuck::cast_slice::<f32, u8>(shim::elements(&values)?));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// Overwrites `buffers`, unless the bytes are refused.
pub fn decode(bytes: &[u8], buffers: &mut [Tensor]) -> Result<Counters> {
    const DAMAGED: &str = "the trainer's checkpoint is damaged";
    let (checked, checksum) = bytes.split_last_chunk().context(DAMAGED)?;
    ensure!(crc32fast::hash(checked) == u32::from_le_bytes(*checksum), DAMAGED);
    let (header, payload) = checked.split_at_checked(size_of::<Header>()).context(DAMAGED)?;
    let [magic, format, seed, updates, target_updates] =
        bytemuck::pod_read_unaligned::<Header>(header).map(u64::from_le);
    ensure!(magic == MAGIC && target_updates <= updates && updates < u64::MAX / 2, DAMAGED);
    ensure!(format == FORMAT, "the trainer's checkpoint has format {format}, and this release reads {FORMAT}");
    let lengths: Vec<i64> = buffers.iter().map(|buffer| buffer.numel() as i64).collect();
    let total: i64 = lengths.iter().sum();
    ensure!(payload.len() == total as usize * size_of::<f32>(), "the trainer's checkpoint is for another network");
    let values = Tensor::f_from_data_size(payload, &[total], Kind::Float)?;
    for (buffer, saved) in buffers.iter_mut().zip(values.f_split_with_sizes(lengths, 0)?) {
        buffer.f_copy_(&saved)?;
    }
    Ok(Counters { seed, updates, target_updates })
}
