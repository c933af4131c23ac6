//! Work that a device does in order, and copies that join that order without making the host wait.

use anyhow::Result;
use bytemuck::Pod;
use tch::{Tensor, kind::Element};

use crate::{
    Device,
    shim::{
        self,
        cuda::{Event, Stream},
    },
};

/// A CUDA stream. On the CPU everything is done by the time that a call returns.
#[derive(Clone, Copy)]
pub struct Queue {
    pub stream: Option<Stream>,
}

impl Queue {
    /// A trainer's stream has a priority of its own, so no policy's work can land in its capture.
    pub fn new(device: Device, for_training: bool) -> Result<Self> {
        let queue = Self { stream: device.cuda_index.map(|index| Stream::new(index, for_training)).transpose()? };
        queue.enter()?;
        Ok(queue)
    }

    /// Called before each use, since the current stream and libtorch's settings belong to the thread.
    pub fn enter(self) -> Result<()> {
        shim::prepare_thread();
        self.stream.map_or(Ok(()), Stream::activate)
    }

    /// Starts to copy `source` as it is at this point in the queue.
    pub fn download(self, source: &Tensor) -> Result<Download> {
        let mut host = shim::host_like(source)?;
        shim::copy_without_waiting(&mut host, source)?;
        Ok(Download { host, done: self.stream.map(Stream::record).transpose()? })
    }
}

/// Overwrites `destination` once the current queue's earlier work has finished.
pub fn upload<T: Element + Pod>(destination: &mut Tensor, values: &[T]) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    if !destination.device().is_cuda() {
        return shim::elements_mut(destination).map(|elements| elements.copy_from_slice(values));
    }
    let mut host = shim::host_like(destination)?;
    shim::elements_mut(&mut host)?.copy_from_slice(values);
    shim::copy_without_waiting(destination, &host)
}

pub struct Download {
    host: Tensor,
    done: Option<Event>,
}

impl Download {
    pub fn is_ready(&self) -> Result<bool> {
        self.done.as_ref().map_or(Ok(true), Event::is_reached)
    }

    pub fn wait(self) -> Result<Tensor> {
        self.done.as_ref().map_or(Ok(()), Event::wait)?;
        Ok(self.host)
    }
}
