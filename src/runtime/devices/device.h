// Wraps a device table, and converts its error statuses to exceptions.
#pragma once

#include <tensmith/device.h>
#include <tensmith/ffi/dlpack_abi.h>

#include <memory>
#include <string>

namespace tensmith::runtime {

using DeviceTable = TensmithDeviceTable;

class DeviceContext {
 public:
  // These throw OSError for an unavailable `kind` or `ordinal`, and RuntimeError in a forked child,
  // where drivers are unusable. Devices are never closed.
  static int count_devices(const std::string& kind);
  static void require_device(const std::string& kind, int ordinal);
  static const DeviceContext& get_or_open(const std::string& kind, int ordinal);

  // Calls a function of the table on this device.
  template <auto Member, typename... Arguments>
  void call(Arguments... arguments) const {
    if (const TensmithDeviceStatus status = (table_.*Member)(handle_, arguments...))
      throw_device_error(*status);
  }

  // Calls `Create`, and returns a shared_ptr whose deleter calls `Destroy`.
  template <typename Object, auto Create, auto Destroy, typename... Arguments>
  std::shared_ptr<Object> create_object(Arguments... arguments) const {
    Object* created = nullptr;
    call<Create>(arguments..., &created);
    return {created, [this](Object* object) {
              run_ignoring_errors([&] { (table_.*Destroy)(handle_, object); });
            }};
  }

  std::shared_ptr<TensmithEvent> record_event(TensmithStream* stream) const {
    return create_object<TensmithEvent, &DeviceTable::record_event, &DeviceTable::destroy_event>(
        stream);
  }
  TensmithDeviceFacts get_properties() const;

  // Blocks until the device is idle. Call it before destroying resources that may be in use.
  void synchronize() const noexcept {
    run_ignoring_errors([&] { table_.finish(handle_); });
  }

  const TensmithDeviceTable& table() const { return table_; }
  DLDevice get_dl_device() const {
    return {static_cast<DLDeviceType>(table_.dlpack_type), ordinal_};
  }

  // Keeps the device current on this thread.
  class Scope {
   public:
    explicit Scope(const DeviceContext& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { device_.table_.leave(device_.handle_); }

   private:
    const DeviceContext& device_;
  };

 private:
  DeviceContext(const TensmithDeviceTable& table, int ordinal);
  [[noreturn]] static void throw_device_error(const TensmithDeviceError& error);
  static bool is_forked();

  // For destructors, which cannot report errors and may run after driver shutdown.
  template <typename Action>
  void run_ignoring_errors(Action action) const noexcept {
    if (is_forked() || table_.enter(handle_) != nullptr) return;
    action();
    table_.leave(handle_);
  }

  const TensmithDeviceTable& table_;
  int ordinal_;
  TensmithDevice* handle_ = nullptr;
};

}  // namespace tensmith::runtime
