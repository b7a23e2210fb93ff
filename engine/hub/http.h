#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace starmoe {

using HttpHeaders = std::map<std::string, std::string>;  // Names are in lower case.

struct HttpResponse {
  int status = 0;
  HttpHeaders headers;

  // The headers of the redirects on the way too. Where they differ, the earliest wins.
  HttpHeaders route_headers;

  std::string failure;     // Why the exchange broke off; empty if it did not.
  bool transient = false;  // Whether the failure or the status may pass on another try.

  // These return "" for a header that is absent.
  std::string Header(const std::string& name) const;
  std::string RouteHeader(const std::string& name) const;

  std::string Problem() const;  // The failure, or else the status.

  // How long the server asks to be left alone, by its RateLimit or Retry-After header.
  std::optional<std::chrono::seconds> AskedPause() const;
};

struct HttpRequest {
  std::string url;
  std::string token;              // Goes only to the scheme, host and port of `url`.
  std::chrono::seconds patience;  // The longest silence to wait through.

  // A redirect that has this header is taken as the answer.
  std::string final_header;

  // Takes the body of a 200 or 206 block by block, and may throw. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> take;
  int64_t first_byte = 0;
  std::optional<int64_t> last_byte;  // Without it, the rest is asked for.
};

// Makes one try, following redirects. Throws only for what `take` throws and for a bad CA bundle.
HttpResponse Send(const HttpRequest& request);

// Returns the form "https://host:443", or nothing if `url` is not an http or https address.
std::optional<std::string> OriginOf(const std::string& url);

// Percent-encodes all but letters, digits, "-._~" and `kept`.
std::string EscapeForUrl(std::string_view text, std::string_view kept = "");

// Pauses between the tries of one request. They double, and add to any that the server asks for.
class Backoff {
 public:
  static constexpr int kRetries = 6;
  static constexpr std::chrono::seconds kLongestAskedPause{900};  // The hub's window is 300 s.

  // Tests shorten the pause with this. Returns the previous value.
  static std::chrono::milliseconds SetFirstPause(std::chrono::milliseconds pause);

  // Waits and returns true, unless `retries` have been made or the server asks for too long.
  bool Wait(const HttpResponse& response, int retries = kRetries);

 private:
  int made_ = 0;
};

}  // namespace starmoe
