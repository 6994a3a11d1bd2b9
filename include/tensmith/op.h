// Defines custom ops. A library that uses this header does not link against tensmith.
//
//   op::Type infer(const op::Type& x, double factor) { return x; }
//   void on_cpu(const op::Context& context, op::Input x, double factor, op::Output y) { ... }
//
//   TENSMITH_OPS(library) {
//     library.define("my_ops::scale", infer)
//         .parameters("x", {"factor", 2.0})
//         .outputs("y")
//         .kernel("cpu", on_cpu);
//   }
//
// Every string passed here must live as long as the process, as a literal does.
#pragma once

#include <tensmith/op/parameters.h>

#include <array>
#include <deque>
#include <tuple>
#include <utility>

namespace tensmith::op {
namespace detail {

// Catches C++ exceptions at the C boundary.
template <class Body>
int32_t guard(const TensmithOpCall* call, const Body& body) noexcept {
  const auto fail = call->host->fail;
  try {
    body();
    return 0;
  } catch (const Failed&) {
    return -1;
  } catch (const TypeError& error) {
    return fail(call, "TypeError", error.what());
  } catch (const std::invalid_argument& error) {
    return fail(call, "ValueError", error.what());
  } catch (const std::out_of_range& error) {
    return fail(call, "IndexError", error.what());
  } catch (const std::bad_alloc&) {
    return fail(call, "MemoryError", "the op ran out of memory");
  } catch (const std::exception& error) {
    return fail(call, "RuntimeError", error.what());
  } catch (...) {
    return fail(call, "RuntimeError", "the op threw an exception not derived from std::exception");
  }
}

// Braced initialization evaluates the arguments from left to right.
template <class View, class... P>
auto unpack(const TensmithOpCall& call) {
  [[maybe_unused]] Arguments reader(call);
  return std::tuple<decltype(Traits<P>::template unpack<View>(reader))...>{
      Traits<P>::template unpack<View>(reader)...};
}

inline void set_outputs(const TensmithOpCall* call, std::span<const Type> types) {
  std::vector<TensmithSize> shape;
  for (int64_t output = 0; const Type& type : types) {
    shape.clear();
    shape.reserve(type.shape.size());
    for (const Size extent : type.shape) shape.push_back(extent.code());
    check(call->host->set_output(call, output++, type.dtype.dlpack, type.rank(), shape.data()));
  }
}

template <class Result>
inline constexpr size_t kOutputCount = 0;
template <>
inline constexpr size_t kOutputCount<Type> = 1;
template <size_t N>
inline constexpr size_t kOutputCount<std::array<Type, N>> = N;

// An op's table, and the storage that it points to.
struct Record {
  TensmithOp table{};
  std::vector<TensmithOpParameter> parameters{};
  std::vector<const char*> output_names{};
  std::vector<TensmithOpKernel> kernels{};
  std::vector<std::shared_ptr<const void>> storage{};

  template <class T>
  const void* store(T value) {
    return storage.emplace_back(std::make_shared<const T>(std::move(value))).get();
  }
};

}  // namespace detail

// The rest of an op's definition. P are the types of its parameters, as its inference takes them.
template <size_t kOutputs, class... P>
class Definition {
 public:
  explicit Definition(detail::Record& record) : record_(record) {}

  // Each is "name", or for an attribute with a default {"name", value}.
  Definition parameters(const detail::Parameter<P>&... declarations) {
    record_.parameters = {declarations.parameter...};
    (record_.storage.push_back(declarations.storage), ...);
    return *this;
  }

  template <class... Names>
  Definition outputs(Names... names) {
    static_assert(sizeof...(Names) == kOutputs, "name each output that the inference returns");
    record_.output_names = {names...};
    return *this;
  }

  Definition doc(const char* text) {
    record_.table.doc = text;
    return *this;
  }

  // Increment it when the op's semantics change, so that previously compiled models fail to load.
  Definition version(int64_t number) {
    record_.table.version = number;
    return *this;
  }

