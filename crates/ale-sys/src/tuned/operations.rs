//! What instructions do, apart from their addressing.

use super::bus::{CARTRIDGE, RAM};
use super::cpu::{Core, Cpu, Flow, Mode};

#[derive(Clone, Copy)]
pub enum Register {
    A,
    X,
    Y,
    S,
}

impl Cpu<'_, '_> {
    #[inline(always)]
    fn register(&mut self, register: Register) -> &mut u8 {
        match register {
            Register::A => &mut self.hot.a,
            Register::X => &mut self.core.x,
            Register::Y => &mut self.core.y,
            Register::S => &mut self.core.stack_pointer,
        }
    }

    #[inline(always)]
    fn set(&mut self, register: Register, result: u8) -> Flow {
        *self.register(register) = result;
        self.hot.result = result.into();
        Flow::Next
    }

    #[inline(always)]
    pub fn load(&mut self, mode: Mode, register: Register) -> Flow {
        let operand = self.polled_operand(mode, true);
        self.set(register, operand)
    }

    #[inline(always)]
    pub fn store(&mut self, mode: Mode, register: Register) -> Flow {
        let (address, value) = (self.address(mode, true), *self.register(register));
        self.write(mode, address, value)
    }

    #[inline(always)]
    pub fn combine(&mut self, mode: Mode, operation: impl Fn(u8, u8) -> u8) -> Flow {
        let operand = self.operand(mode);
        self.set(Register::A, operation(self.hot.a, operand))
    }

    /// To subtract is to add the operand with its bits flipped.
    #[inline(always)]
    pub fn add(&mut self, mode: Mode, flip: u8) -> Flow {
        if self.core.decimal {
            return Flow::Decline;
        }
        let operand = self.operand(mode) ^ flip;
        let (sum, carry) = self.hot.a.carrying_add(operand, self.core.carry);
        (self.core.carry, self.core.overflow) = (carry, (self.hot.a ^ sum) & (operand ^ sum) >= 0x80);
        self.set(Register::A, sum)
    }

    #[inline(always)]
    pub fn compare(&mut self, mode: Mode, register: Register) -> Flow {
        let operand = self.operand(mode);
        let (difference, borrow) = self.register(register).overflowing_sub(operand);
        (self.hot.result, self.core.carry) = (difference.into(), !borrow);
        Flow::Next
    }

    #[inline(always)]
    pub fn test_bits(&mut self, mode: Mode) -> Flow {
        let operand = self.polled_operand(mode, false);
        self.hot.result = u16::from_le_bytes([self.hot.a & operand, operand]);
        self.core.overflow = operand & 0x40 != 0;
        Flow::Next
    }

    #[inline(always)]
    pub fn modify(&mut self, mode: Mode, change: impl Fn(u8, bool) -> (u8, bool)) -> Flow {
        let address = self.address(mode, true);
        self.spend(2);
        let (changed, carry) = change(self.read(mode, address), self.core.carry);
        (self.hot.result, self.core.carry) = (changed.into(), carry);
        self.write(mode, address, changed)
    }

    #[inline(always)]
    pub fn modify_register(&mut self, register: Register, change: impl Fn(u8, bool) -> (u8, bool)) -> Flow {
        self.consume(1, 2);
        let (changed, carry) = change(*self.register(register), self.core.carry);
        self.core.carry = carry;
        self.set(register, changed)
    }

    #[inline(always)]
    pub fn transfer(&mut self, from: Register, to: Register) -> Flow {
        self.consume(1, 2);
        let value = *self.register(from);
        self.set(to, value)
    }

    #[inline(always)]
    pub fn implied(&mut self, action: impl Fn(&mut Core)) -> Flow {
        self.consume(1, 2);
        action(self.core);
        Flow::Next
    }

    #[inline(always)]
    pub fn branch(&mut self, taken: bool) -> Flow {
        let offset = self.consume(2, 2) as i8;
        if taken {
            let crosses_page = (self.pc() as u8).overflowing_add_signed(offset).1;
            self.spend(1 + u32::from(crosses_page));
            self.hot.code = self.hot.code.wrapping_offset(offset.into());
        }
        Flow::Next
    }

