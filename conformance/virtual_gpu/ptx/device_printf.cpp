#include "conformance/virtual_gpu/ptx/device_printf.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <string_view>

#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {
namespace {

constexpr int kMaxWidth = 4096;

class Formatter {
 public:
  Formatter(const DeviceReader& read, std::string_view format, Address arguments)
      : read_(read), rest_(format), next_(arguments) {}

  Printed run() {
    while (!rest_.empty()) {
      const std::size_t plain = std::min(rest_.find('%'), rest_.size());
      printed_.text += rest_.substr(0, plain);
      rest_.remove_prefix(plain);
      if (!rest_.empty()) convert();
    }
    return printed_;
  }

 private:
  std::string_view take_any_of(std::string_view characters) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(characters));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  U64 next_argument(std::size_t size) {
    next_ = align_up(next_, size) + size;
    ++printed_.arguments;
    return read_(next_ - size, size);
  }

  int take_width() {
    if (accept('*')) return std::clamp(static_cast<S32>(next_argument(4)), -kMaxWidth, kMaxWidth);
    int width = 0;
    for (const char digit : take_any_of("0123456789")) {
      width = std::min(10 * width + (digit - '0'), kMaxWidth);
    }
    return width;
  }

  // The host's printf only ever sees a conversion rebuilt from known parts.
  void convert() {
    const std::string_view whole = rest_;
    accept('%');
    const std::string head = "%" + std::string(take_any_of("-+ #0")) + "*.*";
    const int width = take_width();
    const int precision = accept('.') ? take_width() : -1;
    const std::string_view length = take_any_of("hljzt");
    const char kind = rest_.empty() ? '\0' : rest_.front();
    accept(kind);
    const auto append = [&](const std::string& tail, auto value) {
      const std::string format = head + tail;
      std::string text(std::snprintf(nullptr, 0, format.c_str(), width, precision, value), '\0');
      std::snprintf(text.data(), text.size() + 1, format.c_str(), width, precision, value);
      printed_.text += text;
    };
    const auto is_one_of = [&](std::string_view kinds) { return kinds.find(kind) != kinds.npos; };
    if (is_one_of("diuoxXc")) {
      if (length.find_first_not_of('h') != length.npos && kind != 'c') {
        return append({'l', 'l', kind}, static_cast<unsigned long long>(next_argument(8)));
      }
      const std::string narrowing(kind == 'c' ? "" : length.substr(0, 2));
      append(narrowing + kind, static_cast<U32>(next_argument(4)));
    } else if (is_one_of("fFeEgGaA")) {
      append({kind}, std::bit_cast<double>(next_argument(8)));
    } else if (kind == 'p') {
      printed_.text += "0x";
      append("llx", static_cast<unsigned long long>(next_argument(8)));
    } else if (kind == 's') {
      const Address address = next_argument(8);
      append("s", address == 0 ? "(null)" : read_string(read_, address).c_str());
    } else {
      printed_.text += kind == '%' ? "%" : whole.substr(0, whole.size() - rest_.size());
    }
  }

  const DeviceReader& read_;
  std::string_view rest_;
  Address next_;
  Printed printed_;
};

}  // namespace

std::string read_string(const DeviceReader& read, Address address) {
  std::string text;
  while (const auto c = static_cast<char>(read(address++, 1))) text += c;
  return text;
}

Printed device_printf(const DeviceReader& read, Address format, Address arguments) {
  return Formatter(read, read_string(read, format), arguments).run();
}

}  // namespace lockstep::ptx
