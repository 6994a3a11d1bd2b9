#include "runtime/devices/cuda/cuda_tensors.h"

#include "runtime/devices/memory_pool.h"

namespace tensmith::runtime {
namespace {

// The bytes that hold a tensor's elements, relative to its first element.
struct ByteRange {
  int64_t begin;
  int64_t end;
};

ByteRange compute_byte_range(const DLTensor& tensor) {
  const int64_t count = ffi::element_count(tensor);
  ByteRange elements{0, tensor.strides == nullptr || count == 0 ? count : 1};
  for (int axis = 0; tensor.strides != nullptr && count > 0 && axis < tensor.ndim; ++axis) {
    const int64_t distance = (tensor.shape[axis] - 1) * tensor.strides[axis];
    (distance < 0 ? elements.begin : elements.end) += distance;
  }
  const int64_t bits = int64_t{tensor.dtype.bits} * tensor.dtype.lanes;
  return {elements.begin * bits / 8, (elements.end * bits + 7) / 8};
}

TensmithStream* get_current_stream(const DeviceContext& device) {
  return static_cast<TensmithStream*>(ffi::current_stream(device.get_dl_device()));
}

std::shared_ptr<MemoryPool> get_clone_pool(const DeviceContext& device) {
  static std::mutex mutex;
  static auto& pools = *new std::map<const DeviceContext*, std::shared_ptr<MemoryPool>>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<MemoryPool>& pool = pools[&device];
  if (!pool) pool = std::make_shared<MemoryPool>(device);
  return pool;
}

}  // namespace

void order_cuda_streams(int ordinal, int64_t first, int64_t second) {
  const DeviceContext& device = DeviceContext::get_or_open("cuda", ordinal);
  const DeviceContext::Scope scope(device);
  device.call<&DeviceTable::follow_event>(
      reinterpret_cast<TensmithStream*>(second),
      device.record_event(reinterpret_cast<TensmithStream*>(first)).get());
}

ffi::Tensor clone_cuda_tensor(const DLTensor* tensor, bool is_read_only) {
  const DeviceContext& device = DeviceContext::get_or_open("cuda", tensor->device.device_id);
  const DeviceContext::Scope scope(device);
  uint64_t stream_id = 0;
  device.call<&DeviceTable::identify>(get_current_stream(device), &stream_id);
  const auto [begin, end] = compute_byte_range(*tensor);
  const std::shared_ptr<MemoryPool> pool = get_clone_pool(device);
  MemoryPool::Block block = pool->acquire(end - begin, stream_id);
  DLTensor clone = *tensor;
  clone.data = block.memory.get();
  clone.byte_offset = -begin;
  copy_cuda_tensor(tensor, &clone);
  return wrap_pooled_block(pool, std::move(block), clone, is_read_only);
}

void copy_cuda_tensor(const DLTensor* source, DLTensor* destination) {
  const auto [begin, end] = compute_byte_range(*source);
  if (begin == end) return;
  const DeviceContext& device = DeviceContext::get_or_open("cuda", source->device.device_id);
  const DeviceContext::Scope scope(device);
  device.call<&DeviceTable::copy>(get_current_stream(device), kTensmithWithinDevice,
                                  static_cast<char*>(ffi::first_element(*destination)) + begin,
                                  static_cast<char*>(ffi::first_element(*source)) + begin,
                                  end - begin);
}

}  // namespace tensmith::runtime
