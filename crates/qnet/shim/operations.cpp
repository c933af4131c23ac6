// Tensor operations that tch does not wrap.

#include "guard.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/version.h>

#include <sstream>

using at::Tensor;

namespace {

thread_local std::ostringstream trace;
thread_local at::CallbackHandle trace_callback;

std::unique_ptr<at::ObserverContext> trace_operation(const at::RecordFunction &operation) {
  trace << operation.name();
  for (const auto &input : operation.inputs()) {
    if (input.isTensor() && input.toTensor().defined()) trace << ' ' << input.toTensor().sizes();
    if (input.isScalar()) trace << ' ' << input;
  }
  trace << '\n';
  return nullptr;
}

} // namespace

extern "C" {

const char *dqn_torch_version() { return TORCH_VERSION; }

// Layers compute their own gradients, and autograd's bookkeeping is much of a small operation's cost.
void dqn_skip_autograd() {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = keys.excluded_ | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  c10::impl::_force_tls_local_dispatch_key_set(keys);
}

char *dqn_convolution_backward(const Tensor *gradient, const Tensor *input, const Tensor *weight, int64_t stride,
                               int64_t padding, bool wants_input, Tensor *of_input, Tensor *of_weight) {
  return guarded([&] {
    std::tie(*of_input, *of_weight, std::ignore) =
        at::convolution_backward(*gradient, *input, *weight, std::nullopt, {stride, stride}, {padding, padding}, {1, 1},
                                 false, {0, 0}, 1, {wants_input, true, false});
  });
}

char *dqn_layer_norm_backward(const Tensor *gradient, const Tensor *input, const Tensor *mean, const Tensor *scale,
                              const Tensor *weight, const Tensor *bias, Tensor *of_input, Tensor *of_weight,
                              Tensor *of_bias) {
  return guarded([&] {
    std::tie(*of_input, *of_weight, *of_bias) = at::native_layer_norm_backward(
        *gradient, *input, weight->sizes(), *mean, *scale, *weight, *bias, {true, true, true});
  });
}

char *dqn_host_like(const Tensor *like, int64_t length, bool pinned, Tensor *result) {
  return guarded([&] { *result = at::empty({length}, at::TensorOptions(like->dtype()).pinned_memory(pinned)); });
}

char *dqn_copy_without_waiting(const Tensor *destination, const Tensor *source) {
  return guarded([&] { destination->copy_(*source, true); });
}

char *dqn_adopt_bytes(void *bytes, int64_t length, void *owner, void (*release)(void *), Tensor *result) {
  return guarded([&] { *result = at::from_blob(bytes, {length}, [=](void *) { release(owner); }, at::kByte); });
}

// Lists this thread's operations, with their shapes and constants, until dqn_trace_end.
void dqn_trace_begin() {
  trace.str("");
  trace_callback = at::addThreadLocalCallback(at::RecordFunctionCallback(trace_operation).needsInputs(true));
}

char *dqn_trace_end() {
  at::removeCallback(trace_callback);
  return strdup(trace.str().c_str());
}
}
