// Profiles through the library's interface, and --tune from end to end.

#include "ops/profile.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "conformance/harness/calls.h"
#include "conformance/harness/tester.h"
#include "selftest/tests/program.h"
#include "selftest/tune/classes.h"

namespace selftest {
namespace {

using conformance::Device;
using rowpool::Choices;
using rowpool::Setting;

std::string replaced(std::string text, const std::string& old_part, const std::string& new_part) {
  for (size_t at = 0; (at = text.find(old_part, at)) != std::string::npos; at += new_part.size()) {
    text.replace(at, old_part.size(), new_part);
  }
  return text;
}

// On the first GPU.
class Profile : public testing::Test {
 protected:
  void SetUp() override {
    for (const Device& found : conformance::all_devices()) {
      if (!found.is_cpu() && found.index == 0) device = found;
    }
    if (device.is_cpu()) GTEST_SKIP() << "only a GPU has settings";
    site = open_site(device);
    target = {device.backend_name, rowpool_context_device_name(context_of(*site)),
              settings_of(device)};
    for (const Setting& setting : target.settings) {
      least.push_back(setting.values.front());
      greatest.push_back(setting.values.back());
    }
    std::filesystem::create_directories(folder);
  }

  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string write(const std::string& text) const {  // NOLINT(modernize-use-nodiscard)
    std::filesystem::remove(path);
    std::ofstream(path) << text;
    return path;
  }

  // Returns the refusal, if there is one.
  [[nodiscard]] std::string load_file(const std::string& file) const {
    const rowpool_status status = rowpool_context_load_profile(context_of(*site), file.c_str());
    EXPECT_TRUE(status == ROWPOOL_OK || status == ROWPOOL_INVALID_ARGUMENT);
    return status == ROWPOOL_OK ? "" : rowpool_last_error();
  }
  [[nodiscard]] std::string load(const std::string& text) const { return load_file(write(text)); }
  [[nodiscard]] std::string text_of(const Choices& choices) const {
    return rowpool::format_profile(choices, target);
  }

  static void expect_says(const std::string& message, const std::string& part) {
    EXPECT_NE(message.find(part), std::string::npos) << "'" << message << "' lacks: " << part;
  }

  // Its fingerprint, and the library's log.
  static std::pair<size_t, std::string> observe(const Workload& workload) {
    testing::internal::CaptureStderr();
    const size_t fingerprint = workload.fingerprint();
    return {fingerprint, testing::internal::GetCapturedStderr()};
  }

