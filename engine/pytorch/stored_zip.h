#pragma once

#include <map>
#include <string>
#include <string_view>

namespace starmoe {

// The members of a zip archive that is not compressed, as views of `mapped`, which must be a mapped
// file. Every member is checked against its CRC. Rejects damage and compression.
std::map<std::string, std::string_view> ReadStoredZip(std::string_view mapped);

}  // namespace starmoe
