#include "layers/hf/hf_folder.h"

#include <utility>

#include "engine/base/error.h"
#include "engine/hub/hub.h"

namespace starmoe {

bool HfFolder::IsOnHub(const std::string& location) {
  return IsHubName(location) && !std::filesystem::exists(*Path(location).begin());
}

HfFolder::HfFolder(std::string location) : location_(std::move(location)) {
  if (IsOnHub(location_)) hub_ = std::make_shared<HubRepository>(location_);
}

bool HfFolder::Has(const std::string& file) const { return Find(file, /*download=*/true); }

HfFolder::Place HfFolder::Locate(const std::string& file) const {
  if (!Find(file, /*download=*/false)) return Place::kNowhere;
  return std::filesystem::exists(path() / file) ? Place::kHere : Place::kOnHub;
}

bool HfFolder::Find(const std::string& file, bool download) const {
  if (!hub_) return std::filesystem::exists(path() / file);
  try {
    return download ? hub_->Fetch(file) : hub_->Has(file);
  } catch (const Error& error) {
    Fail(error.code(), "there is no {} here, and as a hub name: {}", location_, error.what());
  }
}

Path HfFolder::Get(const std::string& file) const {
  if (!Has(file)) Reject("{}", Lacks(file));
  return path() / file;
}

std::string HfFolder::Lacks(const std::string& what) const {
  return fmt::format("{} has no {}{}", location_, what,
                     hub_ ? ", or it is not in the cache and the hub cannot be asked" : "");
}

Path HfFolder::path() const { return hub_ ? hub_->folder() : Path(location_); }

}  // namespace starmoe