  Device device{ROWPOOL_BACKEND_CPU, 0, "cpu"};
  std::shared_ptr<Site> site;
  rowpool::ProfileTarget target;
  Choices least, greatest;
  std::string folder = testing::TempDir() + "rowpool-profile-" + std::to_string(getpid());
  std::string path = folder + "/card.txt";
};

TEST_F(Profile, EverySettingReachesTheLaunchAndChangesNoBit) {
  ASSERT_STREQ(std::getenv("ROWPOOL_LOG"), "1") << "the test reads the library's log";
  size_t covered = 0;
  for (const ShapeClass& shape : classes_of(device)) {
    const std::unique_ptr<Workload> workload = shape.make_workload(*site);
    ASSERT_EQ(rowpool_context_load_profile(context_of(*site), nullptr), ROWPOOL_OK);
    const auto [expected, rules_log] = observe(*workload);
    for (const size_t index : shape.select(target.settings)) {
      const Setting& setting = target.settings[index];
      std::set<std::string> logs;
      for (const int32_t value : setting.values) {
        Choices choices(least.size(), rowpool::kByRule);
        choices[index] = value;
        ASSERT_EQ(load(text_of(choices)), "");
        const auto [fingerprint, log] = observe(*workload);
        EXPECT_EQ(fingerprint, expected) << setting.name << ' ' << value;
        logs.insert(log);
      }
      // The emulator's small update has too few tiles to limit.
      const bool is_idle = setting.name == "update.small.finishing_blocks";
      EXPECT_TRUE(logs.size() > 1 || is_idle) << setting.name;
      EXPECT_TRUE(logs.count(rules_log) == 1 || device.is_card()) << setting.name;
      ++covered;
    }
  }
  EXPECT_EQ(covered, target.settings.size());
}

TEST_F(Profile, OfTheEnvironmentChangesNoBitOfAnUnevenStep) {
  const conformance::Tester tester = conformance::Tester(device)
                                         .table(300, 72)
                                         .table(7, 9, ROWPOOL_FLOAT16)
                                         .jagged(device.resident_threads() / 30, 7)
                                         .weighted()
                                         .inexact()
                                         .adagrad();
  const conformance::Outcome expected = tester.check();
  for (const Choices& choices : {least, greatest}) {
    // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs.
    setenv("ROWPOOL_PROFILE", write(text_of(choices)).c_str(), 1);
    testing::internal::CaptureStderr();
    const conformance::Outcome outcome = tester.check();
    expect_says(testing::internal::GetCapturedStderr(), "follows " + path);
    unsetenv("ROWPOOL_PROFILE");
    // NOLINTEND(concurrency-mt-unsafe)
    EXPECT_TRUE(conformance::same_bits(outcome.outputs, expected.outputs));
    EXPECT_TRUE(conformance::same_bits(outcome.parameters, expected.parameters));
  }
}

TEST_F(Profile, ReadsTheSameHoweverItWasSaved) {
  const std::string text = text_of(least);
  for (const std::string& saved :
       {text, replaced(text, "\n", "\r\n"), "\xEF\xBB\xBF" + text, text.substr(0, text.size() - 1),
        replaced(text, "\n", " \t\n\n  # A remark.\n  "),
        replaced(text, "tile_bytes ", "tile_bytes\t"),
        replaced(text, "in_flight ", "in_flight\t ")}) {
    EXPECT_EQ(load(saved), "");
    EXPECT_EQ(rowpool::read_profile(path, target), least);
  }
}

TEST_F(Profile, IsRefusedByName) {
  const std::string text = text_of(least);
  const std::string& name = target.settings[0].name;
  const std::string line = name + ' ' + std::to_string(least[0]) + '\n';
  const std::pair<std::string, std::string> refusals[] = {
      {"", "it ends before its 'rowpool-profile' line"},
      {"{\x01}", "line 1: expected 'rowpool-profile 1', but found '{?}'"},
      {replaced(text, "profile 1", "profile 2"), "line 1: it is for format version '2', not '1'"},
      {replaced(text, "backend ", "backend x"), "line 2: it is for the back end 'x"},
      {replaced(text, target.device, "Abacus"), "the device 'Abacus', not '" + target.device + "'"},
      {replaced(text, name, "warp.speed"), "line 4: this back end has no setting 'warp.speed'"},
      {replaced(text, line, name + " 3\n"), name + " is '3'; it must be one of "},
      {replaced(text, line, name + " 0\n"), name + " is '0'"},
      {replaced(text, line, name + " 65536\n"), name + " is '65536'"},
      {replaced(text, line, name + "\n"), name + " is ''"},
      {replaced(text, line, line + line), "line 5: " + name + " is set twice"},
      {text + line, "follows 'end'"},
      {std::string("\xFF\xFEr\0o\0", 6), "UTF-16"},
      {text + std::string(1 << 16, '\n'), "more than 65536 bytes"}};
  for (const auto& [damaged, cause] : refusals) {
    const std::string message = load(damaged);
    expect_says(message, cause);
    expect_says(message, "profile '" + path + "'");
  }
  for (size_t length = 0; length + 1 < text.size(); ++length) {
    EXPECT_NE(load(text.substr(0, length)), "") << length;
  }
  expect_says(load_file(folder + "/missing"), "No such file");
  expect_says(load_file(folder), "Is a directory");
  expect_says(load_file("/dev/zero"), "more than 65536 bytes");
}

TEST_F(Profile, WithRandomDamageIsLoadedOrRefusedByItsPath) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const std::string sound = text_of(greatest);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = sound;
    for (int edit = 0; edit <= trial % 4; ++edit) {
      const size_t place = random() % text.size();
      const size_t removed = random() % 4;
      const size_t added = random() % 24;
      const auto byte = static_cast<char>(trial % 2 == 0 ? random() : sound[place % sound.size()]);
      text.replace(place, removed, added, byte);
    }
    const std::string refusal = load(text);
    if (refusal.empty()) continue;
    expect_says(refusal, path);
    ++refused;
  }
  EXPECT_GT(refused, 1000);
}

TEST_F(Profile, ThatIsRefusedChangesNothing) {
  const std::unique_ptr<Workload> workload = classes_of(device)[0].make_workload(*site);
  ASSERT_EQ(load(text_of(least)), "");
  const std::string log = observe(*workload).second;
  EXPECT_NE(load(replaced(text_of(greatest), "\nend\n", "\n")), "");
  EXPECT_EQ(observe(*workload).second, log);
  ASSERT_EQ(load(text_of(greatest)), "");
  EXPECT_NE(observe(*workload).second, log);
}

