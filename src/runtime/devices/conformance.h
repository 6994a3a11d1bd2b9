// Conformance tests of a device table against the contract in tensmith/device.h.
#pragma once

#include <string>
#include <vector>

#include "runtime/devices/device.h"

namespace tensmith::runtime {

std::vector<std::string> list_conformance_checks();
// Throws AssertionError on a violation. Returns false if the device omits the optional feature.
bool check_conformance(const DeviceContext& device, const std::string& check);

}  // namespace tensmith::runtime
