// Scatter and scan, which are sequential along each line. Many or short lines get one thread each,
// and a few long lines one block each. Neither uses atomics, so results are deterministic.
#include "schedule/common/gpu_thread_mapping.h"
#include "schedule/gpu/kernels.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

using enum ir::ScalarOp;

bool should_use_block_per_line(const Shape& lines, const SymInt& length,
                               const GpuTargetInfo& device) {
  constexpr int64_t kMaxSerialLength = 64;
  return !is_provably_less(length, kMaxSerialLength + 1) &&
         get_size_hint(get_element_count(lines)) * kWarpSize <
             device.get_full_occupancy_thread_count();
}

void emit_block_per_line(loop::Builder& builder, const Shape& lines,
                         const std::function<void(const Index& line, const SymInt& thread)>& body) {
  builder.emit_grid(get_element_count(lines), kBlockThreads,
                    [&](const SymInt& block, const SymInt& thread) {
                      body(unravel_clamped(builder, block, lines).point, thread);
                    });
}

class ScatterKernel {
 public:
  explicit ScatterKernel(ElementEmitter& emitter)
      : emitter_(emitter),
        b_(emitter.builder()),
        node_(emitter.graph()[emitter.group().root]),
        attrs_(*node_.as<ir::Scatter>()),
        extents_(emitter.group().extents),
        sequential_axes_(iota_vector(0, extents_.size())) {
    // Updates that differ along an axis that the target index copies cannot conflict.
    std::erase_if(sequential_axes_, [&](int axis) {
      return contains(attrs_.target.image, attrs_.target.variables[axis]);
    });
  }

  SymInt emit(const GpuTargetInfo& device) {
    const Shape lines =
        select_indices(extents_, ir::get_complement_axes(sequential_axes_, extents_.size()));
    const Shape line_shape = select_indices(extents_, sequential_axes_);
    if (should_use_block_per_line(lines, get_element_count(line_shape), device)) {
      emit_block_per_line(b_, lines, [&](const Index& line, const SymInt& thread) {
        emit_chunked_scatter(line, line_shape, thread);
      });
    } else {
      emit_thread_per_point(b_, lines, device, [&](const Index& line) {
        emit_loop_nest(b_, line_shape, [&](const Index& point) {
          const Index index = insert_at_axes(line, sequential_axes_, point);
          const auto target =
              emitter_.emit_indirect_index(node_, attrs_.target, attrs_.axes, index, {});
          const Value update = emitter_.emit_element(node_.operands[1], index, {});
          emitter_.store_root(target.index, apply_update(load_old_value(target, update), update),
                              target.masks);
        });
      });
    }
    return get_element_count(extents_);
  }

 private:
  Value load_old_value(const ElementEmitter::IndirectAccess& target, Value update) {
    return attrs_.op == kCopy ? update : emitter_.load_root(target.index, target.masks);
  }
  Value apply_update(Value old, Value update) {
    return attrs_.op == kCopy ? update : b_.compute(attrs_.op, {old, update});
  }

  // Each thread writes one update of a chunk to shared memory, then applies in order all updates
  // with the same target. The last thread with that target stores the result.
  void emit_chunked_scatter(const Index& line, const Shape& line_shape, const SymInt& thread) {
    const loop::BufferId targets = b_.add_shared(ir::kInt64, kBlockThreads);
    const loop::BufferId updates = b_.add_shared(node_.type.dtype, kBlockThreads);
    b_.emit_for(ceil_div(get_element_count(line_shape), kBlockThreads), [&](const SymInt& chunk) {
      const ClampedIndex clamped = unravel_clamped(b_, chunk * kBlockThreads + thread, line_shape);
      const Index index = insert_at_axes(line, sequential_axes_, clamped.point);
      const auto target =
          emitter_.emit_indirect_index(node_, attrs_.target, attrs_.axes, index, {});
      const Value update = emitter_.emit_element(node_.operands[1], index, {});
      const Value target_offset = b_.emit_index_value(ravel_index(target.index, node_.shape()));
      const loop::Local result = b_.create_local(load_old_value(target, update));
      b_.store(
          targets, thread,
          emit_masked_select(b_, clamped.in_bounds, target_offset, ir::Scalar::lowest(ir::kInt64)));
      b_.store(updates, thread, update);
      b_.barrier();
      const loop::Local last = b_.create_local(b_.emit_index_value(-1));
      b_.emit_for(kBlockThreads, [&](const SymInt& other) {
        b_.emit_if(b_.compute(kEqual, {b_.load(targets, other), target_offset}), [&] {
          b_.write_local(result, apply_update(b_.read_local(result), b_.load(updates, other)));
          b_.write_local(last, b_.emit_index_value(other));
        });
      });
      const Value is_last = b_.compute(kEqual, {b_.read_local(last), b_.emit_index_value(thread)});
      emitter_.store_root(target.index, b_.read_local(result),
                          {.guard = b_.combine_masks(target.masks.guard, is_last)});
      b_.barrier();
    });
  }