TEST_F(Profile, IsTunedFromAnotherWhoseOtherClassesStay) {
  const std::string start = "ROWPOOL_LOG=0 ROWPOOL_PROFILE=" + write(text_of(least));
  const std::vector<ShapeClass> classes = classes_of(device);
  const Ran ran = run_program(
      "--tune " + path + " --filter " + classes.front().name + " --filter " + classes.back().name,
      start);
  ASSERT_EQ(ran.status, 0) << ran.output;
  EXPECT_EQ(load_file(path), "");
  Choices tuned = rowpool::read_profile(path, target);
  for (const ShapeClass& shape : {classes.front(), classes.back()}) {
    const std::vector<size_t> own = shape.select(target.settings);
    const int32_t first = tuned[own[0]];
    EXPECT_TRUE(ran.says('^' + shape.name + "( +[0-9]+\\.[0-9]+){4} +" +
                         (first == rowpool::kByRule
                              ? "rules"
                              : "tuned +[a-z_]+=" + std::to_string(first) + "( |$)")));
    for (const size_t index : own) tuned[index] = least[index];
  }
  EXPECT_EQ(tuned, least);
  EXPECT_FALSE(std::filesystem::exists(path + ".part"));
}

TEST_F(Profile, TuningNamesWhatStopsIt) {
  const auto expect_stop = [](const Ran& ran, const std::string& cause) {
    EXPECT_EQ(ran.status, 2);
    EXPECT_TRUE(ran.says(cause));
  };
  expect_stop(run_program("--tune " + folder), "not a plain file");
  expect_stop(run_program("--tune " + folder + "/missing/card.txt"), "cannot write");
  expect_stop(run_program("--filter nothing --tune " + path), "matches none of: gather");
  const std::string other = write(replaced(text_of(least), target.device, "Abacus"));
  for (const std::string& arguments : {"--tune " + path, std::string("--filter Traits")}) {
    expect_stop(run_program(arguments, "ROWPOOL_PROFILE=" + other), "ROWPOOL_PROFILE: .*'Abacus'");
  }
}

TEST(ProfileOnACpu, IsUnsupported) {
  const Device device = conformance::all_devices().front();
  if (!device.is_cpu()) GTEST_SKIP() << "this build has no CPU back end";
  EXPECT_EQ(rowpool_context_load_profile(conformance::make_context(device).get(), "card.txt"),
            ROWPOOL_UNSUPPORTED);
  EXPECT_TRUE(run_program("--device cpu0 --tune card.txt").says("a CPU has no settings"));
  EXPECT_EQ(
      run_program("--device cpu0 --filter Remapping.MayPrune", "ROWPOOL_PROFILE=missing").status,
      0);
}

// Stored profiles depend on these.
TEST(Settings, KeepTheirNamesAndValues) {
  const auto list = [](const char* backend) {
    std::string text;
    for (const Setting& setting : settings_of({ROWPOOL_BACKEND_GPU, 0, backend})) {
      text += setting.name + ' ' + std::to_string(setting.values.front()) + '-' +
              std::to_string(setting.values.back()) + ' ';
    }
    return text;
  };
  EXPECT_EQ(list("cuda"),
            "gather.small.in_flight 1-8 gather.medium.in_flight 1-8 gather.large.in_flight 1-8 "
            "rope.small.in_flight 1-4 rope.medium.in_flight 1-4 rope.large.in_flight 1-4 "
            "pool.single.wide_bags 1-4 pool.short.wide_bags 1-4 pool.long.wide_bags 1-4 "
            "pool.single.narrow_bags 1-4 pool.short.narrow_bags 1-4 pool.long.narrow_bags 1-4 "
            "copy.narrow.block_bytes 2048-65536 copy.wide.block_bytes 4096-262144 "
            "update.small.sharing_blocks 1-32 update.large.sharing_blocks 1-32 "
            "update.small.finishing_blocks 1-16 update.large.finishing_blocks 1-16 ");
  EXPECT_EQ(list("bang"),
            "gather.narrow.tile_bytes 2048-49152 gather.wide.tile_bytes 2048-49152 "
            "rope.narrow.tile_elements 512-8192 rope.wide.tile_elements 512-8192 "
            "pool.narrow.tile_elements 256-4096 pool.wide.tile_elements 256-4096 "
            "update.narrow.tile_elements 256-4096 update.wide.tile_elements 256-4096 ");
}

}  // namespace
}  // namespace selftest
