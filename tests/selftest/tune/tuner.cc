#include "selftest/tune/tuner.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>

#include "ops/profile.h"
#include "selftest/tune/classes.h"
#include "selftest/tune/search.h"

namespace selftest {
namespace {

using conformance::Device;
namespace fs = std::filesystem;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The profile in the making. It lies beside the result, and replaces it only when it is done.
class Draft {
 public:
  Draft(const std::string& path, rowpool::ProfileTarget target)
      : result_(fs::weakly_canonical(path)),
        draft_(result_.string() + ".part"),
        target_(std::move(target)) {
    if (fs::exists(result_) && !fs::is_regular_file(result_)) {
      throw std::invalid_argument("--tune is '" + path + "', which is not a plain file");
    }
  }
  ~Draft() {
    std::error_code ignored;
    fs::remove(draft_, ignored);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void load(const Choices& choices, rowpool_context* context) const {
    fs::remove(draft_);  // Overwriting it would wait for the disk.
    std::ofstream file(draft_);
    file << rowpool::format_profile(choices, target_);
    file.close();
    if (!file) throw std::runtime_error("cannot write '" + draft_.string() + "'");
    conformance::require_ok(rowpool_context_load_profile(context, draft_.c_str()));
  }

  // What was loaded last.
  void publish() const { fs::rename(draft_, result_); }

 private:
  fs::path result_;
  fs::path draft_;
  rowpool::ProfileTarget target_;
};

class Tuner {
 public:
  Tuner(const Device& device, const std::string& path)
      : device_(device),
        site_(open_site(device)),
        target_{device.backend_name, rowpool_context_device_name(context_of(*site_)),
                settings_of(device)},
        draft_(path, target_),
        choices_(target_.settings.size(), rowpool::kByRule) {
    const char* start = std::getenv("ROWPOOL_PROFILE");
    const bool has_start = start != nullptr && *start != '\0';
    if (has_start) choices_ = rowpool::read_profile(start, target_);
    load(choices_);
    std::cout << "Tuning " << name_of(device) << " (" << target_.device << "), from "
              << (has_start ? start : "the rules") << ". Microseconds a call:\n\n"
              << "class               start       rules       tuned  tuned/rules  kept   found\n";
  }

  void tune_class(const ShapeClass& shape) {
    const std::unique_ptr<Workload> workload = shape.make_workload(*site_);
    const std::vector<size_t> own = shape.select(target_.settings);
    const Choices rules = with_rules(choices_, own);
    load(rules);
    const size_t expected = workload->fingerprint();
    const int calls = count_calls(*workload);
    const Bench bench{[&](const Choices& choices) {
                        load(choices);
                        return make_timer(*workload, calls, choices);
                      },
                      device_.is_card() ? 25 : 5};
    const Tuned tuned = search(target_.settings, own, choices_, bench);
    print(shape, own, tuned);
    load(tuned.found);
    if (workload->fingerprint() != expected) {
      throw std::runtime_error("the settings of " + shape.name + " changed a result: a bug");
    }
    choices_ = tuned.is_kept ? tuned.found : rules;
  }

  void publish() const {
    load(choices_);
    draft_.publish();
  }

 private:
  void load(const Choices& choices) const { draft_.load(choices, context_of(*site_)); }

  // `choices` are loaded. A graph keeps their launches, and leaves the host's time out.
  [[nodiscard]] Timer make_timer(const Workload& workload, int calls,
                                 const Choices& choices) const {
    std::function<void()> run = [&workload, calls] {
      for (int call = 0; call < calls; ++call) workload.run();
    };
    if (device_.is_card()) {
      run = device_.capture(stream_of(*site_), run);
      run();  // The first replay uploads the graph.
    }
    return [this, run, calls, choices] {
      if (!device_.is_card()) load(choices);
      device_.wait();
      const double seconds = seconds_of([&] {
        run();
        device_.wait();
      });
      return seconds / calls;
    };
  }

  // Enough in a sample that the launch of the graph and the wait for it do not count.
  [[nodiscard]] int count_calls(const Workload& workload) const {
    constexpr double kSampleSeconds = 1e-3;
    constexpr int kTrialCalls = 16;
    constexpr double kMostCalls = 400;
    if (!device_.is_card()) return 1;
    const Timer timer = make_timer(workload, kTrialCalls, choices_);
    const double each = std::min({timer(), timer(), timer()});
    return static_cast<int>(std::min((kSampleSeconds / each) + 1, kMostCalls));
  }

  void print(const ShapeClass& shape, const std::vector<size_t>& own, const Tuned& tuned) const {
    std::cout << std::left << std::setw(13) << shape.name << std::right << std::fixed
              << std::setprecision(2);
    for (const double seconds : {tuned.start_seconds, tuned.rule_seconds, tuned.found_seconds}) {
      std::cout << std::setw(12) << seconds * 1e6;
    }
    std::cout << std::setw(13) << std::setprecision(3) << tuned.found_seconds / tuned.rule_seconds
              << (tuned.is_kept ? "  tuned " : "  rules ");
    for (const size_t setting : own) {
      std::cout << ' ' << target_.settings[setting].name.substr(shape.name.size() + 1) << '='
                << tuned.found[setting];
    }
    std::cout << '\n' << std::flush;
  }

  Device device_;
  std::shared_ptr<Site> site_;
  rowpool::ProfileTarget target_;
  Draft draft_;
  Choices choices_;
};

}  // namespace

void tune(const Options& options) {
  const Device device = choose_device(options);
  if (device.is_cpu()) throw std::invalid_argument("--tune needs a GPU: a CPU has no settings");
  std::vector<ShapeClass> selected;
  std::string names;
  for (const ShapeClass& shape : classes_of(device)) {
    if (options.selects(shape.name)) selected.push_back(shape);
    names += ' ' + shape.name;
  }
  if (selected.empty()) throw std::invalid_argument("--filter matches none of:" + names);
  if (options.lists) {
    for (const ShapeClass& shape : selected) std::cout << shape.name << '\n';
    return;
  }
  const double seconds = seconds_of([&] {
    Tuner tuner(device, options.profile);
    for (const ShapeClass& shape : selected) tuner.tune_class(shape);
    tuner.publish();
  });
  std::cout << "\nWrote " << options.profile << " in " << std::setprecision(1) << seconds
            << " seconds.\n";
}

}  // namespace selftest
