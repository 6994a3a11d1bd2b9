// Tests that streams are asynchronous: a kernel blocks until the host releases it, and another
// stream completes its copies in the meantime.
#include <tensmith/device.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

extern "C" const TensmithDeviceTable tensmith_device;

namespace {

std::atomic<bool> may_finish{false};
std::atomic<bool> has_finished{false};

void run_blocking_kernel(const void* /*arguments*/, int64_t /*begin*/, int64_t /*end*/,
                         void* /*scratch*/) {
  while (!may_finish) std::this_thread::yield();
  has_finished = true;
}

void check_status(TensmithDeviceStatus status) {
  if (status == nullptr) return;
  std::puts(status->message);
  std::exit(1);
}

}  // namespace

int main() {
  const TensmithDeviceTable& table = tensmith_device;
  TensmithDevice* device = nullptr;
  TensmithStream* streams[2] = {};
  check_status(table.open(0, &device));
  for (TensmithStream*& stream : streams) check_status(table.create_stream(device, &stream));

  const TensmithNativeKernel kernels[] = {{"waiting", run_blocking_kernel}, {}};
  const TensmithImage image{"native", 0, kernels, sizeof kernels[0]};
  const TensmithImages images{1, &image};
  TensmithDeviceModule* module = nullptr;
  TensmithDeviceLaunch launch{.blocks = 1};
  check_status(table.load_module(device, &images, &module));
  check_status(table.find_kernel(device, module, "waiting", &launch.kernel));
  check_status(table.launch(device, streams[0], &launch));

  void* memory = nullptr;
  const int sent = 42;
  int received = 0;
  check_status(table.allocate(device, sizeof sent, &memory));
  check_status(table.copy(device, streams[1], kTensmithToDevice, memory, &sent, sizeof sent));
  check_status(table.copy(device, streams[1], kTensmithToHost, &received, memory, sizeof sent));
  check_status(table.wait(device, streams[1]));
  const bool ran_concurrently = received == sent && !has_finished;

  may_finish = true;
  check_status(table.finish(device));
  for (TensmithStream* stream : streams) check_status(table.destroy_stream(device, stream));
  return ran_concurrently && has_finished ? 0 : 1;
}
