// Saving and restoring: ALE's own state, then all that it leaves out.
#include <cstring>

#include "ale/emucore/CartDPC.hxx"
#include "ale/emucore/Deserializer.hxx"
#include "ale/emucore/Serializer.hxx"
#include "ale/games/supported/Atlantis2.hpp"
#include "ale/games/supported/ChopperCommand.hpp"
#include "ale/games/supported/DemonAttack.hpp"
#include "ale/games/supported/Hangman.hpp"
#include "ale/games/supported/MiniatureGolf.hpp"
#include "ale/games/supported/VideoCheckers.hpp"
#include "ale/games/supported/VideoCube.hpp"
#include "machine.hpp"

namespace {

// What some games' score keepers forget to save, or save as a truth value though it is a number.
template <typename Value>
void each_omitted_game_value(ale::RomSettings* keeper, Value value) {
  using namespace ale;
  if (auto* game = dynamic_cast<Atlantis2Settings*>(keeper)) value(game->m_lives);
  if (auto* game = dynamic_cast<ChopperCommandSettings*>(keeper)) value(game->m_is_started);
  if (auto* game = dynamic_cast<DemonAttackSettings*>(keeper)) value(game->m_level_change);
  if (auto* game = dynamic_cast<HangmanSettings*>(keeper)) value(game->m_timerArray);
  if (auto* game = dynamic_cast<VideoCheckersSettings*>(keeper)) value(game->m_reverse_checkers);
  if (auto* game = dynamic_cast<VideoCubeSettings*>(keeper)) value(game->m_timerArray);
  if (auto* game = dynamic_cast<MiniatureGolfSettings*>(keeper)) {
    value(game->m_levelNumber);
    value(game->m_levelPar);
    value(game->m_hits);
    value(game->m_leftStatus);
    value(game->m_hitsAtStartOfLevel);
  }
}

// Calls `bytes(address, size)` on each further part, in one order for saving and restoring.
template <typename Bytes>
void each_omitted_part(AleMachine& machine, Bytes bytes) {
  const auto value = [&](auto& field) { bytes(&field, sizeof field); };
  const auto pointer = [&](auto*& field, auto* base) {
    int32_t offset = static_cast<int32_t>(field - base);
    value(offset);
    field = base + offset;
  };
  TIA& tia = *machine.tia;
  bytes(tia.myCurrentFrameBuffer, machine.screen_size());
  bytes(tia.myPreviousFrameBuffer, machine.screen_size());
  pointer(tia.myFramePointer, tia.myCurrentFrameBuffer);
  value(tia.myPartialFrameFlag);
  value(tia.myFrameGreyed);

  bool missile_hidden = tia.myCurrentM0Mask == TIA::ourDisabledMaskTable;
  value(missile_hidden);
  pointer(tia.myCurrentM0Mask, missile_hidden ? TIA::ourDisabledMaskTable : ***TIA::ourMissleMaskTable);
  pointer(tia.myCurrentM1Mask, ***TIA::ourMissleMaskTable);
  pointer(tia.myCurrentP0Mask, ***TIA::ourPlayerMaskTable);
  pointer(tia.myCurrentP1Mask, ***TIA::ourPlayerMaskTable);
  pointer(tia.myCurrentBLMask, **TIA::ourBallMaskTable);
  pointer(tia.myCurrentPFMask, *TIA::ourPlayfieldTable);

  // The action that a sticky frame repeats.
  value(machine.environment->m_player_a_action);
  machine.environment->m_paddle_a_strength = 1.0;
  // ALE rounds this one.
  if (auto* chip = dynamic_cast<CartridgeDPC*>(machine.cartridge)) value(chip->myFractionalClocks);
  each_omitted_game_value(machine.game.get(), value);
}

}  // namespace

const char* ale_save(AleMachine* machine, const uint8_t** state, size_t* size) {
  return guarded([&] {
    // ALE saves the last opcode but never reads it, and the tuned processor does not keep it.
    machine->system->m6502().IR = 0;
    Serializer out;
    out.putString(machine->environment->cloneState(true).serialize());
    each_omitted_part(*machine, [&](void* part, size_t length) { out.putString({static_cast<char*>(part), length}); });
    machine->saved = out.get_str();
    *state = reinterpret_cast<const uint8_t*>(machine->saved.data());
    *size = machine->saved.size();
  });
}

const char* ale_restore(AleMachine* machine, const uint8_t* state, size_t size) {
  return guarded([&] {
    Deserializer in({reinterpret_cast<const char*>(state), size});
    machine->environment->restoreState(ale::ALEState(in.getString()));
    machine->overdrawn.clear();
    each_omitted_part(*machine, [&](void* part, size_t length) {
      const std::string bytes = in.getString();
      if (bytes.size() != length) throw std::runtime_error("the state has the wrong layout");
      std::memcpy(part, bytes.data(), length);
    });
  });
}
