#include "ops/profile.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "ops/arguments.h"

namespace rowpool {
namespace {

constexpr std::string_view kTitle = "rowpool-profile";
constexpr std::string_view kVersion = "1";
constexpr size_t kMostBytes = 1 << 16;
constexpr std::string_view kBlanks = " \t\r";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

// Fit for a message, whatever the file holds.
std::string quote(std::string_view text) {
  constexpr size_t kMostShown = 80;
  std::string shown(text.substr(0, kMostShown));
  std::replace_if(shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return concat('\'', shown, text.size() > kMostShown ? "...'" : "'");
}

// Goes through the lines that are neither blank nor comments. Each is a key and a value.
class Lines {
 public:
  explicit Lines(std::string_view text) : rest_(text) {}

  bool advance() {
    while (!rest_.empty()) {
      const size_t length = std::min(rest_.find('\n'), rest_.size());
      line_ = trimmed(rest_.substr(0, length));
      rest_.remove_prefix(std::min(length + 1, rest_.size()));
      ++number_;
      if (!line_.empty() && line_[0] != '#') return true;
    }
    return false;
  }

  [[nodiscard]] std::string_view line() const { return line_; }
  [[nodiscard]] std::string_view key() const {
    return line_.substr(0, line_.find_first_of(kBlanks));
  }
  [[nodiscard]] std::string_view value() const { return trimmed(line_.substr(key().size())); }

  template <class... Parts>
  void check(bool valid, const Parts&... message) const {
    require(valid, "line ", number_, ": ", message...);
  }

  void expect_header(std::string_view name, std::string_view wanted, const char* meaning) {
    require(advance(), "it ends before its '", name, "' line");
    check(key() == name, "expected '", name, ' ', wanted, "', but found ", quote(line_));
    check(value() == trimmed(wanted), "it is for ", meaning, ' ', quote(value()), ", not ",
          quote(wanted), "; make another with rowpool-selftest --tune");
  }

 private:
  std::string_view rest_;
  std::string_view line_;
  int number_ = 0;
};

void take_setting(const Lines& lines, const Settings& settings, Choices& choices) {
  const auto setting = std::find_if(settings.begin(), settings.end(), [&](const Setting& known) {
    return known.name == lines.key();
  });
  lines.check(setting != settings.end(), "this back end has no setting ", quote(lines.key()));
  int32_t& choice = choices[setting - settings.begin()];
  lines.check(choice == kByRule, setting->name, " is set twice");
  std::string legal;
  for (const int32_t value : setting->values) {
    if (lines.value() == std::to_string(value)) choice = value;
    legal += concat(legal.empty() ? "" : ", ", value);
  }
  lines.check(choice != kByRule, setting->name, " is ", quote(lines.value()),
              "; it must be one of ", legal);
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

std::string read_text(const std::string& path) {
  const auto check = [](bool succeeded) {
    const int cause = errno;
    require(succeeded, "it cannot be read: ", std::generic_category().message(cause));
  };
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  check(file != nullptr);
  std::string text(kMostBytes + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  check(std::ferror(file.get()) == 0);
  require(text.size() <= kMostBytes, "it has more than ", kMostBytes, " bytes");
  return text;
}

}  // namespace

Choices parse_profile(std::string_view text, const ProfileTarget& target) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  require(text.find('\0') == std::string_view::npos,
          "it has zero bytes, as UTF-16 does; a profile is UTF-8 text");
  if (starts_with(text, kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Lines lines(text);
  lines.expect_header(kTitle, kVersion, "format version");
  lines.expect_header("backend", target.backend, "the back end");
  lines.expect_header("device", target.device, "the device");
  Choices choices(target.settings.size(), kByRule);
  for (;;) {
    require(lines.advance(), "it is cut short: it has no 'end' line");
    if (lines.line() == "end") break;
    take_setting(lines, target.settings, choices);
  }
  const bool has_more = lines.advance();
  lines.check(!has_more, quote(lines.line()), " follows 'end'");
  return choices;
}

Choices read_profile(const std::string& path, const ProfileTarget& target) {
  return within([&] { return parse_profile(read_text(path), target); }, "profile '", path, '\'');
}

std::string format_profile(const Choices& choices, const ProfileTarget& target) {
  std::string text =
      concat(kTitle, ' ', kVersion, "\nbackend ", target.backend, "\ndevice ", target.device, '\n');
  for (size_t index = 0; index < choices.size(); ++index) {
    if (choices[index] == kByRule) continue;
    text += concat(target.settings[index].name, ' ', choices[index], '\n');
  }
  return text + "end\n";
}

}  // namespace rowpool
