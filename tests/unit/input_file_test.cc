#include "data/core/input_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <bzlib.h>
#include <gtest/gtest.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include <string>

#include "tests/support/files.h"
#include "tests/support/text.h"

namespace starmoe {
namespace {

using namespace std::string_literals;

// One member, with a checksum.
std::string Member(std::string_view format, std::string content) {
  std::string bytes(content.size() * 2 + 1000, '\0');
  auto* const from = reinterpret_cast<uint8_t*>(content.data());
  auto* const to = reinterpret_cast<uint8_t*>(bytes.data());
  size_t size = 0;
  if (format == "gzip") {
    z_stream stream{from, static_cast<uInt>(content.size()), 0, to,
                    static_cast<uInt>(bytes.size())};
    deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    deflate(&stream, Z_FINISH);
    size = stream.total_out;
    deflateEnd(&stream);
  } else if (format == "zstd") {
    ZSTD_CCtx* const context = ZSTD_createCCtx();
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    size = ZSTD_compress2(context, to, bytes.size(), from, content.size());
    ZSTD_freeCCtx(context);
  } else if (format == "xz") {
    EXPECT_EQ(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC64, nullptr, from, content.size(), to, &size,
                                      bytes.size()),
              LZMA_OK);
  } else {
    auto room = static_cast<unsigned>(bytes.size());
    BZ2_bzBuffToBuffCompress(bytes.data(), &room, content.data(), content.size(), 1, 0, 0);
    size = room;
  }
  return bytes.substr(0, size);
}

// An archive of one file, as libarchive names its formats and filters.
std::string Archived(const char* format, const char* filter = nullptr) {
  std::string bytes(20'000, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_by_name(writer, format);
  if (filter != nullptr) archive_write_add_filter_by_name(writer, filter);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  archive_entry* entry = archive_entry_new();
  archive_entry_set_filetype(entry, AE_IFREG);
  archive_entry_set_pathname(entry, "a.txt");
  archive_entry_set_size(entry, 4);
  archive_write_header(writer, entry);
  archive_write_data(writer, "text", 4);
  archive_entry_free(entry);
  archive_write_free(writer);
  return bytes.substr(0, used);
}

class InputFiles : public testing::Test {
 protected:
  // The name says nothing of the format.
  std::string Content(std::string_view bytes) const {
    std::filesystem::remove(folder / "input.txt");  // Some file systems sync a replaced file.
    InputFile file(folder.Write("input.txt", bytes));
    std::string content;
    for (std::string_view block; !(block = file.Read()).empty();) content += block;
    EXPECT_EQ(file.Read(), "");
    EXPECT_EQ(file.stored_bytes_read(), std::ssize(bytes));
    return content;
  }

  ScratchFolder folder;
};

class CompressedInput : public InputFiles, public testing::WithParamInterface<const char*> {
 protected:
  static std::string Pack(const std::string& content) { return Member(GetParam(), content); }
};

TEST_P(CompressedInput, ReadsEveryMemberAndSkipsPadding) {
  const std::string large = MadeUpText(600'000), zeros(70'001, '\0');
  EXPECT_TRUE(Content(Pack("a") + Pack("") + zeros + Pack(large) + '\0' + Pack("b") + zeros) ==
              "a" + large + "b");
  EXPECT_EQ(Content(Pack("")), "");
  // A member's magic bytes may lie on both sides of a block's end.
  for (size_t start = 65'528; start <= 65'537; ++start) {
    std::string first = Pack("a");
    first.resize(start);
    EXPECT_EQ(Content(first + Pack("b")), "ab") << start;
  }
}

TEST_P(CompressedInput, NoFlippedBitChangesTheContent) {
  const std::string text = MadeUpText(200).substr(0, 200), second = Pack(text);
  const std::string whole = Pack("a") + second;
  for (size_t place = whole.size() - second.size(); place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << place % 8));
    try {
      EXPECT_EQ(Content(damaged), "a" + text) << place;  // Some bits, as of a time, mean nothing.
    } catch (const Error& error) {
      EXPECT_THAT([&] { throw error; }, IsRejected("input.txt", "damaged")) << place;
    }
  }
}

TEST_P(CompressedInput, RefusesACutAnywhereInAMember) {
  const std::string first = Pack("a"), second = Pack("some more text");
  for (size_t kept = 1; kept < second.size(); ++kept) {
    EXPECT_THAT([&] { Content(first + second.substr(0, kept)); },
                IsRejected("input.txt", "truncated"))
        << kept;
  }
}

TEST_P(CompressedInput, RefusesBytesLeftOver) {
  const std::string member = Pack("a");
  const std::string other = Member(GetParam() == "xz"s ? "gzip" : "xz", "b");
  for (const std::string& rest : {"\n"s, "appended text"s, other}) {
    EXPECT_THAT([&] { Content(member + rest); },
                IsRejected("input.txt", "byte " + std::to_string(member.size()), GetParam()));
  }
  EXPECT_THAT([&] { Content(member + std::string(100'000, '\0') + "x"); }, IsRejected("input.txt"));
}

TEST_P(CompressedInput, UndoesEachOfSeveralCompressions) {
  EXPECT_EQ(Content(Member("gzip", Pack("text"))), "text");
  EXPECT_THAT([&] { Content(Pack(Member("gzip", "text") + "x")); }, IsRejected("input.txt"));
  EXPECT_THAT([&] { Content(Pack(Pack(Pack(Pack(Pack("text")))))); }, IsRejected("times over"));
}

INSTANTIATE_TEST_SUITE_P(Formats, CompressedInput, testing::Values("gzip", "zstd", "xz", "bzip2"),
                         [](const auto& test) { return test.param; });

TEST_F(InputFiles, ReadZstdWithTheLargestWindowAndSkippableFrames) {
  // By RFC 8878, this is a frame with a window of 2^31 bytes and one raw block.
  const std::string long_frame = "\x28\xb5\x2f\xfd\x00\xa8\x21\x00\x00text"s;
  const std::string skippable = "\x50\x2a\x4d\x18\x04\0\0\0size"s;
  EXPECT_EQ(Content(skippable + long_frame + skippable + Member("zstd", "!")), "text!");
}

TEST_F(InputFiles, LeaveOtherBytesAsTheyAre) {
  for (const std::string& text : {""s, "\0\0a"s, "BZh, said the bee"s, "PK"s, MadeUpText(140'000),
                                  std::string(256, ' ') + "mustard"}) {
    EXPECT_TRUE(Content(text) == text) << text.substr(0, 20);
  }
}

TEST_F(InputFiles, NameWhatTheyDoNotRead) {
  const auto expect = [&](const std::string& bytes, const char* name) {
    EXPECT_THAT([&] { Content(bytes); }, IsRejected("input.txt is", name));
  };
  for (const char* format : {"pax", "gnutar"}) {
    expect(Archived(format), "tar archive");
    expect(Member("gzip", Archived(format)), "tar archive");
  }
  expect(Archived("zip"), "zip archive");
  expect(Archived("7zip"), "7z archive");
  for (const char* filter : {"lz4", "lzip", "lzma", "compress"}) {
    expect(Archived("raw", filter), filter);
  }
  expect("%PDF-1.4\n", "PDF");
  expect("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer");
  EXPECT_THAT([&] { InputFile(folder / "absent"); }, IsRejected("absent"));
  EXPECT_THAT([&] { InputFile(folder.path()); }, IsRejected("directory"));
}

}  // namespace
}  // namespace starmoe
