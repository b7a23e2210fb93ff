#pragma once

#include <cstdint>
#include <string>

#include "engine/hub/download.h"
#include "engine/hub/http.h"
#include "engine/hub/hub_settings.h"

namespace starmoe {

// What the hub says of a file. The commit and the etag are safe to use in paths.
struct HubFile {
  enum class State {
    kPresent,
    kAbsent,
    kNotServed,  // A bare 404, as mirrors give: the repository or revision may be what is missing.
  };

  State state;
  std::string commit;  // Set unless the state is kNotServed.
  std::string etag;    // Set if the state is kPresent, as is the size.
  int64_t size = 0;
};

// The hub's protocol, for one repository. A refusal is rejected with what to do about it; a hub
// that cannot be reached, or is not a hub, gives kUnavailable.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  // In a `hurry`, a server that does not answer at all gets one more try and not several.
  HubFile LookUp(const std::string& revision, const std::string& file, bool hurry) const;

  void DownloadTo(const Path& path, const std::string& file, const HubFile& found,
                  DownloadProgress& progress) const;

  const HubSettings& settings() const { return settings_; }

 private:
  HttpRequest RequestFor(const std::string& revision, const std::string& file) const;
  HubFile Interpret(const HttpResponse& response, const std::string& revision,
                    const std::string& file) const;
  void RejectIfLimited(const HttpResponse& response) const;
  void RejectIfRefused(const HttpResponse& response, const std::string& revision) const;

  HubSettings settings_;
  std::string repository_;
};

}  // namespace starmoe
