//! Refuses a table that cannot fit before it has filled, hours into a run.

use anyhow::{Result, ensure};
use dqn_proto::TableSpec;

/// Atari frames compress to between a fiftieth and a quarter of their size, by game.
const TYPICAL_COMPRESSION: u64 = 8;
const BOOKKEEPING_BYTES: u64 = 32;

/// Memory that a full table is likely to take.
pub fn typical_bytes(spec: &TableSpec) -> u64 {
    let frame = u64::from(spec.frame_bytes) / if spec.float_frames { 1 } else { TYPICAL_COMPRESSION };
    spec.capacity.saturating_mul(frame + BOOKKEEPING_BYTES)
}

/// The machine's memory, or the container's.
pub fn memory_limit() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

pub fn check_memory(spec: &TableSpec) -> Result<()> {
    let (needed, limit) = (typical_bytes(spec), memory_limit());
    ensure!(
        needed <= limit,
        "a replay of {} transitions needs about {:.1} GB, and this machine has {:.1} GB of memory: lower replay.capacity",
        spec.capacity,
        needed as f64 / 1e9,
        limit as f64 / 1e9
    );
    Ok(())
}
