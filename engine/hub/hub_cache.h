#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/file.h"

namespace starmoe {

// Whatever becomes part of a path in the cache passes one of these first.
bool IsCommit(std::string_view text);
bool IsEtag(std::string_view text);
bool IsPathInRepository(std::string_view text);

// One repository in huggingface_hub's cache:
//
//   models--owner--name/refs/<revision>             the commit that it stands for
//                       blobs/<etag>                content; <etag>.incomplete while it arrives
//                       snapshots/<commit>/<file>   a relative link to a blob
//                       .no_exist/<commit>/<file>   empty: the commit has no such file
//                       trees/<commit>.json         the commit's files, if Python listed them
//   .locks/models--owner--name/<etag>.lock          flock
class HubCache {
 public:
  HubCache(const Path& cache, const std::string& repository);

  Path Ref(const std::string& revision) const { return root_ / "refs" / revision; }
  Path Blob(const std::string& etag) const { return root_ / "blobs" / etag; }
  Path Snapshot(const std::string& commit) const { return root_ / "snapshots" / commit; }

  // Returns "" if the cache does not know the revision.
  std::string CommitOf(const std::string& revision) const;

  // Makes the revision stand for `commit`, with a snapshot folder, unless another process was
  // first. Returns the commit that won.
  std::string Pin(const std::string& revision, const std::string& commit) const;

  bool Has(const std::string& commit, const std::string& file) const;
  bool HasSnapshot(const std::string& commit) const;
  bool HasAnyFile(const std::string& commit) const;

  // A mirror may hold only some of a commit's files. What it lacks is recorded for its `origin`
  // alone, and where Python does not look. A cache that cannot be written records nothing.
  bool IsAbsent(const std::string& commit, const std::string& file,
                const std::string& origin) const;
  void MarkAbsent(const std::string& commit, const std::string& file) const;
  void MarkAbsentFrom(const std::string& commit, const std::string& file,
                      const std::string& origin) const;

  // Gives the right to write a blob, calling `waiting` while another process has it.
  std::unique_ptr<OutputFile> Lock(const std::string& etag,
                                   const std::function<void()>& waiting) const;

  void Link(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  Path TemporaryName() const;

  Path root_;
  Path locks_;
};

}  // namespace starmoe
