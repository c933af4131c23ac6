//! Fast paths that work on ALE's own objects. Whatever is rare is left to ALE, and no result differs from its.
//!
//! ALE's code and ours take turns on the same memory, so a reference to one of its chips never lives across a call
//! into it.

mod beam;
mod bus;
mod cpu;
mod dispatch;
mod instructions;
mod operations;
mod paint;
mod registers;
mod shapes;
mod timer;
mod video;
mod window;

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bus::Bus;

use crate::ffi;

/// Owns what the hooks of one machine work on.
pub struct Tuning(*mut Bus);

impl Tuning {
    /// # Safety
    /// The machine has not been reset yet. It is not run after the result is dropped, and the result is not used
    /// after the machine is destroyed.
    pub unsafe fn install(machine: *mut ffi::AleMachine) -> Self {
        let bus = Box::into_raw(Box::new(MaybeUninit::<Bus>::uninit())).cast::<Bus>();
        let hooks = ffi::AleHooks {
            context: bus.cast(),
            execute: Some(execute),
            before_read: Some(before_read),
            before_write: Some(before_write),
            on_reset: Some(on_reset),
        };
        // SAFETY: no hook is called before the machine runs, and the chips live as long as it does.
        unsafe { bus.write(Bus::new(ffi::ale_tune(machine, hooks))) };
        Self(bus)
    }

    /// Brings ALE's two screen buffers up to date.
    pub fn finish_drawing(&mut self) {
        // SAFETY: the bus lives as long as `self`.
        unsafe { &*self.0 }.with_video(|video, tia| video.paint_waiting(tia));
    }

    /// For when both buffers have been overwritten.
    pub fn forget_drawing(&mut self) {
        // SAFETY: as in `finish_drawing`.
        unsafe { &*self.0 }.with_video(|video, _| video.discard());
    }
}

impl Drop for Tuning {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and is not used again.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// # Safety
/// `context` is the one in a machine's hooks, as it is when the shim calls them.
unsafe fn bus<'a>(context: *mut c_void) -> &'a Bus {
    // SAFETY: `install` made the context from a bus. The shim passes it to each hook below.
    unsafe { &*context.cast() }
}

unsafe extern "C" fn execute(context: *mut c_void, instructions: u32) {
    let bus = unsafe { bus(context) };
    dispatch::run(bus, instructions);
    bus.with_video(|video, tia| video.end_run(tia));
}

unsafe extern "C" fn before_read(context: *mut c_void, address: u16) {
    let bus = unsafe { bus(context) };
    let cycles = bus.cycles();
    bus.with_video(|video, tia| video.before_stock_read(tia, address as u8, cycles));
}

unsafe extern "C" fn before_write(context: *mut c_void, address: u16) {
    let bus = unsafe { bus(context) };
    let cycles = bus.cycles();
    bus.with_video(|video, tia| video.before_stock_write(tia, address as u8, cycles));
}

unsafe extern "C" fn on_reset(context: *mut c_void) {
    unsafe { bus(context) }.with_video(|video, _| video.discard());
}
