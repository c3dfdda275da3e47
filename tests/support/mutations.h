#pragma once

#include <random>
#include <string>

namespace planish {

/// Calls `visit` with copies of a file that are cut short, or have a few of their first `span` bytes changed.
template <class Visit>
void for_each_mutation(const std::string& sound, size_t span, int count, const Visit& visit) {
  std::mt19937 random(1);
  for (int round = 0; round < count; ++round) {
    std::string damaged = sound;
    if (round % 8 == 0) damaged.resize(random() % (round % 16 ? span : sound.size()));
    for (uint32_t left = round % 8 ? 1 + random() % 3 : 0; left > 0; --left) {
      char& byte = damaged[random() % span];
      const uint32_t kind = random() % 4;
      byte = static_cast<char>(kind == 0 ? 0xff : kind == 1 ? 0 : kind == 2 ? byte + 1 : random());
    }
    visit(damaged);
  }
}

}  // namespace planish
