// Runs float32 convolutions and matmuls in oneDNN 2 or 3, with a fused bias, residual and ReLU.
// Images are channels-last, as in the generated kernels.
#include <pthread.h>

#include <dnnl.hpp>
#include <functional>
#include <numeric>
#include <sstream>

#include "support.h"

// Only the compiler that builds this has an omp.h; the linter has none.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);

namespace tensmith::backends {
namespace {

using Memory = dnnl::memory;
using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

constexpr auto kFloat = Memory::data_type::f32;
constexpr int kMaxImageRank = 5;

// A matmul or convolution and its epilogue, in order of application, which is also the input order.
struct Match {
  const TensmithNode* contraction = nullptr;
  const TensmithNode* bias = nullptr;
  const TensmithNode* residual = nullptr;
  bool has_relu = false;
};

bool is_matmul_or_conv(const TensmithNode* node) {
  const bool is_image =
      is_operation(node, "convolution") && node->rank >= 3 && node->rank <= kMaxImageRank;
  return (is_image || is_operation(node, "matmul")) && is_float32(node);
}

Match match_epilogue(const TensmithNode* node) {
  if (is_matmul_or_conv(node)) return {node};
  for (int operand_index = 0;
       operand_index < 2 && (is_operation(node, "add") || is_operation(node, "max"));
       ++operand_index) {
    const TensmithNode* other = node->operands[1 - operand_index];
    Match matched = node->operands[operand_index]->user_count == 1
                        ? match_epilogue(node->operands[operand_index])
                        : Match();
    if (matched.contraction == nullptr || matched.has_relu) continue;
    if (is_operation(node, "max")) {
      matched.has_relu = other->uniform != nullptr && *other->uniform == 0;
      if (matched.has_relu) return matched;
    } else if (matched.residual == nullptr && other != node->operands[operand_index]) {
      const int channels = is_operation(matched.contraction, "matmul") ? node->rank - 1 : 1;
      const TensmithNode* bias =
          matched.bias == nullptr ? match_broadcast_vector(other, channels) : nullptr;
      if (bias == nullptr && is_operation(other, "arrange")) continue;
      (bias != nullptr ? matched.bias : matched.residual) = bias != nullptr ? bias : other;
      return matched;
    }
  }
  return {};
}

// The config is the operation, four flags and the operation's attributes.
const TensmithClaim* claim_contraction(const TensmithNode* result, const char* /*precision*/) {
  static constexpr int64_t kChannelsLast[][kMaxImageRank] = {
      {0, 2, 1}, {0, 2, 3, 1}, {0, 2, 3, 4, 1}};
  const auto [contraction, bias, residual, has_relu] = match_epilogue(result);
  if (contraction == nullptr) return nullptr;
  const int64_t* order =
      is_operation(contraction, "matmul") ? nullptr : kChannelsLast[contraction->rank - 3];
  std::vector<TensmithClaimedTensor> inputs = {{contraction->operands[0], order},
                                               {contraction->operands[1]}};
  if (bias != nullptr) inputs.push_back({bias});
  if (residual != nullptr) inputs.push_back({residual, order});
  std::ostringstream config;
  config << contraction->operation << ' ' << contraction->operands[1]->is_constant << ' '
         << (bias != nullptr) << ' ' << (residual != nullptr) << ' ' << has_relu;
  for (const char* name :
       {"batch_rank", "groups", "strides", "dilations", "pad_before", "pad_after"}) {
    for (const int64_t number : get_attribute(contraction, name)) config << ' ' << number;
  }
  return make_claim(inputs, order, config.str());
}

const dnnl::engine& get_engine() {
  static const auto& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return cpu;
}

thread_local int thread_count = 1;
// OpenMP's threads do not survive a fork, and waiting for them would deadlock.
bool is_forked = false;

void set_thread_count(int32_t threads) {
  static const int failure = pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  thread_count = failure != 0 || is_forked ? 1 : threads;
}

// Other libraries in the process, such as PyTorch, may share OpenMP's setting.
class ThreadScope {
 public:
  ThreadScope() { omp_set_num_threads(thread_count); }
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope() { omp_set_num_threads(previous_); }

