// The supported games. ALE's table of them is private to its file, hence the include.
#include "ale/emucore/MD5.hxx"
#include "ale/games/Roms.cpp"
#include "shim.h"

size_t ale_game_count() { return std::size(ale::roms); }

const char* ale_game_id(size_t game) { return ale::roms[game]->rom(); }

uint32_t ale_game_actions(size_t game) {
  uint32_t actions = 0;
  for (ale::Action action : std::unique_ptr<ale::RomSettings>(ale::roms[game]->clone())->getMinimalActionSet()) {
    actions |= 1u << action;
  }
  return actions;
}

// The test of isSupportedROM, without the file.
int ale_identify(const uint8_t* rom, uint32_t size) {
  const std::string md5 = ale::stella::MD5(rom, size);
  for (size_t game = 0; game < ale_game_count(); ++game) {
    if (md5 == ale::roms[game]->md5()) return static_cast<int>(game);
  }
  return -1;
}