    #[inline(always)]
    pub fn jump_absolute(&mut self) -> Flow {
        let target = self.consume(3, 3);
        self.go_to(target);
        Flow::Next
    }

    #[inline(always)]
    pub fn jump_indirect(&mut self) -> Flow {
        let pointer = self.consume(3, 5);
        // The pointer's second byte comes from the page of its first.
        let second = pointer & 0xff00 | pointer.wrapping_add(1) & 0x00ff;
        let target = u16::from_le_bytes([self.read(Mode::Abs, pointer), self.read(Mode::Abs, second)]);
        self.go_to(target);
        Flow::Next
    }

    #[inline(always)]
    pub fn call(&mut self) -> Flow {
        let top = self.core.stack_pointer;
        // The pushes must neither reach the video chip nor overwrite this instruction.
        if top <= RAM || self.pc() & CARTRIDGE == 0 {
            return Flow::Decline;
        }
        let [low, high] = self.pc().wrapping_add(2).to_le_bytes();
        self.core.memory.write_ram(top, high);
        self.core.memory.write_ram(top - 1, low);
        self.core.stack_pointer = top - 2;
        self.spend(3);
        self.jump_absolute()
    }

    #[inline(always)]
    pub fn return_from_call(&mut self) -> Flow {
        self.consume(1, 6);
        let address = u16::from_le_bytes(self.pull_bytes());
        // Some games switch banks with this read.
        self.read(Mode::Abs, address);
        self.go_to(address.wrapping_add(1));
        Flow::Next
    }

    #[inline(always)]
    pub fn push(&mut self, value: u8) -> Flow {
        let top = self.core.stack_pointer;
        self.consume(1, 3);
        self.core.stack_pointer = top.wrapping_sub(1);
        // The stack's page mirrors the first.
        self.write(Mode::Zp, top.into(), value)
    }

    #[inline(always)]
    pub fn pull(&mut self) -> Flow {
        self.consume(1, 4);
        let [value] = self.pull_bytes();
        self.set(Register::A, value)
    }

    #[inline(always)]
    fn pull_bytes<const N: usize>(&mut self) -> [u8; N] {
        // This read is idle, but shows on the bus.
        self.read(Mode::Zp, self.core.stack_pointer.into());
        let mut bytes = [0; N];
        for byte in &mut bytes {
            self.core.stack_pointer = self.core.stack_pointer.wrapping_add(1);
            *byte = self.read(Mode::Zp, self.core.stack_pointer.into());
        }
        bytes
    }

    #[inline(always)]
    pub fn flags(&self) -> u8 {
        let (hot, core) = (self.hot, &self.core);
        let (broke, masked) = core.bus.with_cpu(|stock| (stock.B, stock.I));
        let flags = [hot.negative(), core.overflow, true, broke, core.decimal, masked, hot.zero(), core.carry];
        flags.into_iter().fold(0, |byte, flag| byte << 1 | u8::from(flag))
    }
}

// Each of these takes a byte and the carry, and gives both back.

#[inline(always)]
pub fn asl(byte: u8, _: bool) -> (u8, bool) {
    rol(byte, false)
}

#[inline(always)]
pub fn rol(byte: u8, carry: bool) -> (u8, bool) {
    (byte << 1 | u8::from(carry), byte >= 0x80)
}

#[inline(always)]
pub fn lsr(byte: u8, _: bool) -> (u8, bool) {
    ror(byte, false)
}

#[inline(always)]
pub fn ror(byte: u8, carry: bool) -> (u8, bool) {
    (byte >> 1 | u8::from(carry) << 7, byte & 1 == 1)
}

#[inline(always)]
pub fn dec(byte: u8, carry: bool) -> (u8, bool) {
    (byte.wrapping_sub(1), carry)
}

#[inline(always)]
pub fn inc(byte: u8, carry: bool) -> (u8, bool) {
    (byte.wrapping_add(1), carry)
}