 private:
  int previous_ = omp_get_max_threads();
};

Layout make_row_major_layout(const IntVector& shape) {
  IntVector strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return {shape, kFloat, strides};
}

Layout make_channels_last_layout(const DLTensor& tensor) {
  IntVector shape(tensor.shape, tensor.shape + tensor.ndim);
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return {shape, kFloat, tensor.ndim == 3 ? Tag::nwc : tensor.ndim == 4 ? Tag::nhwc : Tag::ndhwc};
}

// The two versions differ in how an operation is described.
template <typename Primitive, typename... Arguments>
auto create_primitive_desc(const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return typename Primitive::primitive_desc(get_engine(), arguments..., attributes);
#else
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes,
                                            get_engine());
#endif
}

// oneDNN's ReLU maps NaN to 0. This one uses the same OpenMP threads, while the result is in cache.
void apply_relu(const DLTensor& tensor) {
  constexpr int64_t kMinParallelElements = 1 << 14;
  auto* x = static_cast<float*>(tensor.data);
  const int64_t count = ffi::element_count(tensor);
#pragma omp parallel for simd if (parallel : count >= kMinParallelElements)
  for (int64_t i = 0; i < count; ++i) x[i] = x[i] < 0 ? 0 : x[i];
}

class ContractionStep {
 public:
  static constexpr int64_t kScratchBytes = 0;  // Shape-dependent, so allocated here.

  ContractionStep(const char* config, DLDevice /*device*/) {
    std::istringstream tokens(config);
    std::string operation;
    tokens >> operation >> has_constant_weights_ >> has_bias_ >> has_residual_ >> has_relu_;
    is_matmul_ = operation == "matmul";
    for (int64_t number = 0; tokens >> number;) params_.push_back(number);
  }

  void run(std::span<const DLTensor* const> tensors) {
    const ThreadScope scope;
    const bool has_terms =
        ffi::element_count(*tensors[0]) > 0 && ffi::element_count(*tensors[1]) > 0;
    has_terms ? execute_primitive(tensors) : compute_empty_reduction(tensors);
    if (has_relu_) apply_relu(*tensors[tensors.size() - 2]);
  }

 private:
  struct Plan {
    dnnl::primitive_desc_base descriptor;
    dnnl::primitive primitive;
    Layout weights;  // The layout before packing.
  };

  void execute_primitive(std::span<const DLTensor* const> tensors) {
    thread_local dnnl::stream stream(get_engine());
    thread_local std::vector<char> scratch;
    const DLTensor& input = *tensors[0];
    const DLTensor& weights = *tensors[1];
    const DLTensor& result = *tensors[tensors.size() - 2];
    IntVector key(input.shape, input.shape + input.ndim);
    key.insert(key.end(), weights.shape, weights.shape + weights.ndim);
    key.push_back(thread_count);
    const auto plan =
        plans_.get_or_create(key, [&] { return create_plan(input, weights, result); });

    const dnnl::primitive_desc_base& descriptor = plan->descriptor;
    scratch.resize(std::max(scratch.size(), descriptor.scratchpad_desc().get_size()));
    std::unordered_map<int, Memory> arguments = {
        {DNNL_ARG_SRC, {descriptor.src_desc(0), get_engine(), input.data}},
        {DNNL_ARG_WEIGHTS,
         pack_weights({plan->weights, get_engine(), weights.data}, descriptor, stream)},
        {DNNL_ARG_DST, {descriptor.dst_desc(0), get_engine(), result.data}},
        {DNNL_ARG_SCRATCHPAD, {descriptor.scratchpad_desc(), get_engine(), scratch.data()}}};
    if (has_bias_)
      arguments[DNNL_ARG_BIAS] = {descriptor.weights_desc(1), get_engine(), tensors[2]->data};
    if (has_residual_) {
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1] = {
          descriptor.dst_desc(0), get_engine(), tensors[tensors.size() - 3]->data};
    }
    plan->primitive.execute(stream, arguments);
    stream.wait();
  }

  // oneDNN divides by the reduction extent, so it cannot handle K = 0.
  void compute_empty_reduction(std::span<const DLTensor* const> tensors) const {
    const DLTensor& result = *tensors[tensors.size() - 2];
    auto get_floats = [&](size_t index) { return static_cast<float*>(tensors[index]->data); };
    for (int64_t i = 0; i < ffi::element_count(result); ++i) {
      get_floats(tensors.size() - 2)[i] =
          (has_bias_ ? get_floats(2)[i % result.shape[result.ndim - 1]] : 0) +
          (has_residual_ ? get_floats(tensors.size() - 3)[i] : 0);
    }
  }

