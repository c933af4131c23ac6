//! Skipping the loops in which a game does nothing but wait for its timer.

const BPL: u8 = 0x10;
const BMI: u8 = 0x30;
const BNE: u8 = 0xd0;
const BEQ: u8 = 0xf0;
/// The branch offset that leads back to a three-byte instruction just before.
const TO_PREVIOUS: u8 = -5i8 as u8;

pub fn is_timer(address: u16) -> bool {
    address & 0x1284 == 0x0284
}

pub struct Timer {
    pub ticks: u32,
    pub tick_shift: u32,
    pub set_at: u32,
}

/// An instruction that reads the timer, and what follows it.
pub struct Poll {
    pub address: u16,
    /// Whether the zero flag tells of the byte read, as it does for a load but not for `BIT`.
    pub is_load: bool,
    pub branch: u8,
    pub offset: u8,
    /// When the read happens.
    pub cycles: u32,
    pub cycles_per_turn: u32,
}

impl Timer {
    /// How many turns, from this one on, are sure to branch back to the read. None of them changes the timer.
    pub fn idle_turns(&self, poll: &Poll) -> u32 {
        let elapsed = poll.cycles.wrapping_sub(1).wrapping_sub(self.set_at);
        let Some(count) = self.ticks.checked_sub((elapsed >> self.tick_shift).saturating_add(1)) else { return 0 };
        // Odd addresses give a flag, which is zero until the count has passed zero.
        let reads_flag = poll.address & 1 == 1;
        let lowest_idle_count = match (poll.branch, reads_flag) {
            _ if poll.offset != TO_PREVIOUS => return 0,
            (BPL | BEQ, true) => 0,
            (BPL, false) if count < 0x80 => 0,
            (BNE, false) if poll.is_load => 1,
            (BMI, false) => 0x80,
            _ => return 0,
        };
        let idle_until = self.ticks.saturating_sub(lowest_idle_count) << self.tick_shift;
        idle_until.saturating_sub(elapsed).div_ceil(poll.cycles_per_turn)
    }
}
