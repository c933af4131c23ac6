//! The Rust side of the C++ layer in `shim/`, and direct access to the memory of CPU tensors.
#![allow(unsafe_code)]

pub mod cuda;

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_void},
};

use anyhow::{Result, anyhow, ensure};
use tch::{Kind, Tensor, kind::Element};
use torch_sys::C_tensor;

/// Null, or a message from `malloc`.
type Message = *mut c_char;
type In = *const C_tensor;
type Out = *mut C_tensor;

unsafe extern "C" {
    fn free(block: *mut c_void);
    safe fn dqn_torch_version() -> *const c_char;
    safe fn dqn_skip_autograd();
    fn dqn_convolution_backward(
        gradient: In,
        input: In,
        weight: In,
        stride: i64,
        padding: i64,
        wants_input: bool,
        of_input: Out,
        of_weight: Out,
    ) -> Message;
    fn dqn_layer_norm_backward(
        gradient: In,
        input: In,
        mean: In,
        scale: In,
        weight: In,
        bias: In,
        of_input: Out,
        of_weight: Out,
        of_bias: Out,
    ) -> Message;
    fn dqn_host_like(like: In, length: i64, pinned: bool, result: Out) -> Message;
    fn dqn_copy_without_waiting(destination: Out, source: In) -> Message;
    fn dqn_adopt_bytes(
        bytes: *mut u8,
        length: i64,
        owner: *mut c_void,
        release: unsafe extern "C" fn(*mut c_void),
        result: Out,
    ) -> Message;
}

/// # Safety
/// `message` came from the shim and is not used again.
unsafe fn take(message: Message) -> Option<String> {
    // SAFETY: the shim's messages are C strings from `strdup`.
    (!message.is_null()).then(|| unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        free(message.cast());
        text
    })
}

/// # Safety
/// As for [`take`].
unsafe fn check(message: Message) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { take(message) }.map_or(Ok(()), |text| Err(tch::TchError::Torch(text).into()))
}

/// The version of libtorch that this was built for.
pub fn torch_version() -> String {
    // SAFETY: it is a string literal.
    unsafe { CStr::from_ptr(dqn_torch_version()) }.to_string_lossy().into_owned()
}

/// Keeps libtorch's operations on this thread: OpenMP's workers would spin against the actors.
pub fn prepare_thread() {
    thread_local!(static PREPARED: Cell<bool> = const { Cell::new(false) });
    if !PREPARED.replace(true) {
        tch::set_num_threads(1);
        dqn_skip_autograd();
    }
}

/// The gradients of a convolution's input, if wanted, and of its weight.
pub fn convolution_backward(
    gradient: &Tensor,
    input: &Tensor,
    weight: &Tensor,
    stride: i64,
    padding: i64,
    wants_input: bool,
) -> Result<(Option<Tensor>, Tensor)> {
    let (mut of_input, mut of_weight) = (Tensor::new(), Tensor::new());
    let [gradient, input, weight] = [gradient, input, weight].map(Tensor::as_ptr);
    let (input_out, weight_out) = (of_input.as_mut_ptr(), of_weight.as_mut_ptr());
    // SAFETY: every pointer is to a live tensor.
    unsafe {
        check(dqn_convolution_backward(gradient, input, weight, stride, padding, wants_input, input_out, weight_out))
    }?;
    Ok((wants_input.then_some(of_input), of_weight))
}

/// From the output's gradient, the input, its mean and inverse deviation, the weight and the bias, to the gradients of
/// the input, the weight and the bias.
pub fn layer_norm_backward(arguments: [&Tensor; 6]) -> Result<[Tensor; 3]> {
    let mut results = [(); 3].map(|()| Tensor::new());
    let [gradient, input, mean, scale, weight, bias] = arguments.map(Tensor::as_ptr);
    let [of_input, of_weight, of_bias] = results.each_mut().map(Tensor::as_mut_ptr);
    // SAFETY: every pointer is to a live tensor.
    unsafe {
        check(dqn_layer_norm_backward(gradient, input, mean, scale, weight, bias, of_input, of_weight, of_bias))
    }?;
    Ok(results)
}

/// An unfilled host buffer for `like`'s elements, pinned if `like` is on a GPU.
/// libtorch does not reuse pinned memory until the copies that use it have finished.
pub fn host_like(like: &Tensor) -> Result<Tensor> {
    let mut result = Tensor::new();
    // SAFETY: both pointers are to live tensors.
    unsafe { check(dqn_host_like(like.as_ptr(), like.numel() as i64, like.device().is_cuda(), result.as_mut_ptr())) }?;
    Ok(result.f_view(like.size().as_slice())?)
}

pub fn copy_without_waiting(destination: &mut Tensor, source: &Tensor) -> Result<()> {
    // SAFETY: both pointers are to live tensors.
    unsafe { check(dqn_copy_without_waiting(destination.as_mut_ptr(), source.as_ptr())) }
}

/// Makes `bytes` a tensor without copying them.
pub fn adopt(bytes: Vec<u8>) -> Result<Tensor> {
    unsafe extern "C" fn release(owner: *mut c_void) {
        // SAFETY: libtorch calls this once, with the box below.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
    }
    let (mut result, owner) = (Tensor::new(), Box::into_raw(Box::new(bytes)));
    // SAFETY: the bytes stay where they are until `release`.
    unsafe {
        check(dqn_adopt_bytes((*owner).as_mut_ptr(), (*owner).len() as i64, owner.cast(), release, result.as_mut_ptr()))
    }?;
    Ok(result)
}

fn raw_elements<T: Element>(tensor: &Tensor) -> Result<*mut [T]> {
    let kind: Kind = tensor.f_kind()?;
    ensure!(
        kind == T::KIND && tensor.device() == tch::Device::Cpu && tensor.is_contiguous(),
        "not a plain CPU tensor of {:?}",
        T::KIND
    );
    let start = std::ptr::NonNull::new(tensor.data_ptr().cast::<T>()).filter(|start| start.is_aligned());
    Ok(std::ptr::slice_from_raw_parts_mut(
        start.ok_or_else(|| anyhow!("a tensor has no memory"))?.as_ptr(),
        tensor.numel(),
    ))
}

/// A CPU tensor's elements. No other view of the same memory may be written while they are held.
pub fn elements<T: Element>(tensor: &Tensor) -> Result<&[T]> {
    // SAFETY: the type and extent are checked, and the borrow keeps the memory alive.
    Ok(unsafe { &*raw_elements(tensor)? })
}

/// A CPU tensor's elements. No other view of the same memory may be used while they are held.
pub fn elements_mut<T: Element>(tensor: &mut Tensor) -> Result<&mut [T]> {
    // SAFETY: the type and extent are checked, and the borrow keeps the memory alive.
    Ok(unsafe { &mut *raw_elements(tensor)? })
}

/// One line for each libtorch operation that `work` issues on this thread, with its shapes and constants.
#[cfg(test)]
pub fn trace(work: impl FnOnce()) -> String {
    unsafe extern "C" {
        safe fn dqn_trace_begin();
        fn dqn_trace_end() -> Message;
    }
    dqn_trace_begin();
    work();
    // SAFETY: a trace has begun.
    unsafe { take(dqn_trace_end()) }.unwrap_or_default()
}