  // Constant weights are reordered once for each layout that oneDNN requests.
  Memory pack_weights(Memory source, const dnnl::primitive_desc_base& descriptor,
                      dnnl::stream& stream) {
    const Layout expected = descriptor.weights_desc(0);
    if (expected == source.get_desc()) return source;
    const std::lock_guard lock(mutex_);
    for (const Memory& cached : packed_) {
      if (cached.get_desc() == expected) return cached;
    }
    Memory copy(expected, get_engine());
    dnnl::reorder(source, copy).execute(stream, source, copy);
    stream.wait();
    if (has_constant_weights_) packed_.push_back(copy);
    return copy;
  }

  dnnl::primitive_attr create_attributes(const Layout& result) const {
    dnnl::post_ops post_ops;
    if (has_residual_) post_ops.append_binary(dnnl::algorithm::binary_add, result);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(post_ops);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // Lets threads share a plan.
    return attributes;
  }

  Plan create_plan(const DLTensor& input, const DLTensor& weights, const DLTensor& result) const {
    try {
      return is_matmul_ ? create_matmul_plan(input, result)
                        : create_convolution_plan(input, weights, result);
    } catch (const dnnl::error& error) {
      throw ffi::Error(error.status == dnnl_out_of_memory ? "MemoryError" : "RuntimeError",
                       std::string("oneDNN ") + error.what());
    }
  }

  Plan create_matmul_plan(const DLTensor& lhs, const DLTensor& result) const {
    auto multiply_extents = [&](int64_t begin, int64_t end) {
      return std::reduce(lhs.shape + begin, lhs.shape + end, int64_t{1}, std::multiplies());
    };
    const int64_t batches = multiply_extents(0, params_[0]);
    const int64_t rows = multiply_extents(params_[0], lhs.ndim - 1);
    const int64_t k_extent = lhs.shape[lhs.ndim - 1];
    const int64_t columns = result.shape[result.ndim - 1];
    const IntVector shape = {batches, k_extent, columns};
    const Layout result_layout = make_row_major_layout({batches, rows, columns});
    const auto descriptor = create_primitive_desc<dnnl::matmul>(
        create_attributes(result_layout), make_row_major_layout({batches, rows, k_extent}),
        has_constant_weights_ ? Layout(shape, kFloat, Tag::any) : make_row_major_layout(shape),
        has_bias_ ? make_row_major_layout({1, 1, columns}) : Layout(), result_layout);
    return {descriptor, dnnl::matmul(descriptor), make_row_major_layout(shape)};
  }

  Plan create_convolution_plan(const DLTensor& input, const DLTensor& weights,
                               const DLTensor& result) const {
    const int64_t groups = params_[0];
    auto get_param_list = [&, length = input.ndim - 2](int list_index) {
      const auto first = params_.begin() + 1 + list_index * length;
      return IntVector(first, first + length);
    };
    IntVector dilations =
        get_param_list(1);  // oneDNN's dilations count the pixels that are skipped.
    for (int64_t& dilation : dilations) --dilation;
    IntVector shape(weights.shape, weights.shape + weights.ndim);
    if (groups > 1) {
      shape[0] /= groups;
      shape.insert(shape.begin(), groups);
    }
    const auto descriptor = create_primitive_desc<dnnl::convolution_forward>(
        create_attributes(make_channels_last_layout(result)), dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct, make_channels_last_layout(input),
        Layout(shape, kFloat, Tag::any),
        has_bias_ ? make_row_major_layout({weights.shape[0]}) : Layout(),
        make_channels_last_layout(result), get_param_list(0), dilations, get_param_list(2),
        get_param_list(3));
    return {descriptor, dnnl::convolution_forward(descriptor), make_row_major_layout(shape)};
  }

  bool is_matmul_ = false;
  bool has_constant_weights_ = false;
  bool has_bias_ = false;
  bool has_residual_ = false;
  bool has_relu_ = false;
  IntVector params_;
  PlanCache<Plan> plans_;
  std::mutex mutex_;
  std::vector<Memory> packed_;
};

}  // namespace
}  // namespace tensmith::backends

extern "C" __attribute__((visibility("default"))) const TensmithBackend tensmith_backend = {
    sizeof(TensmithBackend),
    TENSMITH_BACKEND_VERSION,
    "cpu",
    tensmith::backends::claim_contraction,
    tensmith::backends::prepare_step<tensmith::backends::ContractionStep>,
    tensmith::backends::set_thread_count};
