// The simulated driver's interface for the simulated libraries.
#pragma once

#include <cuda.h>

#include <functional>

namespace simulator {

// Work is deferred until its stream is synchronized, which a real GPU may also do.
void enqueue(CUstream stream, std::function<void()> work);
void count(const char* what);
bool has_context();

}  // namespace simulator