  // `run` takes a Context, the parameters with Input in place of Type, and an Output for each
  // output.
  template <class Kernel>
  Definition kernel(const char* device, Kernel run) {
    const TensmithOpFunction adapter = [](const void* context, const TensmithOpCall* call) {
      return detail::guard(call, [&] {
        launch(*static_cast<const Kernel*>(context), *call, std::make_index_sequence<kOutputs>());
      });
    };
    record_.kernels.push_back({device, adapter, record_.store(std::move(run))});
    return *this;
  }

 private:
  template <class Kernel, size_t... kOutput>
  static void launch(const Kernel& run, const TensmithOpCall& call,
                     std::index_sequence<kOutput...> /*outputs*/) {
    std::apply(
        [&](auto&&... arguments) {
          run(Context(call), std::move(arguments)..., Output(call.outputs[kOutput])...);
        },
        detail::unpack<Input, P...>(call));
  }

  detail::Record& record_;
};

class Library {
 public:
  // The parameters of `infer` are the op's: first its inputs, and then its attributes. It returns a
  // Type, or a std::array of them.
  template <class Result, class... P>
  auto define(const char* name, Result (*infer)(P...)) {
    constexpr size_t kOutputs = detail::kOutputCount<Result>;
    static_assert(kOutputs > 0, "inference must return op::Type or std::array<op::Type, N>");
    detail::Record& record = records_.emplace_back();
    record.table.name = name;
    record.table.version = 1;
    // The loader rejects entries that are left unnamed.
    record.parameters.resize(sizeof...(P));
    record.output_names.resize(kOutputs);
    record.table.infer_context = record.store(infer);
    record.table.infer = [](const void* context, const TensmithOpCall* call) {
      const TensmithOpCall* outer = std::exchange(detail::current_inference_call, call);
      const int32_t status = detail::guard(call, [&] {
        const std::array<Type, kOutputs> types{
            std::apply(*static_cast<const decltype(infer)*>(context),
                       detail::unpack<Type, std::remove_cvref_t<P>...>(*call))};
        detail::set_outputs(call, types);
      });
      detail::current_inference_call = outer;
      return status;
    };
    return Definition<kOutputs, std::remove_cvref_t<P>...>(record);
  }

  // Overload for a captureless lambda.
  template <class Lambda>
  auto define(const char* name, Lambda infer) {
    return define(name, +infer);
  }

  // For TENSMITH_OPS. The library is never destroyed, since other threads may outlive main.
  static const TensmithOpLibrary* make(void (*define_ops)(Library&)) {
    auto* library = new Library;
    try {
      define_ops(*library);
      library->finish();
    } catch (const std::exception& error) {
      library->error_ = error.what();
      library->table_.error = library->error_.c_str();
    }
    return &library->table_;
  }

 private:
  void finish() {
    for (detail::Record& record : records_) {
      TensmithOp& op = record.table;
      op.struct_bytes = sizeof op;
      op.parameter_count = std::ssize(record.parameters);
      op.parameters = record.parameters.data();
      op.output_count = std::ssize(record.output_names);
      op.output_names = record.output_names.data();
      op.kernel_count = std::ssize(record.kernels);
      op.kernels = record.kernels.data();
      ops_.push_back(&op);
    }
    table_.op_count = std::ssize(ops_);
    table_.ops = ops_.data();
  }

  TensmithOpLibrary table_{sizeof table_, sizeof(TensmithOpHost), nullptr, 0, nullptr};
  std::deque<detail::Record> records_;
  std::vector<const TensmithOp*> ops_;
  std::string error_;
};

}  // namespace tensmith::op

// Begins the function that defines a library's ops. A library has one.
#define TENSMITH_OPS(library)                                                      \
  static void tensmith_define_ops(::tensmith::op::Library&);                       \
  const TensmithOpLibrary* TENSMITH_OPS_ENTRY(void) {                              \
    static const auto* table = ::tensmith::op::Library::make(tensmith_define_ops); \
    return table;                                                                  \
  }                                                                                \
  static void tensmith_define_ops(::tensmith::op::Library&(library))
