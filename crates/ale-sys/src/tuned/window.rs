//! The stretch of plain memory that the processor is running in, so that fetching code needs no page table.

use std::{array, ptr};

use super::bus::{Bus, CARTRIDGE, PAGE_BYTES, PAGES};

const LONGEST_INSTRUCTION: usize = 3;

#[derive(Clone, Copy)]
pub struct Window {
    /// Where address 0 would be if the whole address space were laid out like this stretch.
    origin: *const u8,
    /// An instruction that starts in `first..first + starts` lies wholly in the stretch.
    first: usize,
    starts: usize,
}

impl Window {
    pub const CLOSED: Self = Self { origin: ptr::null(), first: 0, starts: 0 };

    #[inline(always)]
    pub fn locate(&self, address: u16) -> *const u8 {
        self.origin.wrapping_add(address.into())
    }

    #[inline(always)]
    pub fn address_of(&self, code: *const u8) -> u16 {
        code.addr().wrapping_sub(self.origin.addr()) as u16
    }

    /// The opcode at `code`, if it and the two bytes after it can be read directly.
    #[inline(always)]
    pub fn opcode(&self, code: *const u8) -> Option<u8> {
        // SAFETY: the stretch is part of one array of the machine.
        (code.addr().wrapping_sub(self.first) < self.starts).then(|| unsafe { *code })
    }

    /// For when a bank may have been switched. Addresses keep their meaning.
    pub fn close(&mut self) {
        self.starts = 0;
    }
}

/// For each page, the pages around it that are one piece of memory whichever banks are selected.
pub struct Stretches([(usize, usize); PAGES]);

impl Stretches {
    pub fn new(page_memory: impl Fn(usize) -> *const u8, bank_bytes: usize) -> Self {
        let starts_anew = |&page: &usize| {
            (page * PAGE_BYTES).is_multiple_of(bank_bytes)
                || page_memory(page) != page_memory(page - 1).wrapping_add(PAGE_BYTES)
        };
        Self(array::from_fn(|page| {
            ((0..=page).rfind(starts_anew).unwrap_or(0), (page + 1..PAGES).find(starts_anew).unwrap_or(PAGES))
        }))
    }

    pub fn window_at(&self, bus: &Bus, address: u16) -> Window {
        let (memory, offset, size) = if let Some(bank) = bus.unpaged_bank(address) {
            (bank.as_ptr(), usize::from(address % CARTRIDGE), bank.len())
        } else {
            let in_space = usize::from(address) % (PAGES * PAGE_BYTES);
            let (first, end) = self.0[in_space / PAGE_BYTES];
            (bus.memory.page_memory(first), in_space - first * PAGE_BYTES, (end - first) * PAGE_BYTES)
        };
        if memory.is_null() {
            return Window::CLOSED;
        }
        let origin = memory.wrapping_add(offset).wrapping_sub(address.into());
        Window { origin, first: memory.addr(), starts: size + 1 - LONGEST_INSTRUCTION }
    }
}
