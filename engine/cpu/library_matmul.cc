#include "engine/cpu/library_matmul.h"

#include <absl/container/flat_hash_map.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <array>
#include <memory>

#include "engine/cpu/parallel.h"

namespace starmoe::cpu {
namespace {

// With oneDNN's other runtimes a matmul may return before it is done, or start threads of its own.
static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP || DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ,
              "oneDNN must be a build for OpenMP");

// The engine is never destroyed: worker threads keep their matmuls longer than static objects live.
const dnnl::engine& Engine() {
  static const auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::memory::desc Layout(View view, Transposed form) {
  using Dims = dnnl::memory::dims;
  const auto type =
      IsBf16Float(view.dtype) ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  const int64_t stride = view.rows == 1 ? view.cols : view.stride;
  if (form == Transposed::kYes) return {Dims{view.cols, view.rows}, type, Dims{1, stride}};
  return {Dims{view.rows, view.cols}, type, Dims{stride, 1}};
}

// oneDNN's matmul for one set of layouts.
class DnnlMatMul {
 public:
  DnnlMatMul(const dnnl::memory::desc& a, const dnnl::memory::desc& b, const dnnl::memory::desc& c,
             Write write) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (write == Write::kAdd) {
      dnnl::post_ops add_to_output;
      add_to_output.append_sum();
      attributes.set_post_ops(add_to_output);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc plan(Engine(), a, b, c, attributes);
#else
    const dnnl::matmul::primitive_desc plan(dnnl::matmul::desc(a, b, c), attributes, Engine());
#endif
    matmul_ = dnnl::matmul(plan);
    working_bytes_ = static_cast<int64_t>(plan.scratchpad_desc().get_size());
    const std::array layouts = {a, b, c, plan.scratchpad_desc()};
    for (size_t i = 0; i < layouts.size(); ++i) {
      operands_[i] = dnnl::memory(layouts[i], Engine(), DNNL_MEMORY_NONE);
    }
  }

  void Run(void* a, void* b, void* c) const {
    thread_local const dnnl::stream stream(Engine());
    thread_local Scratch working_memory;
    const std::array data = {a, b, c, working_memory.Bytes(working_bytes_)};
    constexpr std::array kRoles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                   DNNL_ARG_SCRATCHPAD};
    std::array<dnnl_exec_arg_t, 4> arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      operands_[i].set_data_handle(data[i]);
      arguments[i] = {kRoles[i], operands_[i].get()};
    }
    // This uses the C API, since the C++ one takes a hash map.
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(matmul_.get(), stream.get(), arguments.size(), arguments.data()),
        "oneDNN could not run a matmul");
  }

 private:
  dnnl::matmul matmul_;
  std::array<dnnl::memory, 4> operands_;
  int64_t working_bytes_;
};

}  // namespace

void LibraryMatMul(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  constexpr size_t kMostMatMuls = 2048;  // Several times what a model needs.
  using Key = std::array<int64_t, 11>;
  thread_local absl::flat_hash_map<Key, DnnlMatMul> matmuls;

  const Key key = {c.rows,
                   c.cols,
                   a.size(),
                   a.stride,
                   b.stride,
                   c.stride,
                   static_cast<int64_t>(a.dtype),
                   static_cast<int64_t>(c.dtype),
                   static_cast<int64_t>(a_form),
                   static_cast<int64_t>(b_form),
                   static_cast<int64_t>(write)};
  auto found = matmuls.find(key);
  if (found == matmuls.end()) {
    if (matmuls.size() == kMostMatMuls) matmuls.clear();
    found = matmuls
                .emplace(key, DnnlMatMul(Layout(a, a_form), Layout(b, b_form),
                                         Layout(c, Transposed::kNo), write))
                .first;
  }
  found->second.Run(a.data, b.data, c.data);
}

void WholeMatMul(View a, View b, Transposed b_form, View c) {
  DnnlMatMul(Layout(a, Transposed::kNo), Layout(b, b_form), Layout(c, Transposed::kNo),
             Write::kReplace)
      .Run(a.data, b.data, c.data);
}

}  // namespace starmoe::cpu
