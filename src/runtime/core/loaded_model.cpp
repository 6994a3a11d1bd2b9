#include "runtime/core/loaded_model.h"

#include "runtime/core/checksums.h"
#include "runtime/core/cpu.h"

namespace tensmith::runtime {

bool LoadedModel::initialize(const TensmithModel& descriptor, bool verify_checksums, Error& error) {
  if (descriptor.format_version > TENSMITH_MODEL_FORMAT_VERSION) {
    error.raise("OSError") << "it has format version " << descriptor.format_version
                           << ", which needs a newer tensmith";
    return false;
  }
  __builtin_memcpy(&model, &descriptor, min<size_t>(descriptor.model_bytes, sizeof model));
  if (model.host_bytes > static_cast<int64_t>(sizeof(TensmithHost))) {
    error.raise("OSError") << "it uses features of the runtime that need a newer tensmith";
    return false;
  }
  if (model.variant_count < 1) {
    error.raise("OSError") << "it is corrupt: variant_count must be at least 1, got "
                           << model.variant_count;
    return false;
  }
  for (int64_t i = 0; i < model.variant_count; ++i) {
    variant = &model.variants[i];
    if (has_cpu_features(variant->cpu_features))
      return !verify_checksums || verify_loaded_model(model, pool, error);
  }
  error.raise("OSError") << "it was compiled for another CPU (" << model.target
                         << "), and this one lacks ";
  has_cpu_features(variant->cpu_features, &error);
  error << "; compile the model again for this machine";
  return false;
}

}  // namespace tensmith::runtime
