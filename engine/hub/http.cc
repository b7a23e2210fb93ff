#include "engine/hub/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <curl/curl.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <memory>
#include <regex>
#include <thread>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostRedirects = 10;

std::atomic<std::chrono::milliseconds> first_pause = std::chrono::milliseconds(500);

// libcurl reads none of these variables itself.
const char* CaBundleVariable() {
  for (const char* name : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return name;
  }
  return nullptr;
}

// One request and its answer. Redirects are left to the caller, because libcurl before 7.83 passes
// credentials on to another port or scheme.
class HttpExchange {
 public:
  HttpExchange(const HttpRequest& request, const std::string& url, bool with_token)
      : request_(request) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    STARMOE_CHECK(started == CURLE_OK);
    curl_.reset(curl_easy_init());
    STARMOE_CHECK(curl_ != nullptr);
    AddHeader("Accept-Encoding: identity");  // Sizes and ranges are those of the file itself.
    if (with_token) AddHeader("Authorization: Bearer " + request.token);
    if (request.first_byte > 0 || request.last_byte) {
      AddHeader(fmt::format("Range: bytes={}-{}", request.first_byte,
                            request.last_byte ? std::to_string(*request.last_byte) : ""));
    }
    Set(CURLOPT_URL, url.c_str());
    Set(CURLOPT_HTTPHEADER, headers_.get());
    Set(CURLOPT_USERAGENT, "starmoe");
    Set(CURLOPT_NOBODY, request.take ? 0L : 1L);
    Set(CURLOPT_NOSIGNAL, 0L);  // libcurl then keeps a broken connection from raising SIGPIPE.
    Set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    Set(CURLOPT_BUFFERSIZE, 1L << 18);
    Set(CURLOPT_HEADERFUNCTION, &OnHeader);
    Set(CURLOPT_HEADERDATA, this);
    Set(CURLOPT_WRITEFUNCTION, &OnBody);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_XFERINFOFUNCTION, &OnTick);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_NOPROGRESS, 0L);
    if (const char* name = CaBundleVariable()) Set(CURLOPT_CAINFO, std::getenv(name));
  }

  HttpResponse Run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    if (const char* name = CaBundleVariable(); name && code == CURLE_SSL_CACERT_BADFILE) {
      Reject("cannot read certificates from {}, which {} names", std::getenv(name), name);
    }
    const int status = response_.status;
    response_.transient = code != CURLE_OK || status == 408 || status == 429 || status >= 500;
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
      response_.failure = "its certificate is not trusted; CURL_CA_BUNDLE names those that are";
      response_.transient = false;
    } else if (code == CURLE_ABORTED_BY_CALLBACK) {
      response_.failure = fmt::format("nothing came for {} s", request_.patience.count());
    } else if (code != CURLE_OK) {
      response_.failure = curl_easy_strerror(code);
    }
    return response_;
  }

  // Where the answer redirects to, as a whole address, or empty.
  std::string RedirectUrl() const {
    char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url != nullptr ? url : "";
  }

 private:
  template <typename Value>
  void Set(CURLoption option, Value value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    STARMOE_CHECK(code == CURLE_OK, "{}: {}", static_cast<int>(option), curl_easy_strerror(code));
  }

  void AddHeader(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    STARMOE_CHECK(headers_ != nullptr);
  }

  static size_t OnHeader(char* data, size_t /*one*/, size_t size, void* exchange) {
    HttpExchange& self = *static_cast<HttpExchange*>(exchange);
    const std::string line(data, size);
    if (line.starts_with("HTTP/")) {
      long status = 0;
      curl_easy_getinfo(self.curl_.get(), CURLINFO_RESPONSE_CODE, &status);
      self.response_ = {.status = static_cast<int>(status)};
    } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
      self.response_.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    }
    self.last_heard_ = Clock::now();
    return size;
  }

  static size_t OnBody(char* data, size_t /*one*/, size_t size, void* exchange) {
    HttpExchange& self = *static_cast<HttpExchange*>(exchange);
    try {
      if (self.response_.status == 200 || self.response_.status == 206) {
        self.request_.take(self.response_, {data, size});
      }
    } catch (...) {  // An exception must not unwind through C.
      self.thrown_ = std::current_exception();
      return 0;
    }
    self.last_heard_ = Clock::now();
    return size;
  }

  // libcurl calls this about once a second even when nothing moves, from the name lookup on.
  static int OnTick(void* exchange, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const HttpExchange& self = *static_cast<HttpExchange*>(exchange);
    return Clock::now() - self.last_heard_ > self.request_.patience ? 1 : 0;
  }

  const HttpRequest& request_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{nullptr, curl_easy_cleanup};
  HttpResponse response_;
  Clock::time_point last_heard_ = Clock::now();
  std::exception_ptr thrown_;
};

