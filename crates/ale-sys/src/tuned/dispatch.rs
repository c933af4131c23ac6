//! The processor's loop. Each instruction is a function that ends by calling the next one, with the busiest state
//! in its arguments. Optimised, those calls are jumps, which the host predicts far better than one shared `match`.

use std::hint::cold_path;

use super::bus::Bus;
use super::cpu::{Core, Cpu, Flow, Hot};
use super::instructions::INSTRUCTIONS;
use super::registers::{REGISTERS, fast_registers};

/// The bit of ALE's execution status that an illegal instruction sets, and only a reset clears.
const HALTED: u8 = 2;
/// Rust does not promise to turn the calls into jumps, so a chain of them is kept short enough for any stack.
const BURST: u32 = 256;

/// Takes the fields of `Hot`.
pub type Handler = fn(&mut Core, *const u8, u32, u32, u8, u16);

/// Makes a handler of an expression that works on a `Cpu` and gives a `Flow`.
macro_rules! handler {
    (|$cpu:ident| $body:expr) => {
        |core, code, cycles, burst, a, result| {
            let mut $cpu = Cpu { hot: Hot { code, cycles, burst, a, result }, core };
            let flow = $body;
            $cpu.proceed(flow)
        }
    };
}
pub(super) use handler;

/// Runs until the frame ends, or for this many instructions.
pub fn run(bus: &Bus, instructions: u32) {
    bus.with_cpu(|cpu| cpu.myExecutionStatus &= HALTED);
    let mut core = Core::take_over(bus, instructions);
    while core.instructions_left > 0 && !bus.has_stopped() {
        let mut hot = core.parked;
        hot.burst = core.instructions_left.min(BURST);
        core.instructions_left -= hot.burst;
        Cpu { hot, core: &mut core }.fetch();
        core.instructions_left += core.parked.burst;
    }
    core.hand_back();
}

impl Cpu<'_, '_> {
    #[inline(always)]
    pub fn proceed(mut self, flow: Flow) {
        match flow {
            Flow::Next => {
                self.hot.burst -= 1;
                if self.hot.burst == 0 {
                    cold_path();
                    return self.core.parked = self.hot;
                }
                self.fetch();
            }
            Flow::WriteVideo(address) => self.jump(VIDEO_WRITES[usize::from(address % REGISTERS)]),
            Flow::Decline => self.jump(decline),
            Flow::Stop => self.core.parked = self.hot,
        }
    }

    #[inline(always)]
    fn fetch(self) {
        match self.core.window.opcode(self.hot.code) {
            Some(opcode) => self.jump(INSTRUCTIONS[usize::from(opcode)]),
            None => self.jump(move_window),
        }
    }

    #[inline(always)]
    fn jump(self, handler: Handler) {
        let Hot { code, cycles, burst, a, result } = self.hot;
        handler(self.core, code, cycles, burst, a, result);
    }
}

#[cold]
#[inline(never)]
fn move_window(core: &mut Core, code: *const u8, cycles: u32, burst: u32, a: u8, result: u16) {
    let address = core.window.address_of(code);
    core.window = core.bus.window_at(address);
    let code = core.window.locate(address);
    let next = core.window.opcode(code).map_or(decline as Handler, |opcode| INSTRUCTIONS[usize::from(opcode)]);
    next(core, code, cycles, burst, a, result);
}

/// Has ALE run the instruction.
#[cold]
#[inline(never)]
pub fn decline(core: &mut Core, code: *const u8, cycles: u32, burst: u32, a: u8, result: u16) {
    core.parked = Hot { code, cycles, burst, a, result };
    core.hand_back();
    core.bus.run_stock_instruction();
    *core = Core::take_over(core.bus, core.instructions_left + burst - 1);
}

/// A handler for each register that finishes a store to it. The value is the last byte on the bus.
static VIDEO_WRITES: [Handler; REGISTERS as usize] = {
    let mut handlers = [handler!(|cpu| cpu.write_device(cpu.core.video_address.into())) as Handler; REGISTERS as usize];
    macro_rules! specialise {
        ($($register:expr),+) => { $(handlers[$register as usize] = handler!(|cpu| cpu.write_video($register));)+ };
    }
    fast_registers!(specialise);
    handlers
};
