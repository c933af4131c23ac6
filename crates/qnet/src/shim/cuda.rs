//! CUDA streams, events and graphs.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use anyhow::Result;

use super::{Message, check};

unsafe extern "C" {
    fn dqn_cuda_configure(deterministic: bool) -> Message;
    fn dqn_cuda_free_bytes(device: i8, bytes: &mut usize) -> Message;
    fn dqn_cuda_properties(device: i8, name: &mut *const c_char, major: &mut c_int) -> Message;
    fn dqn_stream_new(device: i8, high_priority: bool, stream: &mut i64) -> Message;
    fn dqn_stream_activate(device: i8, stream: i64) -> Message;
    fn dqn_event_record(device: i8, stream: i64, event: &mut *mut c_void) -> Message;
    fn dqn_event_query(event: *mut c_void, reached: &mut bool) -> Message;
    fn dqn_event_wait(event: *mut c_void) -> Message;
    fn dqn_event_free(event: *mut c_void);
    fn dqn_graph_begin(graph: &mut *mut c_void) -> Message;
    fn dqn_graph_end(graph: *mut c_void) -> Message;
    fn dqn_graph_replay(graph: *mut c_void) -> Message;
    fn dqn_graph_free(graph: *mut c_void);
}

/// Makes fp32 mean fp32 rather than TF32, and lets cuDNN time its algorithms unless results must repeat.
pub fn configure(deterministic: bool) -> Result<()> {
    // SAFETY: it takes no pointers.
    unsafe { check(dqn_cuda_configure(deterministic)) }
}

pub fn free_bytes(device: i8) -> Result<usize> {
    let mut bytes = 0;
    // SAFETY: it only writes `bytes`.
    unsafe { check(dqn_cuda_free_bytes(device, &mut bytes)) }?;
    Ok(bytes)
}

pub struct Properties {
    pub name: String,
    pub has_bf16: bool,
}

pub fn properties(device: i8) -> Result<Properties> {
    const AMPERE: c_int = 8;
    let (mut name, mut major) = (ptr::null(), 0);
    // SAFETY: on success `name` is a C string that libtorch keeps for good.
    unsafe {
        check(dqn_cuda_properties(device, &mut name, &mut major))?;
        Ok(Properties { name: CStr::from_ptr(name).to_string_lossy().into_owned(), has_bf16: major >= AMPERE })
    }
}

#[derive(Clone, Copy)]
pub struct Stream {
    device: i8,
    id: i64,
}

impl Stream {
    /// libtorch deals out a fixed number of streams of each priority, and then repeats them.
    pub fn new(device: i8, high_priority: bool) -> Result<Self> {
        let mut id = 0;
        // SAFETY: it only writes `id`.
        unsafe { check(dqn_stream_new(device, high_priority, &mut id)) }?;
        Ok(Self { device, id })
    }

    /// Sends this thread's operations here from now on.
    pub fn activate(self) -> Result<()> {
        // SAFETY: the stream is from libtorch's pool, which lives for good.
        unsafe { check(dqn_stream_activate(self.device, self.id)) }
    }

    pub fn record(self) -> Result<Event> {
        let mut event = ptr::null_mut();
        // SAFETY: as above; it only writes `event`.
        unsafe { check(dqn_event_record(self.device, self.id, &mut event)) }?;
        Ok(Event(event))
    }
}

/// A point in a stream.
pub struct Event(*mut c_void);

// SAFETY: an event may be used from any thread, by one at a time.
unsafe impl Send for Event {}

impl Event {
    pub fn is_reached(&self) -> Result<bool> {
        let mut reached = false;
        // SAFETY: the event is live.
        unsafe { check(dqn_event_query(self.0, &mut reached)) }?;
        Ok(reached)
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { check(dqn_event_wait(self.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { dqn_event_free(self.0) }
    }
}

static CAPTURE: RwLock<()> = RwLock::new(());

/// Held by other threads while they issue work: a wait for the whole device, as cuDNN makes while it picks an
/// algorithm, would spoil a capture.
pub fn hold_off_capture() -> RwLockReadGuard<'static, ()> {
    CAPTURE.read().unwrap_or_else(PoisonError::into_inner)
}

pub struct Graph {
    graph: *mut c_void,
    stream: Stream,
}

impl Graph {
    /// Records, without running them, the operations that `work` issues.
    pub fn capture(stream: Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let _alone = CAPTURE.write().unwrap_or_else(PoisonError::into_inner);
        stream.activate()?;
        stream.record()?.wait()?;
        let mut graph = ptr::null_mut();
        // SAFETY: it only writes `graph`.
        unsafe { check(dqn_graph_begin(&mut graph)) }?;
        let captured = Self { graph, stream };
        let issued = work();
        // SAFETY: the graph is live. The capture must end even if `work` failed, or the stream stays unusable.
        let ended = unsafe { check(dqn_graph_end(graph)) };
        issued.and(ended).map(|()| captured)
    }

    pub fn replay(&self) -> Result<()> {
        // SAFETY: the graph is live.
        unsafe { check(dqn_graph_replay(self.graph)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // A graph must outlive its replays. If even this wait fails, the device is lost and none is running.
        let _ = self.stream.record().and_then(|event| event.wait());
        // SAFETY: this is its last use.
        unsafe { dqn_graph_free(self.graph) }
    }
}