  ElementEmitter& emitter_;
  loop::Builder& b_;
  const ir::Node& node_;
  const ir::Scatter& attrs_;
  const Shape& extents_;
  ir::Axes sequential_axes_;
};

}  // namespace

SymInt emit_scatter(ElementEmitter& emitter, const GpuTargetInfo& device) {
  return ScatterKernel(emitter).emit(device);
}

SymInt emit_scan(ElementEmitter& emitter, const GpuTargetInfo& device) {
  loop::Builder& b = emitter.builder();
  const ir::Node& node = emitter.graph()[emitter.group().root];
  const ir::Scan& attrs = *node.as<ir::Scan>();
  const SymInt& length = node.shape()[attrs.axis];
  const Shape lines =
      select_indices(node.shape(), ir::get_complement_axes({attrs.axis}, node.rank()));
  const bool is_shared = should_use_block_per_line(lines, length, device);
  // A float32 cumulative sum stagnates at 2^24 times its terms, and a segment's product may
  // overflow where the cumulative product does not.
  const ir::DType dtype = node.type.dtype == ir::kFloat32 ? ir::kFloat64 : node.type.dtype;

  auto create_accumulator = [&] {
    return b.create_local(b.literal(get_reduction_identity(attrs.op, dtype)));
  };
  auto accumulate = [&](loop::Local total, Value next) {
    b.write_local(total, b.compute(attrs.op, {b.read_local(total), b.cast(next, dtype)}));
  };
  auto scan_range = [&](const Index& line, const SymInt& begin, const SymInt& end,
                        loop::Local total, bool store_results) {
    b.emit_for(begin, end, length, [&](const SymInt& i) {
      const Index index = insert_at_axes(line, {attrs.axis}, {i});
      accumulate(total, emitter.emit_element(node.operands[0], index, {}));
      if (store_results)
        emitter.store_root(index, b.cast(b.read_local(total), node.type.dtype), {});
    });
  };
  if (!is_shared) {
    emit_thread_per_point(b, lines, device, [&](const Index& line) {
      scan_range(line, 0, length, create_accumulator(), true);
    });
    return get_element_count(node.shape());
  }
  // Reduce-then-scan: each thread reduces a segment, then scans it from the preceding total.
  emit_block_per_line(b, lines, [&](const Index& line, const SymInt& thread) {
    const loop::BufferId totals = b.add_shared(dtype, kBlockThreads);
    const SymInt segment_length = ceil_div(length, kBlockThreads);
    const SymInt end = min((thread + 1) * segment_length, length);
    const loop::Local segment_total = create_accumulator();
    scan_range(line, thread * segment_length, end, segment_total, false);
    b.store(totals, thread, b.read_local(segment_total));
    b.barrier();
    const loop::Local total = create_accumulator();
    b.emit_for(0, thread, kBlockThreads,
               [&](const SymInt& earlier) { accumulate(total, b.load(totals, earlier)); });
    scan_range(line, thread * segment_length, end, total, true);
  });
  return get_element_count(node.shape());
}

}  // namespace tensmith::schedule::gpu
