#pragma once

#include <memory>
#include <string>

#include "engine/base/file.h"

namespace starmoe {

class HubRepository;

// Files as transformers saves them: in a folder, or on the hub, whence each comes when asked for.
class HfFolder {
 public:
  // Where a file is, from the nearest to the farthest.
  enum class Place { kHere, kOnHub, kNowhere };

  // "owner/name" is the hub's unless there is a folder called owner.
  static bool IsOnHub(const std::string& location);

  explicit HfFolder(std::string location);

  // Downloads the file into path() if the hub has it.
  bool Has(const std::string& file) const;

  // Downloads nothing.
  Place Locate(const std::string& file) const;

  // Rejects a file that it lacks.
  Path Get(const std::string& file) const;

  // Words the message that something is missing.
  std::string Lacks(const std::string& what) const;

  Path path() const;
  const std::string& name() const { return location_; }

 private:
  bool Find(const std::string& file, bool download) const;

  std::string location_;
  std::shared_ptr<HubRepository> hub_;
};

}  // namespace starmoe
