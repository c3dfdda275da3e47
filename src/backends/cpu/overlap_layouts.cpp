#include "backends/cpu/overlap_layouts.h"

namespace planish::cpu {

const OverlapTaps& OverlapTaps::of(int density) {
  static const auto all = [] {
    std::array<OverlapTaps, OverlapCode::kDensest - OverlapCode::kSparsest + 1> made{};
    for (int next = OverlapCode::kSparsest; OverlapTaps & taps : made) {
      const OverlapCode& code = OverlapCode::of(next++);
      for (int phase = 0; phase < code.density; ++phase)
        for (int tap = 0; tap < OverlapCode::kTaps; ++tap)
          for (int entry = 0; entry < OverlapCode::kEntries; ++entry)
            taps.floats[phase][tap][entry] = taps.bytes[phase][tap][entry] = code.book(phase)[entry][tap];
    }
    return made;
  }();
  return all.at(density - OverlapCode::kSparsest);
}

}  // namespace planish::cpu
