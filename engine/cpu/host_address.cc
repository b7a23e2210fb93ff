#include "engine/cpu/host_address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "engine/base/error.h"

namespace starmoe::cpu {
namespace {

// Returns the address as text, or nothing for a loopback address.
std::string Numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_storage), text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  const std::string numeric = text.data();
  return numeric.starts_with("127.") || numeric == "::1" ? "" : numeric;
}

// Connecting a datagram socket only consults the routing table.
std::string AddressTowards(const char* host) {
  const addrinfo datagrams{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host, "9", &datagrams, &found) != 0) return "";
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int descriptor = socket(found->ai_family, SOCK_DGRAM, 0);
  if (descriptor < 0) return "";
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  const bool routed = connect(descriptor, found->ai_addr, found->ai_addrlen) == 0 &&
                      getsockname(descriptor, own, &length) == 0;
  close(descriptor);
  return routed ? Numeric(own) : "";
}

std::string FirstConnectedAddress() {
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) return "";
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, freeifaddrs);
  for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
    const bool connected = (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    if (connected && entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET) {
      return Numeric(entry->ifa_addr);
    }
  }
  return "";
}

}  // namespace

std::string NamedInterface() {
  const char* list = std::getenv("GLOO_SOCKET_IFNAME");
  const std::string names = list != nullptr ? list : "";
  return names.substr(0, names.find(','));
}

std::string OutwardAddress() {
  // srun and mpirun name no master, and a machine's own name often means loopback to it.
  const char* master = std::getenv("MASTER_ADDR");
  std::string address = master != nullptr ? AddressTowards(master) : "";
  if (address.empty()) address = FirstConnectedAddress();
  if (address.empty()) Reject("this machine has no network; GLOO_SOCKET_IFNAME names an interface");
  return address;
}

}  // namespace starmoe::cpu
