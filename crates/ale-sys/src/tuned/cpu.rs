//! The 6502's state, addressing modes and memory accesses, with the timing and bus traffic of ALE's own.

use std::hint::cold_path;

use super::bus::{Bus, CARTRIDGE, Memory, RAM};
use super::timer::{Poll, is_timer};
use super::window::Window;

/// The state that lives in the host's registers.
#[derive(Clone, Copy)]
pub struct Hot {
    /// The program counter, as a place in or near the window.
    pub code: *const u8,
    pub cycles: u32,
    /// Instructions until the loop is next in control, the current one included.
    pub burst: u32,
    pub a: u8,
    /// The last result: the zero flag is set if its low byte is 0, and the negative flag if bit 7 or 15 is.
    pub result: u16,
}

impl Hot {
    #[inline(always)]
    pub fn zero(self) -> bool {
        self.result as u8 == 0
    }

    #[inline(always)]
    pub fn negative(self) -> bool {
        self.result & 0x8080 != 0
    }
}

/// The state that lives in memory.
pub struct Core<'a> {
    pub x: u8,
    pub y: u8,
    pub stack_pointer: u8,
    pub carry: bool,
    pub overflow: bool,
    pub decimal: bool,
    /// The byte that last crossed the bus.
    pub last_byte: u8,
    /// Where the store that is under way goes.
    pub video_address: u8,
    pub window: Window,
    pub memory: Memory,
    pub bus: &'a Bus,
    /// Those of the burst excluded.
    pub instructions_left: u32,
    /// The rest, between bursts and during calls.
    pub parked: Hot,
}

impl<'a> Core<'a> {
    pub fn take_over(bus: &'a Bus, instructions_left: u32) -> Self {
        bus.with_cpu(|stock| Self {
            x: stock.X,
            y: stock.Y,
            stack_pointer: stock.SP,
            carry: stock.C,
            overflow: stock.V,
            decimal: stock.D,
            last_byte: bus.last_byte(),
            video_address: 0,
            window: Window::CLOSED,
            memory: bus.memory,
            bus,
            instructions_left,
            parked: Hot {
                code: Window::CLOSED.locate(stock.PC),
                cycles: bus.cycles(),
                burst: 0,
                a: stock.A,
                result: u16::from(stock.N) << 15 | u16::from(stock.notZ),
            },
        })
    }

    pub fn hand_back(&self) {
        let hot = self.parked;
        self.bus.publish(hot.cycles, self.last_byte);
        self.bus.with_cpu(|stock| {
            (stock.A, stock.X, stock.Y) = (hot.a, self.x, self.y);
            (stock.SP, stock.PC) = (self.stack_pointer, self.window.address_of(hot.code));
            (stock.C, stock.V, stock.D) = (self.carry, self.overflow, self.decimal);
            (stock.N, stock.notZ) = (hot.negative(), !hot.zero());
        });
    }
}

/// A processor at the start of an instruction that lies in its window.
pub struct Cpu<'a, 'bus> {
    pub hot: Hot,
    pub core: &'a mut Core<'bus>,
}

/// What follows an instruction.
pub enum Flow {
    Next,
    /// All that is left of it is to put the bus's last byte in the video chip.
    WriteVideo(u8),
    /// Nothing was changed, and ALE has to run it.
    Decline,
    /// It ended the frame.
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Imm,
    Zp,
    ZpX,
    ZpY,
    Abs,
    AbsX,
    AbsY,
    IndX,
    IndY,
}

impl Mode {
    #[inline(always)]
    fn is_in_zero_page(self) -> bool {
        matches!(self, Self::Zp | Self::ZpX | Self::ZpY)
    }
}

impl Cpu<'_, '_> {
    #[inline(always)]
    pub fn pc(&self) -> u16 {
        self.core.window.address_of(self.hot.code)
    }

    #[inline(always)]
    pub fn go_to(&mut self, address: u16) {
        self.hot.code = self.core.window.locate(address);
    }

    #[inline(always)]
    pub fn spend(&mut self, cycles: u32) {
        self.hot.cycles = self.hot.cycles.wrapping_add(cycles);
    }

    /// Passes over the instruction, which has this length, and returns the bytes after its opcode.
    #[inline(always)]
    pub fn consume(&mut self, bytes: usize, cycles: u32) -> u16 {
        // SAFETY: each instruction calls this once, and is only run if the window holds three bytes here.
        let code = unsafe { self.hot.code.cast::<[u8; 3]>().as_ref_unchecked() };
        let operand = if bytes == 3 { u16::from_le_bytes([code[1], code[2]]) } else { code[1].into() };
        self.core.last_byte = code[bytes - 1];
        self.hot.code = self.hot.code.wrapping_add(bytes);
        self.spend(cycles);
        operand
    }

    /// Passes over the instruction, and returns the address of its operand.
    #[inline(always)]
    pub fn address(&mut self, mode: Mode, writes: bool) -> u16 {
        match mode {
            Mode::Imm => unreachable!("an immediate operand is part of the code"),
            Mode::Zp => self.consume(2, 3),
            Mode::ZpX => (self.consume(2, 4) as u8).wrapping_add(self.core.x).into(),
            Mode::ZpY => (self.consume(2, 4) as u8).wrapping_add(self.core.y).into(),
            Mode::Abs => self.consume(3, 4),
            Mode::AbsX | Mode::AbsY => {
                let base = self.consume(3, 4);
                self.index(base, if mode == Mode::AbsX { self.core.x } else { self.core.y }, writes)
            }
            Mode::IndX => {
                let pointer = (self.consume(2, 6) as u8).wrapping_add(self.core.x);
                self.read_pointer(pointer)
            }
            Mode::IndY => {
                // A write's extra cycle comes before the pointer is read.
                let pointer = self.consume(2, 5 + u32::from(writes)) as u8;
                let base = self.read_pointer(pointer);
                if writes { base.wrapping_add(self.core.y.into()) } else { self.index(base, self.core.y, false) }
            }
        }
    }

