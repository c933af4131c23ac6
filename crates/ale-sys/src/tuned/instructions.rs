//! The common opcodes. ALE runs the others: those for interrupts and the undocumented ones.

use std::ops::{BitAnd, BitOr, BitXor};

use super::cpu::{Cpu, Hot, Mode};
use super::dispatch::{Handler, decline, handler};
use super::operations::Register::{A, S, X, Y};
use super::operations::{asl, dec, inc, lsr, rol, ror};

/// Each row is `OPCODE [MODE], ... => what it does;`.
macro_rules! opcodes {
    (|$cpu:ident, $mode:ident| $($($opcode:literal $($addressing:ident)?),+ => $action:expr;)+) => {{
        let mut handlers = [decline as Handler; 256];
        $($(handlers[$opcode] = handler!(|$cpu| {
            $(let $mode = Mode::$addressing;)?
            $action
        });)+)+
        handlers
    }};
}

pub static INSTRUCTIONS: [Handler; 256] = opcodes! { |cpu, mode|
    0x09 Imm, 0x05 Zp, 0x15 ZpX, 0x0d Abs, 0x1d AbsX, 0x19 AbsY, 0x01 IndX, 0x11 IndY
        => cpu.combine(mode, BitOr::bitor);
    0x29 Imm, 0x25 Zp, 0x35 ZpX, 0x2d Abs, 0x3d AbsX, 0x39 AbsY, 0x21 IndX, 0x31 IndY
        => cpu.combine(mode, BitAnd::bitand);
    0x49 Imm, 0x45 Zp, 0x55 ZpX, 0x4d Abs, 0x5d AbsX, 0x59 AbsY, 0x41 IndX, 0x51 IndY
        => cpu.combine(mode, BitXor::bitxor);
    0x69 Imm, 0x65 Zp, 0x75 ZpX, 0x6d Abs, 0x7d AbsX, 0x79 AbsY, 0x61 IndX, 0x71 IndY => cpu.add(mode, 0x00);
    0xa9 Imm, 0xa5 Zp, 0xb5 ZpX, 0xad Abs, 0xbd AbsX, 0xb9 AbsY, 0xa1 IndX, 0xb1 IndY => cpu.load(mode, A);
    0xc9 Imm, 0xc5 Zp, 0xd5 ZpX, 0xcd Abs, 0xdd AbsX, 0xd9 AbsY, 0xc1 IndX, 0xd1 IndY => cpu.compare(mode, A);
    0xe9 Imm, 0xe5 Zp, 0xf5 ZpX, 0xed Abs, 0xfd AbsX, 0xf9 AbsY, 0xe1 IndX, 0xf1 IndY => cpu.add(mode, 0xff);
    0xa2 Imm, 0xa6 Zp, 0xb6 ZpY, 0xae Abs, 0xbe AbsY => cpu.load(mode, X);
    0xa0 Imm, 0xa4 Zp, 0xb4 ZpX, 0xac Abs, 0xbc AbsX => cpu.load(mode, Y);
    0xe0 Imm, 0xe4 Zp, 0xec Abs => cpu.compare(mode, X);
    0xc0 Imm, 0xc4 Zp, 0xcc Abs => cpu.compare(mode, Y);
    0x24 Zp, 0x2c Abs => cpu.test_bits(mode);
    0x85 Zp, 0x95 ZpX, 0x8d Abs, 0x9d AbsX, 0x99 AbsY, 0x81 IndX, 0x91 IndY => cpu.store(mode, A);
    0x86 Zp, 0x96 ZpY, 0x8e Abs => cpu.store(mode, X);
    0x84 Zp, 0x94 ZpX, 0x8c Abs => cpu.store(mode, Y);
    0x06 Zp, 0x16 ZpX, 0x0e Abs, 0x1e AbsX => cpu.modify(mode, asl);
    0x26 Zp, 0x36 ZpX, 0x2e Abs, 0x3e AbsX => cpu.modify(mode, rol);
    0x46 Zp, 0x56 ZpX, 0x4e Abs, 0x5e AbsX => cpu.modify(mode, lsr);
    0x66 Zp, 0x76 ZpX, 0x6e Abs, 0x7e AbsX => cpu.modify(mode, ror);
    0xc6 Zp, 0xd6 ZpX, 0xce Abs, 0xde AbsX => cpu.modify(mode, dec);
    0xe6 Zp, 0xf6 ZpX, 0xee Abs, 0xfe AbsX => cpu.modify(mode, inc);
    0x0a => cpu.modify_register(A, asl);
    0x2a => cpu.modify_register(A, rol);
    0x4a => cpu.modify_register(A, lsr);
    0x6a => cpu.modify_register(A, ror);
    0xca => cpu.modify_register(X, dec);
    0xe8 => cpu.modify_register(X, inc);
    0x88 => cpu.modify_register(Y, dec);
    0xc8 => cpu.modify_register(Y, inc);
    0xaa => cpu.transfer(A, X);
    0xa8 => cpu.transfer(A, Y);
    0x8a => cpu.transfer(X, A);
    0x98 => cpu.transfer(Y, A);
    0xba => cpu.transfer(S, X);
    0x9a => cpu.implied(|core| core.stack_pointer = core.x);
    0x18 => cpu.implied(|core| core.carry = false);
    0x38 => cpu.implied(|core| core.carry = true);
    0xb8 => cpu.implied(|core| core.overflow = false);
    0xd8 => cpu.implied(|core| core.decimal = false);
    0xf8 => cpu.implied(|core| core.decimal = true);
    0xea => cpu.implied(|_| ());
    0x10 => cpu.branch(!cpu.hot.negative());
    0x30 => cpu.branch(cpu.hot.negative());
    0x50 => cpu.branch(!cpu.core.overflow);
    0x70 => cpu.branch(cpu.core.overflow);
    0x90 => cpu.branch(!cpu.core.carry);
    0xb0 => cpu.branch(cpu.core.carry);
    0xd0 => cpu.branch(!cpu.hot.zero());
    0xf0 => cpu.branch(cpu.hot.zero());
    0x4c => cpu.jump_absolute();
    0x6c => cpu.jump_indirect();
    0x20 => cpu.call();
    0x60 => cpu.return_from_call();
    0x48 => cpu.push(cpu.hot.a);
    0x08 => cpu.push(cpu.flags());
    0x68 => cpu.pull();
};
