#pragma once

#include <optional>
#include <string>

#include "engine/base/file.h"
#include "engine/hub/hub_cache.h"
#include "engine/hub/hub_client.h"

namespace starmoe {

// Whether the text has the form "owner/name" or "owner/name@revision".
bool IsHubName(const std::string& text);

// One commit of a model on the Hugging Face hub, kept in the cache that Python uses. What the cache
// knows is never asked again, so a revision stays at the commit that it first had.
class HubRepository {
 public:
  explicit HubRepository(const std::string& name);

  // Makes the file present in folder(), unless the repository has no such file (false). Where the
  // hub cannot be asked, a snapshot from before is taken to be complete; the caller must therefore
  // treat false for a file that it needs as an error.
  bool Fetch(const std::string& file);

  // Answers as Fetch does, but only looks up a file that is not in the cache.
  bool Has(const std::string& file);

  // The snapshot's folder, which is valid once Fetch or Has has been called.
  const Path& folder() const;

 private:
  bool Find(const std::string& file, bool download);
  void Adopt(const std::string& commit);
  std::optional<bool> FindInCache(const std::string& file);
  std::optional<HubFile> Ask(const std::string& file);
  HubFile LookUp(const std::string& file, bool hurry) const;
  void Store(const std::string& file, const HubFile& found);

  std::string repository_;
  std::string revision_;
  HubClient client_;
  HubCache cache_;
  std::string commit_;  // Empty until known, as is the folder.
  Path folder_;
  bool served_ = false;   // The server has shown that it has the commit.
  bool filling_ = false;  // The snapshot was found lacking, so it may lack more.
};

}  // namespace starmoe