std::string PartOf(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return "";
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return absl::AsciiStrToLower(text);
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  return headers.contains(name) ? headers.at(name) : "";
}

std::string HttpResponse::RouteHeader(const std::string& name) const {
  return route_headers.contains(name) ? route_headers.at(name) : "";
}

std::string HttpResponse::Problem() const {
  if (!failure.empty()) return failure;
  return fmt::format("HTTP status {}{}", status, status == 429 ? " (too many requests)" : "");
}

std::optional<std::chrono::seconds> HttpResponse::AskedPause() const {
  // Every answer of the hub has `RateLimit: "resolvers";r=REQUESTS_LEFT;t=SECONDS_TO_RESET`.
  static const std::regex used_up(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+))");
  const std::string limits = Header("ratelimit").substr(0, 1000);  // std::regex recurses.
  std::smatch found;
  const bool limited = status == 429 && std::regex_search(limits, found, used_up);
  uint32_t seconds = 0;
  if (!absl::SimpleAtoi(limited ? found.str(1) : Header("retry-after"), &seconds)) {
    return std::nullopt;
  }
  return std::chrono::seconds(seconds);
}

HttpResponse Send(const HttpRequest& request) {
  const std::optional<std::string> home = OriginOf(request.url);
  std::string url = request.url;
  HttpHeaders route_headers;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::optional<std::string> origin = OriginOf(url);
    if (!origin) return {.failure = "redirected to an address that is not http or https"};
    HttpExchange exchange(request, url, !request.token.empty() && origin == home);
    HttpResponse response = exchange.Run();
    route_headers.insert(response.headers.begin(), response.headers.end());
    url = exchange.RedirectUrl();
    if (url.empty() || !response.failure.empty() ||
        response.headers.contains(request.final_header)) {
      response.route_headers = std::move(route_headers);
      return response;
    }
  }
  return {.failure = "too many redirects"};
}

std::optional<std::string> OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  const std::string scheme = PartOf(parsed.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return std::nullopt;
  return fmt::format("{}://{}:{}", scheme, PartOf(parsed.get(), CURLUPART_HOST),
                     PartOf(parsed.get(), CURLUPART_PORT));
}

std::string EscapeForUrl(std::string_view text, std::string_view kept) {
  const std::string marks = fmt::format("-._~{}", kept);
  std::string escaped;
  for (const char c : text) {
    const bool plain = absl::ascii_isalnum(c) || marks.find(c) != std::string::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

std::chrono::milliseconds Backoff::SetFirstPause(std::chrono::milliseconds pause) {
  return first_pause.exchange(pause);
}

bool Backoff::Wait(const HttpResponse& response, int retries) {
  const std::chrono::seconds asked = response.AskedPause().value_or(std::chrono::seconds(0));
  if (made_ >= retries || asked > kLongestAskedPause) return false;
  const std::chrono::milliseconds pause = asked + first_pause.load() * (1 << made_++);
  if (pause >= std::chrono::seconds(2)) {
    WriteStatus(fmt::format("{}; trying again in {}", response.Problem(),
                            HumanDuration(std::chrono::duration<double>(pause).count())));
  }
  std::this_thread::sleep_for(pause);
  return true;
}

}  // namespace starmoe
