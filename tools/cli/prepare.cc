#include "data/text/prepare.h"

#include <future>

#include "data/text/shard_record.h"
#include "engine/base/error.h"
#include "recipes/model/stored_model.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {

int RunPrepare(const PrepareArguments& arguments) {
  for (const std::string& file : {arguments.out + ".bin", arguments.out + ".idx"}) {
    if (arguments.overwrite || !std::filesystem::exists(file)) continue;
    Reject("{} exists; give --overwrite to replace it", file);
  }
  const std::unique_ptr<Tokenizer> tokenizer = OpenTokenizer(arguments.tokenizer);
  // This decodes every id, for which there is a core to spare while the first text is read.
  auto identity =
      std::async(std::launch::async, [&] { return IdentityOf(*tokenizer, arguments.tokenizer); });
  const PrepareSummary summary =
      PrepareTokens(arguments.inputs, *tokenizer, arguments.out, !arguments.no_end_of_text,
                    {arguments.text_field, arguments.encoding});
  WriteShardRecord(arguments.out, identity.get());
  if (arguments.json) {
    PrintJson({{"documents", summary.documents},
               {"tokens", summary.tokens},
               {"skipped_rows", summary.skipped_rows}});
  } else {
    fmt::print("{0} documents, {1} tokens: {2}.bin and {2}.idx\n", summary.documents,
               summary.tokens, arguments.out);
  }
  return 0;
}

}  // namespace starmoe::cli
