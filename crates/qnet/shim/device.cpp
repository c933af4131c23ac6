// Streams, events and graphs. Only the last section needs CUDA's headers.

#include "guard.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#ifdef DQN_CUDA_HEADERS
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#endif

namespace {

c10::impl::VirtualGuardImpl cuda() { return c10::impl::VirtualGuardImpl(c10::kCUDA); }

} // namespace

extern "C" {

char *dqn_cuda_configure(bool deterministic) {
  return guarded([&] {
    at::globalContext().setAllowTF32CuDNN(false);
    at::globalContext().setBenchmarkCuDNN(!deterministic);
    at::globalContext().setDeterministicCuDNN(deterministic);
  });
}

char *dqn_cuda_free_bytes(int8_t device, size_t *bytes) {
  return guarded([&] { *bytes = at::accelerator::getMemoryInfo(device).first; });
}

char *dqn_stream_new(int8_t device, bool high_priority, int64_t *stream) {
  return guarded([&] {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    *stream = cuda().getStreamFromGlobalPool({c10::kCUDA, device}, high_priority).id();
  });
}

char *dqn_stream_activate(int8_t device, int64_t stream) {
  return guarded([&] {
    cuda().setDevice({c10::kCUDA, device});
    cuda().exchangeStream(c10::Stream::unpack3(stream, device, c10::kCUDA));
  });
}

char *dqn_event_record(int8_t device, int64_t stream, c10::Event **result) {
  return guarded([&] {
    auto event = std::make_unique<c10::Event>(c10::kCUDA);
    event->record(c10::Stream::unpack3(stream, device, c10::kCUDA));
    *result = event.release();
  });
}

char *dqn_event_query(const c10::Event *event, bool *reached) {
  return guarded([&] { *reached = event->query(); });
}

char *dqn_event_wait(const c10::Event *event) {
  return guarded([&] { event->synchronize(); });
}

void dqn_event_free(c10::Event *event) { delete event; }

#ifdef DQN_CUDA_HEADERS

using at::cuda::CUDAGraph;

char *dqn_cuda_properties(int8_t device, const char **name, int *major) {
  return guarded([&] {
    const cudaDeviceProp *properties = at::cuda::getDeviceProperties(device);
    *name = properties->name;
    *major = properties->major;
  });
}

char *dqn_graph_begin(CUDAGraph **result) {
  return guarded([&] {
    auto graph = std::make_unique<CUDAGraph>();
    // Other threads may wait for events meanwhile.
    graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    *result = graph.release();
  });
}

char *dqn_graph_end(CUDAGraph *graph) {
  return guarded([&] { graph->capture_end(); });
}

char *dqn_graph_replay(CUDAGraph *graph) {
  return guarded([&] { graph->replay(); });
}

void dqn_graph_free(CUDAGraph *graph) { delete graph; }

#else

static char *no_headers() { return strdup("this binary was built without CUDA's headers"); }
char *dqn_cuda_properties(int8_t, const char **, int *) { return no_headers(); }
char *dqn_graph_begin(void **) { return no_headers(); }
char *dqn_graph_end(void *) { return no_headers(); }
char *dqn_graph_replay(void *) { return no_headers(); }
void dqn_graph_free(void *) {}

#endif
}
