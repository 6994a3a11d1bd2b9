#pragma once

namespace tensmith {

enum class Architecture { kX86_64, kAArch64 };

}  // namespace tensmith
