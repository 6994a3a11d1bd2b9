#include "schedule/gpu/kernels.h"

#include "schedule/user/nest_kernel.h"
#include "support/containers.h"

namespace tensmith::schedule::gpu {
namespace {

bool is_tiling_profitable(const ir::Graph& graph, const ir::Node& contraction) {
  constexpr int64_t kMaxNaiveK = 8;
  constexpr int64_t kMaxSmallGemmK = 32;
  constexpr int64_t kMaxSmallGemmOutputs = 1024;
  if (contraction.as<ir::Contraction>()->is_depthwise) return false;
  const SymInt k_extent = get_element_count(get_contraction_shape(graph, contraction).reduction);
  return !is_provably_less(k_extent, kMaxNaiveK + 1) &&
         !(is_provably_less(k_extent, kMaxSmallGemmK + 1) &&
           is_provably_less(get_element_count(contraction.shape()), kMaxSmallGemmOutputs + 1));
}

SymInt emit_group(ElementEmitter& emitter, const GpuTargetInfo& device) {
  const ir::Graph& graph = emitter.graph();
  const ir::FusionGroup& group = emitter.group();
  const ir::Node& root = graph[group.root];
  if (root.is<ir::TiledRegion>()) return emit_attention(emitter, device);
  if (is_nest(graph, group)) return emit_nest(emitter, device).operations;
  if (root.is<ir::Scatter>()) return emit_scatter(emitter, device);
  if (root.is<ir::Scan>()) return emit_scan(emitter, device);
  if (root.is<ir::Sort>()) return emit_sort(emitter, device);
  if (group.epilogue.empty()) return emit_pointwise_reduce(emitter, device);
  return is_tiling_profitable(graph, graph[group.epilogue[0].node])
             ? emit_tiled_gemm(emitter, device)
             : emit_naive_gemm(emitter, device);
}

// All allocations and planned offset variables are aligned. Only the offset of an operand inside a
// concatenation can be unaligned.
bool is_aligned(const ir::Pointer& pointer, const ir::MemoryPlan& memory) {
  constexpr int64_t kAlignment = 16;
  SymInt offset = pointer.byte_offset;
  if (pointer.space == ir::Pointer::Space::kWorkspace) {
    const Index offset_variables = map(memory.workspaces[pointer.io_index].definitions,
                                       [](const ir::SizeDefinition& let) { return let.variable; });
    offset = substitute(offset, offset_variables, map(offset_variables, [](const SymInt& variable) {
                          return variable * kAlignment;
                        }));
  }
  return floor_mod(offset, kAlignment) == 0;
}

// A gather reads a small part of its table, and large weights would thrash the cache.
int64_t get_prefetch_bytes(const ElementEmitter& emitter, const ir::Pointer& weights) {
  constexpr size_t kMaxPrefetchBytes = size_t{12} << 20U;
  const ir::Graph& graph = emitter.graph();
  auto is_gather = [&](NodeId id) { return graph[id].is<ir::Gather>(); };
  if (std::ranges::any_of(emitter.group().members, is_gather)) return 0;
  for (const ir::ElementRef& read : emitter.group().reads) {
    const auto* constant = graph[read.node].as<ir::Constant>();
    if (constant != nullptr &&
        emitter.get_storage(read.node).start.byte_offset == weights.byte_offset)
      return constant->bytes <= kMaxPrefetchBytes ? static_cast<int64_t>(constant->bytes) : 0;
  }
  return 0;
}

}  // namespace

SymInt emit_kernel(ElementEmitter& emitter, const ir::MemoryPlan& memory,
                   const GpuTargetInfo& device) {
  SymInt operations = emit_group(emitter, device);
  loop::Builder& builder = emitter.builder();
  auto pointer = emitter.pointers().begin();
  for (loop::BufferId id = 0; id < std::ssize(builder.buffers()); ++id) {
    const loop::Buffer& buffer = builder.buffers()[id];
    const bool is_argument = !buffer.scratch_elements && buffer.shared_elements == 0;
    if (!is_argument) continue;
    if (!is_aligned(*pointer, memory)) builder.mark_unaligned(id);
    if (pointer->space == ir::Pointer::Space::kWeights)
      builder.mark_weights(id, get_prefetch_bytes(emitter, *pointer));
    ++pointer;
  }
  return operations;
}

}  // namespace tensmith::schedule::gpu
