#pragma once

#include <c10/util/Exception.h>

#include <cstring>
#include <exception>

// Runs `body` and returns null, or the message of what it threw, which the caller frees.
template <typename Body> char *guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const c10::Error &error) {
    return strdup(error.what_without_backtrace());
  } catch (const std::exception &error) {
    return strdup(error.what());
  }
}
