// Turns an ONNX protobuf into an onnx::Model.
#include <onnx-ml.pb.h>

#include <climits>

#include "frontends/common/error_handling.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/reader/sparse.h"
#include "frontends/onnx/reader/tensor_reader.h"
#include "frontends/onnx/unsupported_ops.h"
#include "support/containers.h"
#include "support/errors.h"
#include "support/mapped_file.h"

namespace tensmith::onnx {
namespace {

namespace fs = std::filesystem;
using ::onnx::AttributeProto;

template <typename Proto>
std::string get_domain(const Proto& proto) {
  return proto.domain() == "ai.onnx" ? "" : proto.domain();
}

using Opsets = std::map<std::string, int64_t>;

// By domain. `inherited` supplies the domains that `proto` does not import.
template <typename Proto>
Opsets read_opsets(const Proto& proto, const Opsets& inherited) {
  Opsets opsets;
  for (const auto& opset : proto.opset_import()) opsets.emplace(get_domain(opset), opset.version());
  opsets.insert(inherited.begin(), inherited.end());
  return opsets;
}

template <typename Repeated>
auto to_vector(const Repeated& field) {
  return std::vector<typename Repeated::value_type>(field.begin(), field.end());
}

class ModelReader {
 public:
  // `external_data` is null for a model in memory.
  ModelReader(std::string_view bytes, std::string source_name, ExternalData* external_data)
      : source_name_(std::move(source_name)), tensor_reader_(proto_, external_data) {
    if (bytes.starts_with("version https://git-lfs")) {
      throw_invalid_input("{} is a Git LFS pointer, not the model itself; run `git lfs pull`",
                          source_name_);
    }
    if (bytes.size() > INT_MAX) {
      throw_invalid_input(
          "{} has {} bytes, which exceeds the 2 GB protobuf limit; use external data", source_name_,
          bytes.size());
    }
    if (!proto_->ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
        !proto_->has_graph() || proto_->opset_import().empty()) {
      throw_invalid_input("{} is not an ONNX model, or is truncated", source_name_);
    }
  }

  Model read_proto() {
    const Opsets model_opsets = read_opsets(*proto_, {});
    opsets_ = model_opsets;
    Model model{read_proto(proto_->graph()), opsets_[""]};
    for (const auto& input : proto_->graph().input()) {
      const auto it = model.initializers.find(input.name());
      if (proto_->ir_version() >= 4 && it != model.initializers.end()) {
        model.add_overridable_input(read_proto(input), it->second);
      }
    }
    for (const auto& proto : proto_->functions()) {
      const std::array key = {get_domain(proto), proto.name(), proto.overload()};
      if (!model.functions.emplace(key, read_proto(proto, model_opsets)).second) {
        throw_invalid_input("the function {:?} is defined twice", proto.name());
      }
    }
    return model;
  }

 private:
  Body read_proto(const ::onnx::GraphProto& graph) {
    Body body;
    for (const auto& tensor : graph.initializer()) {
      body.initializers[tensor.name()] = tensor_reader_.read_tensor(tensor);
    }
    for (const auto& tensor : graph.sparse_initializer()) {
      body.initializers[tensor.values().name()] = read_proto(tensor);
    }
    for (const auto& input : graph.input()) {
      if (!body.initializers.contains(input.name())) body.inputs.push_back(read_proto(input));
    }
    for (const auto& output : graph.output()) body.outputs.push_back(output.name());
    for (const auto& node : graph.node()) body.nodes.push_back(read_proto(node));
    return body;
  }

  Function read_proto(const ::onnx::FunctionProto& proto, const Opsets& model_opsets) {
    Function function;
    opsets_ = read_opsets(proto, model_opsets);
    function.opset = opsets_[""];
    function_attributes_ = {proto.attribute().begin(), proto.attribute().end()};
    for (const std::string& name : proto.input()) function.inputs.push_back({name});
    function.outputs = to_vector(proto.output());
    for (const auto& node : proto.node()) function.nodes.push_back(read_proto(node));
    for (const auto& attribute : proto.attribute_proto()) {
      function.defaults[attribute.name()] = read_proto(attribute);
      function_attributes_.insert(attribute.name());
    }
    function.attribute_names = function_attributes_;
    return function;
  }

  Tensor read_proto(const ::onnx::SparseTensorProto& proto) {
    Tensor dense;
    frontends::with_error_context(fmt::format("sparse tensor {:?}", proto.values().name()), [&] {
      dense = to_dense(tensor_reader_.read_tensor(proto.values()),
                       tensor_reader_.read_tensor(proto.indices()), to_vector(proto.dims()));
    });
    return dense;
  }

  static InputDeclaration read_proto(const ::onnx::ValueInfoProto& input) {
    const auto& type = input.type().tensor_type();
    InputDeclaration declaration{input.name(), type.elem_type()};
    if (type.has_shape()) {
      declaration.shape = map(type.shape().dim(), [](const auto& dim) {
        return dim.has_dim_value() && dim.dim_value() >= 0 ? Dimension(dim.dim_value())
                                                           : Dimension(dim.dim_param());
      });
    }
    return declaration;
  }

  Node read_proto(const ::onnx::NodeProto& proto) {
    Node node{.name = proto.name(),
              .op_type = proto.op_type(),
              .domain = get_domain(proto),
              .inputs = to_vector(proto.input()),
              .outputs = to_vector(proto.output()),
              .overload = proto.overload(),
              .opset = opsets_[get_domain(proto)]};
    for (const auto& attribute : proto.attribute()) {
      if (!node.attributes.emplace(attribute.name(), read_proto(attribute)).second) {
        throw_invalid_input("{} {} has the attribute {:?} twice", get_operator_name(node),
                            format_node_name(node), attribute.name());
      }
    }
    return node;
  }

  Attribute read_proto(const AttributeProto& attribute) {
    if (!attribute.ref_attr_name().empty()) {
      function_attributes_.insert(attribute.ref_attr_name());
      return AttributeReference{attribute.ref_attr_name()};
    }
    switch (attribute.type()) {
      case AttributeProto::INT: return attribute.i();
      case AttributeProto::FLOAT: return attribute.f();
      case AttributeProto::STRING: return attribute.s();
      case AttributeProto::TENSOR: return tensor_reader_.read_tensor(attribute.t());
      case AttributeProto::INTS: return to_vector(attribute.ints());
      case AttributeProto::FLOATS: return to_vector(attribute.floats());
      case AttributeProto::STRINGS: return to_vector(attribute.strings());
      case AttributeProto::SPARSE_TENSOR: return read_proto(attribute.sparse_tensor());
      case AttributeProto::GRAPH: return std::make_shared<const Body>(read_proto(attribute.g()));
      default: return {};
    }
  }

  std::string source_name_;
  std::shared_ptr<::onnx::ModelProto> proto_ = std::make_shared<::onnx::ModelProto>();
  TensorReader tensor_reader_;
  // Both describe the graph or function that is being read.
  Opsets opsets_;
  std::set<std::string> function_attributes_;
};

}  // namespace

Model read_model(const fs::path& path) {
  const MappedFile file = map_file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.data.get()), file.size);
  ExternalData external_data(path);
  Model model = ModelReader(bytes, fmt::format("{:?}", path.string()), &external_data).read_proto();
  model.external_files = external_data.get_mapped_paths();
  return model;
}

Model parse_model(std::string_view bytes) {
  return ModelReader(bytes, "the data", nullptr).read_proto();
}

}  // namespace tensmith::onnx
