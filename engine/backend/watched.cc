#include "engine/backend/watched.h"

#include <initializer_list>
#include <utility>

namespace starmoe {
namespace {

// The kernel passes once over each operand. One that is read and written is listed twice.
KernelCall MemoryCost(std::initializer_list<View> operands, View used_rows = {}) {
  double bytes = 0;
  for (const View& view : operands) bytes += static_cast<double>(view.size() * SizeOf(view.dtype));
  const View& first = *operands.begin();
  return {.dtype = first.dtype,
          .sizes = {first.rows, first.cols},
          .bytes = bytes,
          .rows = first.rows,
          .used_rows = used_rows};
}

KernelCall MatMulCost(View a, Transposed a_form, Transposed b_form, View c) {
  constexpr const char* kForms[2][2] = {{"NN", "NT"}, {"TN", "TT"}};
  const int64_t depth = a_form == Transposed::kYes ? a.rows : a.cols;
  return {.dtype = a.dtype,
          .sizes = {c.rows, c.cols, depth},
          .form = kForms[static_cast<int>(a_form)][static_cast<int>(b_form)],
          .flops = 2.0 * static_cast<double>(c.size()) * static_cast<double>(depth),
          .may_fall_back = true};
}

KernelCall GateCost(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) {
  KernelCall call = MatMulCost(a, a_form, b_form, c);
  call.bytes = MemoryCost({a, b, c, write == Write::kAdd ? c : View()}).bytes;
  call.may_fall_back = false;
  return call;
}

// `whole` describes all the groups as one matmul over the rows of `a`.
KernelCall InGroups(KernelCall whole, View a, const Groups& groups) {
  whole.sizes.insert(whole.sizes.begin(), groups.count());
  whole.rows = a.rows;
  whole.used_rows = groups.offsets.Columns(groups.count(), 1);
  return whole;
}

// Forward has two matmuls and backward four, over the scores that a causal mask leaves.
KernelCall CausalAttentionCost(int matmuls, const AttentionShape& s, const Qkv& in) {
  const int64_t twice_mean_keys = 2 * s.keys - s.queries;
  return {.dtype = in.q.dtype,
          .sizes = {s.batch, s.heads, s.kv_heads, s.keys, s.head_dim},
          .flops = 0.5 * matmuls * s.batch * s.heads * (s.head_dim + s.value_dim) * s.queries *
                   twice_mean_keys,
          .may_fall_back = true};
}

// The lengths are on the device, so the arithmetic is known only if all are the longest.
KernelCall PackedAttentionCost(int matmuls, const PackedShape& s, const Qkv& in) {
  const bool equal_lengths = in.q.rows == s.batch() * s.longest;
  return {.dtype = in.q.dtype,
          .sizes = {s.batch(), s.heads, s.heads, s.longest, s.head_dim},
          .flops = equal_lengths ? 2.0 * matmuls * in.q.size() * s.longest : 0,
          .may_fall_back = true};
}

// A step reads the state twice and adds to it once.
KernelCall DeltaRuleCost(int passes, const DeltaRuleShape& s) {
  return {.dtype = DType::kF32,
          .sizes = {s.batch, s.value_heads, s.key_heads, s.length, s.key_dim},
          .flops = 6.0 * passes * s.batch * s.length * s.value_heads * s.key_dim * s.value_dim};
}

// The base of each WatchedSet, which passes its calls on to the same set of `backend`.
template <typename Set>
struct Forwarder : Set {
  void Watch(const char* name, KernelCall call, const auto& kernel) const {
    call.name = name;
    watcher->Begin(call);
    kernel();
    watcher->End(call, call.may_fall_back && *fixed_implementation == 0
                           ? backend->LastImplementation()
                           : fixed_implementation);
  }

  Set* inner;
  const Backend* backend;
  KernelWatcher* watcher;
  const char* fixed_implementation = "";
};

template <typename Set>
struct WatchedSet;

#define STARMOE_KERNEL_SET(Set) \
  template <>                   \
  struct WatchedSet<Set> final : Forwarder<Set>
#define STARMOE_KERNEL(Name, parameters, arguments, cost) \
  void Name parameters override {                         \
    Watch(#Name, cost, [&] { inner->Name arguments; });   \
  }
#include "engine/backend/kernel_list.h"

class WatchedBackend final : public Backend {
 public:
  WatchedBackend(std::unique_ptr<Backend> inner, KernelWatcher& watcher)
      : inner_(std::move(inner)) {
    const auto watch = [&]<typename Set>(Set& set) {
      auto watched = std::make_unique<WatchedSet<Set>>();
      watched->inner = &set;
      watched->backend = inner_.get();
      watched->watcher = &watcher;
      return watched;
    };
    kernels_ = {watch(inner_->gemm()),        watch(inner_->attention()),
                watch(inner_->recurrence()),  watch(inner_->norm()),
                watch(inner_->elementwise()), watch(inner_->encoder()),
                watch(inner_->routing()),     watch(inner_->gate()),
                watch(inner_->loss()),        watch(inner_->optimizer())};
    if (!inner_->HasInt16Products()) return;
    auto int16_gemm = watch(inner_->gemm(Products::kInt16));
    int16_gemm->fixed_implementation = "int16";
    kernels_.int16_gemm = std::move(int16_gemm);
  }

  std::string Description() const override { return inner_->Description(); }
  Precision FastestPrecision() const override { return inner_->FastestPrecision(); }
  int64_t AvailableBytes() const override { return inner_->AvailableBytes(); }
  bool UsesHostMemory() const override { return inner_->UsesHostMemory(); }
  int64_t LogitChunkElements() const override { return inner_->LogitChunkElements(); }
  std::string Transport() const override { return inner_->Transport(); }

  void* Allocate(int64_t bytes) override { return inner_->Allocate(bytes); }
  void Free(void* data, int64_t bytes) noexcept override { inner_->Free(data, bytes); }
  void Upload(const void* host, void* device, int64_t bytes) override {
    inner_->Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    inner_->Download(device, host, bytes);
  }
  std::function<void()> StartDownload(const void* device, void* host, int64_t bytes) override {
    return inner_->StartDownload(device, host, bytes);
  }
  void Synchronize() override { inner_->Synchronize(); }
  void RunPhase(const char* name, const std::function<void()>& work) override {
    inner_->RunPhase(name, work);
  }
  std::unique_ptr<Timeline> NewTimeline() override { return inner_->NewTimeline(); }
  const char* LastImplementation() const override { return inner_->LastImplementation(); }
  void LibraryGemm(View a, View b, Transposed b_form, View c) override {
    inner_->LibraryGemm(a, b, b_form, c);
  }
  std::unique_ptr<Communicator> NewCommunicator(const Rendezvous& ranks) override {
    return inner_->NewCommunicator(ranks);
  }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace

std::unique_ptr<Backend> Watched(std::unique_ptr<Backend> backend, KernelWatcher& watcher) {
  return std::make_unique<WatchedBackend>(std::move(backend), watcher);
}

}  // namespace starmoe
