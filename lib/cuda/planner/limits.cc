#include "cuda/planner/limits.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string>

namespace haste::cuda {
namespace {

struct Setting {
  std::string_view name;
  int Limits::* member;
  bool lowers;  // the setting can only lower the GPU's own value
};

constexpr Setting kSettings[] = {{"architecture", &Limits::architecture, false},
                                 {"hopper", &Limits::hopper, true},
                                 {"shared_bytes", &Limits::shared_bytes, true},
                                 {"multiprocessors", &Limits::multiprocessors, true},
                                 {"l2_bytes", &Limits::l2_bytes, true},
                                 {"team", &Limits::team, false},
                                 {"tiles", &Limits::tiles, false},
                                 {"rows", &Limits::rows, false},
                                 {"lanes", &Limits::lanes, false},
                                 {"splits", &Limits::splits, false},
                                 {"multicast", &Limits::multicast, false}};

bool apply(Limits& limits, std::string_view name, std::string_view text) {
  if (name == "family") {
    limits.family =
        std::find(kFamilyNames.begin(), kFamilyNames.end(), text) - kFamilyNames.begin();
    return limits.family < int(kFamilyNames.size());
  }
  int value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0) return false;
  for (const Setting& setting : kSettings) {
    if (setting.name != name) continue;
    limits.*setting.member = setting.lowers ? std::min(limits.*setting.member, value) : value;
    return true;
  }
  return false;
}

}  // namespace

Limits restrict_limits(Limits limits, std::string_view settings) {
  while (!settings.empty()) {
    const std::string_view item = settings.substr(0, settings.find(','));
    const size_t sign = item.find('=');
    if (sign == item.npos || !apply(limits, item.substr(0, sign), item.substr(sign + 1))) {
      throw std::invalid_argument("'" + std::string(item) + "' is not a limit of the planner");
    }
    settings.remove_prefix(std::min(item.size() + 1, settings.size()));
  }
  if (limits.architecture != 90) limits.hopper = 0;
  if (limits.architecture < 90) std::fill_n(limits.clusters, kMaxCluster + 1, 0);
  return limits;
}

}  // namespace haste::cuda
