#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

namespace nb = nanobind;

NB_MODULE(with_nanobind, m) {
  using Array = const nb::ndarray<>&;
  m.def("do_nothing", [] {});
  m.def("add_ints", [](int64_t a, int64_t b, int64_t c) { return a + b + c; });
  m.def("sum_ranks", [](Array a, Array b, Array c) { return a.ndim() + b.ndim() + c.ndim(); });
  m.def("get_length", [](std::string_view text) { return text.size(); });
  m.def("invoke_callback",
        [](const nb::callable& f, int64_t x) { return nb::cast<int64_t>(f(x)); });
}
