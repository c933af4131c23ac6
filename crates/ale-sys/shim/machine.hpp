#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "ale/emucore/Cart.hxx"
#include "ale/emucore/M6502.hxx"
#include "ale/emucore/M6532.hxx"
#include "ale/emucore/TIA.hxx"
#include "ale/environment/stella_environment.hpp"
#include "shim.h"

using namespace ale::stella;

struct AleMachine {
  OSystem osystem;
  Settings settings{&osystem};
  std::unique_ptr<ale::RomSettings> game;
  std::unique_ptr<ale::StellaEnvironment> environment;
  System* system;
  TIA* tia;
  M6532* riot;
  Cartridge* cartridge;
  // The screen before the last frame, if that frame went on drawing in the same buffer.
  std::vector<uint8_t> overdrawn;
  std::string saved;

  size_t screen_size() const { return 160 * tia->height(); }
};

template <typename Body>
const char* guarded(Body body) noexcept {
  static thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
  } catch (const char* text) {
    message = text;
  } catch (...) {
    message = "unknown exception";
  }
  return message.c_str();
}
