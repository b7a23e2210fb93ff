#include <gtest/gtest.h>

#include "tests/support/program.h"

namespace starmoe {
namespace {

using nlohmann::json;

class Selftest : public testing::Test {
 protected:
  Workspace work;
};

TEST_F(Selftest, TheCpusGradientsAreTheReferences) {
  Arguments command = {"selftest", "--device", "cpu", "--family", "gradients"};
  if (kSanitized) command.emplace_back("--quick");
  const json report = work.RunForJson(command);
  EXPECT_EQ(report["passed"], kSanitized ? 15 : 18);
  EXPECT_GT(report["worst"]["Gradients"], 0) << "it was compared with itself";
}

TEST_F(Selftest, ChecksARecipesOwnModel) {
  const json report = work.RunForJson({"selftest", "--recipe", "tiny.yaml", "precision=fp32",
                                       "model.moe.capacity_factor=0.8", "data.train=[gone]"});
  EXPECT_EQ(report["passed"], 1);
  EXPECT_TRUE(report["implementations"].contains("Gradients_recipe_fp32"));
  EXPECT_GT(report["worst"]["Gradients"], 0) << "it was compared with itself";
}

TEST_F(Selftest, ListsItsFamiliesWithoutADevice) {
  const json families =
      work.RunForJson({"selftest", "--list", "--device", "cuda", "--ranks", "2"})["families"];
  for (const char* name : {"collectives", "grouped_gemm", "attention", "gradients", "training"}) {
    EXPECT_FALSE(families.value(name, json::array()).empty()) << name;
  }
}

TEST_F(Selftest, RefusesWhatItCannotCheck) {
  EXPECT_THAT(work.Run({"selftest", "--family", "gradient"}), Exits(2, "'gradients'"));
  EXPECT_THAT(work.Run({"selftest", "--only", "Nothing"}), Exits(2, "Nothing"));
  EXPECT_THAT(work.Run({"selftest", "cuda.cutlas=false"}), Exits(2, "cuda.cutlas"));
  EXPECT_THAT(work.Run({"selftest", "--device", "cpu", "--recipe", "bench_182m"}),
              Exits(2, "reference back end", "model.layers"));
}

TEST_F(Selftest, ABuildWithoutCudaSaysHowToGetIt) {
  namespace fs = std::filesystem;
  fs::create_directory(work / "bare");
  for (const auto& entry : fs::directory_iterator(ProgramPath().parent_path())) {
    const std::string name = entry.path().filename();
    if (name == "starmoe" || name.starts_with("libstarmoe.so.")) {
      fs::copy_file(entry.path(), work / "bare" / name);
    }
  }
  const std::string use_the_copy = R"(shift; set -- bare/starmoe "$@")";
  for (const Arguments& command :
       {Arguments{"train", "tiny.yaml", "device=cuda"}, {"selftest", "--device", "cuda"}}) {
    EXPECT_THAT(work.Run(command, use_the_copy),
                Exits(2, "no CUDA back end", "tools/build -DCMAKE_CUDA_ARCHITECTURES=90"));
  }
}

}  // namespace
}  // namespace starmoe
