// The calls to NCCL that the back end makes, for one process to a rank. Messages are files in a
// folder that the unique id names. It enforces what nccl.h asks of its caller: ranks make the same
// collectives in the same order, with equal counts and types; buffers overlap only in the
// documented in-place ways; a send blocks its stream until it is received, unless it is grouped.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "engine/base/file.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/machine.h"
#include "tests/cuda_host/shim/stream.h"

// NOLINTNEXTLINE(readability-identifier-naming): ncclComm_t points to this.
struct ncclComm {
  starmoe::Path folder;
  int rank, size;
  std::string name = "world";
  int splits = 0;
  bool is_limited = false;
  cudaStream_t stream = nullptr;
  std::vector<pid_t> processes;
  std::map<int, int64_t> sent, received;  // The key is the peer's rank.
};

namespace starmoe::cuda_host {
namespace {

namespace fs = std::filesystem;

size_t BytesOf(size_t count, ncclDataType_t type) {
  Require(type == ncclFloat32 || type == ncclInt32 || type == ncclBfloat16,
          "that NCCL type is not modelled");
  return count * (type == ncclBfloat16 ? 2 : 4);
}

std::string Describe(const char* call, size_t count, ncclDataType_t type) {
  return fmt::format("{} of {} of type {}", call, count, static_cast<int>(type));
}

void Await(const std::string& what, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + TheMachine().deadlock_after;
  while (!done()) {
    Require(std::chrono::steady_clock::now() < deadline, "deadlock in {}", what);
    std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
}

Path Mailbox(const ncclComm& comm, int from, int to, int64_t number) {
  return comm.folder / fmt::format("{}-{}-{}-{}", comm.name, from, to, number);
}

// The file is there until the peer has taken it.
Path Post(ncclComm& comm, int peer, const std::string& what, std::string_view bytes) {
  Path file = Mailbox(comm, comm.rank, peer, comm.sent[peer]++);
  const Path draft = file.string() + ".draft";
  std::ofstream(draft) << what << '\n' << bytes;
  fs::rename(draft, file);
  return file;
}

std::string Take(ncclComm& comm, int peer, const std::string& what) {
  const Path file = Mailbox(comm, peer, comm.rank, comm.received[peer]++);
  Await(what, [&] { return fs::exists(file); });
  const std::string message = ReadFile(file), theirs = message.substr(0, message.find('\n'));
  Require(theirs == what, "rank {} is in {}, but rank {} in {}", comm.rank, what, peer, theirs);
  fs::remove(file);
  return message.substr(what.size() + 1);
}

// Every rank's bytes.
std::vector<std::string> Share(ncclComm& comm, const std::string& what, std::string_view bytes) {
  std::vector<std::string> all(comm.size);
  for (int peer = 0; peer < comm.size; ++peer) Post(comm, peer, what, bytes);
  for (int peer = 0; peer < comm.size; ++peer) all[peer] = Take(comm, peer, what);
  return all;
}

std::string_view Read(const void* data, size_t bytes) {
  CheckRead("NCCL", data, bytes);
  return {static_cast<const char*>(data), bytes};
}

void Store(void* data, std::string_view bytes) {
  CheckWrite("NCCL", data, bytes.size());
  std::memcpy(data, bytes.data(), bytes.size());
}

std::string SumOf(const std::vector<std::string>& all, size_t first, size_t count) {
  std::vector<float> sum(count), term(count);
  for (const std::string& bytes : all) {
    std::memcpy(term.data(), bytes.data() + 4 * first, 4 * count);
    for (size_t i = 0; i < count; ++i) sum[i] += term[i];
  }
  return {reinterpret_cast<const char*>(sum.data()), 4 * count};
}

// `part` is at `place` in `whole`, or apart from it.
void CheckInPlace(const void* part, size_t part_bytes, const void* whole, size_t whole_bytes,
                  size_t place) {
  const auto p = reinterpret_cast<uintptr_t>(part), w = reinterpret_cast<uintptr_t>(whole);
  Require(p == w + place || p + part_bytes <= w || w + whole_bytes <= p,
          "NCCL's buffers overlap, but not as they must to be in place");
}

struct Message {
  bool is_send;
  void* data;
  size_t bytes;
  std::string what;
  int peer;
  ncclComm* comm;
  cudaStream_t stream;
};

int group_depth = 0;
std::vector<Message> group;

// Collectives on different streams may deadlock unless all can be on the device at once, so only
// one stream may have communicators of unlimited size. Here they run in the order of their
// launches, so ranks that differ in that order deadlock.
void Launch(ncclComm& comm, cudaStream_t stream, std::function<void()> work) {
  static Mark last;
  if (comm.stream == nullptr) comm.stream = stream;
  Require(stream == comm.stream, "a communicator is used on more than one stream");
  if (!comm.is_limited) {
    static cudaStream_t only_stream = stream;
    Require(stream == only_stream,
            "communicators without maxCTAs are used on more than one stream");
  }
  Require(group_depth == 0, "collectives inside a group are not modelled");
  EnqueueWait(stream, last);
  Enqueue(stream, std::move(work));
  last = MarkOf(stream);
}

void LaunchGroup() {
  if (group.empty()) return;
  cudaStream_t stream = group.front().stream;
  for (const Message& m : group) Require(m.stream == stream, "a group spans streams");
  ncclComm& comm = *group.front().comm;
  Launch(comm, stream, [messages = std::exchange(group, {})] {
    std::vector<Path> posted;
    for (const Message& m : messages) {
      if (m.is_send) posted.push_back(Post(*m.comm, m.peer, m.what, Read(m.data, m.bytes)));
    }
    for (const Message& m : messages) {
      if (!m.is_send) Store(m.data, Take(*m.comm, m.peer, m.what));
    }
    for (const Path& file : posted) Await("ncclSend", [&] { return !fs::exists(file); });
  });
}

ncclResult_t Add(Message message) {
  Require(message.peer >= 0 && message.peer < message.comm->size, "there is no such NCCL peer");
  group.push_back(std::move(message));
  if (group_depth == 0) LaunchGroup();
  return ncclSuccess;
}

}  // namespace
}  // namespace starmoe::cuda_host

namespace host = starmoe::cuda_host;

// NOLINTBEGIN(readability-identifier-naming): parameters are named as in NVIDIA's header.

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "an error of the host execution"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::string folder = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  host::Require(folder.size() < NCCL_UNIQUE_ID_BYTES && mkdtemp(folder.data()) != nullptr,
                "cannot make {}", folder);
  *uniqueId = {};
  folder.copy(uniqueId->internal, folder.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  host::Require(rank >= 0 && rank < nranks && std::filesystem::is_directory(commId.internal),
                "ncclCommInitRank has a wrong rank or id");
  *comm = new ncclComm{commId.internal, rank, nranks};
  for (const std::string& process : host::Share(
           **comm, fmt::format("ncclCommInitRank of {}", nranks), std::to_string(getpid()))) {
    (*comm)->processes.push_back(std::stoi(process));
  }
  return ncclSuccess;
}

// A peer's exit is an error, as it is over sockets, where it closes the connections.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  const bool all_alive =
      std::ranges::all_of(comm->processes, [](pid_t p) { return kill(p, 0) == 0; });
  *asyncError = all_alive ? ncclSuccess : ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config) {
  host::Require(color >= 0 && config != nullptr && config->size == sizeof(ncclConfig_t),
                "that split is not modelled");
  *newcomm = new ncclComm{comm->folder, 0, 0};
  (*newcomm)->is_limited = config->maxCTAs > 0;
  (*newcomm)->processes = comm->processes;
  (*newcomm)->name = fmt::format("{}.{}.{}", comm->name, comm->splits++, color);
  int peer = 0;
  for (const std::string& text :
       host::Share(*comm, "ncclCommSplit", fmt::format("{} {}", color, key))) {
    int their_color = 0, their_key = 0;
    std::istringstream(text) >> their_color >> their_key;
    const bool is_before = std::pair(their_key, peer++) < std::pair(key, comm->rank);
    if (their_color != color) continue;
    ++(*newcomm)->size;
    if (is_before) ++(*newcomm)->rank;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  host::DrainAllStreams();
  // Only an empty folder goes, so the last rank to take a message removes it.
  rmdir(comm->folder.c_str());
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  host::Require(datatype == ncclFloat32 && op == ncclSum, "that reduction is not modelled");
  host::CheckInPlace(sendbuff, 4 * count, recvbuff, 4 * count, 0);
  host::Launch(*comm, stream, [=] {
    const auto all = host::Share(*comm, host::Describe("ncclAllReduce", count, datatype),
                                 host::Read(sendbuff, 4 * count));
    host::Store(recvbuff, host::SumOf(all, 0, count));
  });
  return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  host::Require(datatype == ncclFloat32 && op == ncclSum, "that reduction is not modelled");
  const size_t bytes = 4 * recvcount;
  host::CheckInPlace(recvbuff, bytes, sendbuff, bytes * comm->size, bytes * comm->rank);
  host::Launch(*comm, stream, [=] {
    const host::PlantedFault fault = host::TheMachine().fault;
    if (fault == host::PlantedFault::kDeadRank && comm->rank == 1) std::_Exit(EXIT_FAILURE);
    auto all = host::Share(*comm, host::Describe("ncclReduceScatter", recvcount, datatype),
                           host::Read(sendbuff, bytes * comm->size));
    if (fault == host::PlantedFault::kLostRank) all.pop_back();
    host::Store(recvbuff, host::SumOf(all, recvcount * comm->rank, recvcount));
  });
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = host::BytesOf(sendcount, datatype);
  host::CheckInPlace(sendbuff, bytes, recvbuff, bytes * comm->size, bytes * comm->rank);
  host::Launch(*comm, stream, [=] {
    std::string joined;
    for (const std::string& part :
         host::Share(*comm, host::Describe("ncclAllGather", sendcount, datatype),
                     host::Read(sendbuff, bytes))) {
      joined += part;
    }
    host::Store(recvbuff, joined);
  });
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return host::Add({true, const_cast<void*>(sendbuff), host::BytesOf(count, datatype),
                    host::Describe("a transfer", count, datatype), peer, comm, stream});
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return host::Add({false, recvbuff, host::BytesOf(count, datatype),
                    host::Describe("a transfer", count, datatype), peer, comm, stream});
}

ncclResult_t ncclGroupStart() {
  ++host::group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  host::Require(host::group_depth > 0, "ncclGroupEnd without ncclGroupStart");
  if (--host::group_depth == 0) host::LaunchGroup();
  return ncclSuccess;
}

// NOLINTEND(readability-identifier-naming)
