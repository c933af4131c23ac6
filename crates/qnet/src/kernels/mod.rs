//! CPU back ends of single operations.
#![allow(unsafe_code, dead_code)]

mod optimizer;
mod simd;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use self::{optimizer::optimizer_step, simd::Simd};
use crate::{
    device::Backend,
    network::operations::{ConvShape, LinearShape, Operation},
};

pub(crate) fn conv(_: ConvShape, _: Backend) -> Option<Box<dyn Operation>> {
    None
}

pub(crate) fn linear(_: LinearShape, _: Backend) -> Option<Box<dyn Operation>> {
    None
}
