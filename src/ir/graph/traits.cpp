#include "ir/graph/traits.h"

#include <tuple>

namespace tensmith::ir {
namespace {

using enum KernelRole;
using enum OperandAccess;

template <typename T>
struct Row {
  PrimitiveTraits traits;
};

// get_traits does not compile if a primitive has no row.
constexpr std::tuple kRows = {
    Row<Input>{
        {.name = "input", .role = kNoKernel, .is_foldable = false, .has_fixed_storage = true}},
    Row<Constant>{{.name = "constant", .role = kNoKernel, .has_fixed_storage = true}},
    Row<Sizes>{
        {.name = "sizes", .role = kFusible, .is_foldable = false, .is_index_arithmetic = true}},
    Row<Iota>{{.name = "iota", .role = kFusible, .is_index_arithmetic = true}},
    Row<Elementwise>{{.name = "elementwise", .role = kFusible, .access = kSameIndex}},
    Row<View>{{.name = "view", .role = kFusible}},
    Row<Concat>{{.name = "concat", .role = kNoKernel}},
    Row<Gather>{{.name = "gather", .role = kFusible}},
    Row<Reduce>{{.name = "reduce", .role = kFusible}},
    Row<Contraction>{
        {.name = "contraction", .role = kHasEpilogue, .has_preferred_lhs_layout = true}},
    Row<Convolution>{{.name = "convolution", .role = kFusible}},
    Row<Scatter>{{.name = "scatter", .role = kCustomLoops}},
    Row<Scan>{{.name = "scan", .role = kCustomLoops, .access = kSameIndex}},
    Row<Sort>{{.name = "sort", .role = kCustomLoops}},
    Row<BindSymbolicSize>{{.name = "measure", .role = kHostOp, .is_foldable = false}},
    Row<ControlFlow>{{.name = "if", .role = kHostOp, .is_foldable = false}},
    Row<Result>{{.name = "result", .role = kNoKernel, .has_fixed_storage = true}},
    Row<External>{{.name = "external",
                   .role = kCustomLoops,
                   .access = kEntire,
                   .is_foldable = false,
                   .needs_materialized_operands = true}},
    Row<EquilibrateAndPackLhs>{{.name = "balance",
                                .role = kCustomLoops,
                                .access = kEntire,
                                .has_preferred_lhs_layout = true}},
    Row<WinogradInput>{{.name = "winograd_input",
                        .role = kCustomLoops,
                        .access = kEntire,
                        .has_preferred_lhs_layout = true}},
    Row<WinogradOutput>{{.name = "winograd_output", .role = kHasEpilogue, .access = kEntire}},
    Row<TiledRegion>{{.name = "blocks",
                      .role = kCustomLoops,
                      .access = kEntire,
                      .is_foldable = false,
                      .needs_materialized_operands = true}},
    Row<Nest>{{.name = "nest", .role = kHasEpilogue, .is_foldable = false}},
};

}  // namespace

const PrimitiveTraits& get_traits(const Primitive& primitive) {
  return *std::visit([]<typename T>(const T&) { return &std::get<Row<T>>(kRows).traits; },
                     primitive);
}

}  // namespace tensmith::ir
