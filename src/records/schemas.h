// Record payload types, and the field numbers of the two protobuf schemas.
#pragma once

#include <string_view>

namespace tensmith::records {

// The values are those of the table in python/tensmith/records/formats.py. JSON is only written.
enum class Payload { kExample, kRecordIoProtobuf, kRaw, kCsv, kJson };

namespace map_entry {
constexpr int kKey = 1;
constexpr int kValue = 2;
}  // namespace map_entry

// tf.train.Example, and SequenceExample, which adds the feature lists.
namespace example {
constexpr int kFeatures = 1;
constexpr int kFeatureLists = 2;
constexpr int kItems = 1;  // Of Features, FeatureLists, FeatureList and each list of values.
constexpr int kBytesList = 1;
constexpr int kFloatList = 2;
constexpr int kInt64List = 3;
}  // namespace example

// aialgs.data.Record, the message of SageMaker's recordio-protobuf.
namespace aialgs {
constexpr int kFeatures = 1;
constexpr int kLabel = 2;
// Both maps often use the same key, so keys of the label map are exposed with this prefix.
constexpr std::string_view kLabelPrefix = "label/";
constexpr int kFloat32Tensor = 2;
constexpr int kFloat64Tensor = 3;
constexpr int kInt32Tensor = 7;
constexpr int kBytes = 9;
constexpr int kValues = 1;
constexpr int kKeys = 2;
constexpr int kShape = 3;
}  // namespace aialgs

}  // namespace tensmith::records
