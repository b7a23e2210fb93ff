#include "engine/io/tensorboard.h"

#include <absl/strings/escaping.h>
#include <gtest/gtest.h>

#include <vector>

#include "tests/support/files.h"

namespace starmoe {
namespace {

TEST(EventFile, WritesScalarsAsTensorBoardDoes) {
  const ScratchFolder folder;
  const Path path = folder.Write("events.out.tfevents.0", "left from before");
  Metrics metrics;
  metrics.Set("loss", 2.5);
  metrics.Set("load", std::vector<double>{1, 2});
  metrics.Set("a/b", -1.0);
  EventFile(path).Write(300, metrics, 1000.5);

  const std::string content = ReadFile(path);
  EXPECT_EQ(content.substr(23, 13), "brain.Event:2");
  // The same event, written by the RecordWriter of the tensorboard package.
  EXPECT_EQ(absl::BytesToHexString(content.substr(40)),
            "2700000000000000bbe1b146090000000000448f4010ac022a190a0b0a046c6f737315000020400a0a0a03"
            "612f6215000080bff68fcec8");
}

}  // namespace
}  // namespace starmoe
