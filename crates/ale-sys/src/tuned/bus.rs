//! The address space. Memory is reached directly through ALE's page table, and devices through ALE's code.
//!
//! All pointers here are to parts of one machine, which is running on this thread and outlives its bus.

use std::cell::UnsafeCell;

use super::timer::Timer;
use super::video::Video;
use super::window::{Stretches, Window};
use crate::ffi::{self, AleChips, M6502, System_PageAccess, TIA};

pub const PAGE_BYTES: usize = 64;
pub const PAGES: usize = 128;

/// The cartridge is at addresses with this bit.
pub const CARTRIDGE: u16 = 0x1000;
/// The RAM is at addresses of the first two pages with this bit, and the video chip at those without.
pub const RAM: u8 = 0x80;

pub struct Bus {
    pub memory: Memory,
    chips: AleChips,
    stretches: Stretches,
    video: UnsafeCell<Video>,
}

/// The parts of the address space that need no device.
#[derive(Clone, Copy)]
pub struct Memory {
    pages: *const System_PageAccess,
    ram: *mut u8,
}

impl Memory {
    #[inline(always)]
    fn page(self, address: u16) -> System_PageAccess {
        // SAFETY: the table has `PAGES` entries.
        unsafe { *self.pages.add(usize::from(address) / PAGE_BYTES % PAGES) }
    }

    /// Null unless the page is plain memory.
    pub fn page_memory(self, page: usize) -> *const u8 {
        self.page((page * PAGE_BYTES) as u16).directPeekBase
    }

    #[inline(always)]
    pub fn read(self, address: u16) -> Option<u8> {
        let page = self.page(address).directPeekBase;
        // SAFETY: a page that is memory has `PAGE_BYTES`.
        (!page.is_null()).then(|| unsafe { *page.add(usize::from(address) % PAGE_BYTES) })
    }

    /// Returns whether the address is memory.
    #[inline(always)]
    pub fn write(self, address: u16, value: u8) -> bool {
        let page = self.page(address).directPokeBase;
        // SAFETY: as in `read`.
        (!page.is_null()).then(|| unsafe { *page.add(usize::from(address) % PAGE_BYTES) = value }).is_some()
    }

    #[inline(always)]
    pub fn read_ram(self, address: u8) -> u8 {
        // SAFETY: the RAM has 128 bytes.
        unsafe { *self.ram.add(usize::from(address & !RAM)) }
    }

    #[inline(always)]
    pub fn write_ram(self, address: u8, value: u8) {
        // SAFETY: as in `read_ram`.
        unsafe { *self.ram.add(usize::from(address & !RAM)) = value }
    }
}

impl Bus {
    /// # Safety
    /// The chips are those of one machine, and are not used by anything else while a method runs.
    pub unsafe fn new(chips: AleChips) -> Self {
        // SAFETY: the caller vouches for the chips.
        let memory =
            unsafe { Memory { pages: (*chips.system).myPageAccessTable, ram: (&raw mut (*chips.riot).myRAM).cast() } };
        let stretches = Stretches::new(|page| memory.page_memory(page), chips.bank_bytes);
        Self { memory, chips, stretches, video: UnsafeCell::new(Video::new()) }
    }

    #[inline(always)]
    pub fn with_video<T>(&self, work: impl FnOnce(&mut Video, &mut TIA) -> T) -> T {
        // SAFETY: no caller nests these calls, or calls ALE inside one.
        unsafe { work(&mut *self.video.get(), &mut *self.chips.tia) }
    }

    #[inline(always)]
    pub fn with_cpu<T>(&self, work: impl FnOnce(&mut M6502) -> T) -> T {
        // SAFETY: as in `with_video`.
        work(unsafe { &mut *self.chips.cpu })
    }

    pub fn cycles(&self) -> u32 {
        // SAFETY: the system is alive.
        unsafe { (*self.chips.system).myCycles }
    }

    /// The byte that last crossed the bus. It shows through the bits that the video chip does not drive.
    pub fn last_byte(&self) -> u8 {
        // SAFETY: as in `cycles`.
        unsafe { (*self.chips.system).myDataBusState }
    }

    /// Tells ALE what the processor's loop keeps to itself.
    pub fn publish(&self, cycles: u32, last_byte: u8) {
        // SAFETY: as in `cycles`.
        unsafe { ((*self.chips.system).myCycles, (*self.chips.system).myDataBusState) = (cycles, last_byte) }
    }

    pub fn timer(&self) -> Timer {
        // SAFETY: the reference ends here.
        let riot = unsafe { &*self.chips.riot };
        Timer { ticks: riot.myTimer, tick_shift: riot.myIntervalShift, set_at: riot.myCyclesWhenTimerSet as u32 }
    }

    pub fn window_at(&self, address: u16) -> Window {
        self.stretches.window_at(self, address)
    }

    /// The bank at `address` of the one kind of cartridge that is plain memory but not in the page table.
    pub fn unpaged_bank(&self, address: u16) -> Option<&[u8; CARTRIDGE as usize]> {
        // SAFETY: the pointer is null, or to two banks that never change.
        let banks = unsafe { self.chips.bit13_rom.cast::<[[u8; CARTRIDGE as usize]; 2]>().as_ref() }?;
        (address & CARTRIDGE != 0).then(|| &banks[usize::from(!address >> 13 & 1)])
    }

    pub fn read_device(&self, address: u16, cycles: u32, last_byte: u8) -> u8 {
        self.publish(cycles, last_byte);
        // SAFETY: every page has a device.
        unsafe { ffi::ale_stock_read(self.memory.page(address).device, address) }
    }

    /// Returns the cycle count after the write.
    pub fn write_device(&self, address: u16, value: u8, cycles: u32) -> u32 {
        self.publish(cycles, value);
        // Only a second write in a row would clear this, and ALE runs those instructions itself.
        self.with_cpu(|cpu| cpu.myLastAccessWasRead = true);
        // SAFETY: every page has a device.
        unsafe { ffi::ale_stock_write(self.memory.page(address).device, address, value) };
        self.cycles()
    }

    pub fn run_stock_instruction(&self) {
        self.with_video(|video, tia| video.catch_up(tia));
        // SAFETY: the processor is alive.
        unsafe { ffi::ale_stock_instruction(self.chips.cpu) }
    }

    /// Whether the frame has ended, or an illegal instruction has halted the processor.
    pub fn has_stopped(&self) -> bool {
        self.with_cpu(|cpu| cpu.myExecutionStatus != 0)
    }
}