    #[inline(always)]
    fn index(&mut self, base: u16, index: u8, writes: bool) -> u16 {
        let crosses_page = (base as u8).overflowing_add(index).1;
        self.spend(u32::from(writes || crosses_page));
        base.wrapping_add(index.into())
    }

    #[inline(always)]
    fn read_pointer(&mut self, at: u8) -> u16 {
        if (RAM..u8::MAX).contains(&at) {
            let pointer = [at, at + 1].map(|at| self.core.memory.read_ram(at));
            self.core.last_byte = pointer[1];
            return u16::from_le_bytes(pointer);
        }
        // Unlike the real processor, ALE does not wrap around within the first page.
        self.aside(move |cpu| {
            u16::from_le_bytes([cpu.read(Mode::Abs, at.into()), cpu.read(Mode::Abs, u16::from(at) + 1)])
        })
    }

    /// Passes over the instruction, and reads its operand.
    #[inline(always)]
    pub fn operand(&mut self, mode: Mode) -> u8 {
        if mode == Mode::Imm {
            return self.consume(2, 2) as u8;
        }
        let address = self.address(mode, false);
        self.read(mode, address)
    }

    /// The same, for the instructions with which games wait for the timer.
    #[inline(always)]
    pub fn polled_operand(&mut self, mode: Mode, is_load: bool) -> u8 {
        if mode != Mode::Abs {
            return self.operand(mode);
        }
        let address = self.address(mode, false);
        if is_timer(address) {
            self.aside(move |cpu| cpu.skip_wait(address, is_load));
        }
        self.read(mode, address)
    }

    /// Jumps to the last turn of a loop that only waits for the timer.
    fn skip_wait(&mut self, address: u16, is_load: bool) {
        let next = [0, 1].map(|offset| self.core.window.opcode(self.hot.code.wrapping_add(offset)));
        let [Some(branch), Some(offset)] = next else { return };
        let crosses_page = (self.pc().wrapping_add(2) ^ self.pc().wrapping_sub(3)) > 0xff;
        let cycles_per_turn = 7 + u32::from(crosses_page);
        let poll = Poll { address, is_load, branch, offset, cycles: self.hot.cycles, cycles_per_turn };
        let turns = self.core.bus.timer().idle_turns(&poll).min(self.core.instructions_left / 2);
        self.spend(turns * cycles_per_turn);
        self.core.instructions_left -= 2 * turns;
    }

    #[inline(always)]
    pub fn read(&mut self, mode: Mode, address: u16) -> u8 {
        let direct = match mode.is_in_zero_page() {
            true => (address >= RAM.into()).then(|| self.core.memory.read_ram(address as u8)),
            false => self.core.memory.read(address),
        };
        self.core.last_byte = match direct {
            Some(byte) => byte,
            None => self.aside(move |cpu| cpu.read_device(address)),
        };
        self.core.last_byte
    }

    fn read_device(&mut self, address: u16) -> u8 {
        if let Some(bank) = self.core.bus.unpaged_bank(address) {
            return bank[usize::from(address % CARTRIDGE)];
        }
        self.expect_bank_switch(address);
        self.core.bus.read_device(address, self.hot.cycles, self.core.last_byte)
    }

    /// The last thing that an instruction does.
    #[inline(always)]
    pub fn write(&mut self, mode: Mode, address: u16, value: u8) -> Flow {
        self.core.last_byte = value;
        if address & (CARTRIDGE | u16::from(RAM)) == 0 {
            self.core.video_address = address as u8;
            Flow::WriteVideo(address as u8)
        } else if mode.is_in_zero_page() {
            self.core.memory.write_ram(address as u8, value);
            Flow::Next
        } else if self.core.memory.write(address, value) {
            Flow::Next
        } else {
            self.write_device(address)
        }
    }

    #[inline(always)]
    pub fn write_video(&mut self, register: u8) -> Flow {
        let (value, cycles) = (self.core.last_byte, self.hot.cycles);
        let written = self.core.bus.with_video(
            #[inline(always)]
            |video, tia| video.write(tia, register, value, cycles),
        );
        let Some(cycles) = written else { return self.write_device(register.into()) };
        self.hot.cycles = cycles;
        Flow::Next
    }

    #[inline(always)]
    pub fn write_device(&mut self, address: u16) -> Flow {
        let stopped = self.aside(move |cpu| {
            cpu.expect_bank_switch(address);
            cpu.hot.cycles = cpu.core.bus.write_device(address, cpu.core.last_byte, cpu.hot.cycles);
            cpu.core.bus.has_stopped()
        });
        if stopped { Flow::Stop } else { Flow::Next }
    }

    fn expect_bank_switch(&mut self, accessed: u16) {
        if accessed & CARTRIDGE != 0 {
            self.core.window.close();
        }
    }

    /// Does rare work out of line. With the state parked meanwhile, the usual path has no registers to save.
    #[inline(always)]
    fn aside<T>(&mut self, work: impl FnOnce(&mut Cpu) -> T) -> T {
        #[inline(never)]
        fn out_of_line<T>(core: &mut Core, work: impl FnOnce(&mut Cpu) -> T) -> T {
            let mut cpu = Cpu { hot: core.parked, core };
            let outcome = work(&mut cpu);
            cpu.core.parked = cpu.hot;
            outcome
        }
        cold_path();
        self.core.parked = self.hot;
        let outcome = out_of_line(self.core, work);
        self.hot = self.core.parked;
        outcome
    }
}
