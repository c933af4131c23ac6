// Creating and running a machine.
#include "machine.hpp"

#include "ale/emucore/MD5.hxx"
#include "ale/games/Roms.hpp"

// These take the place of ALE's colour averaging, whose tables cost 33 million comparisons for each emulator.
// Turning it "on" then also stops ALE from copying the screen after every frame.
ale::PhosphorBlend::PhosphorBlend(OSystem*) {}
void ale::PhosphorBlend::process(ALEScreen&) {}

// ALE's own loader needs a file, and exits on a bad one.
static void insert_cartridge(AleMachine& machine, const uint8_t* rom, uint32_t size) {
  OSystem& osystem = machine.osystem;
  const std::string md5 = MD5(rom, size);
  machine.game.reset(ale::buildRomRLWrapper("", md5));
  osystem.create();
  Properties properties;
  if (!machine.game || !osystem.queryConsoleInfo(rom, size, md5, &machine.cartridge, properties)) {
    throw std::runtime_error("the ROM is not supported");
  }
  properties.set(Cartridge_MD5, md5);
  osystem.myConsole = new Console(&osystem, machine.cartridge, properties);
  osystem.myScreen = new Screen(&osystem);
  osystem.colourPalette().setPalette("standard", osystem.console().getFormat());
  machine.system = &osystem.console().system();
  machine.tia = &machine.system->tia();
  machine.riot = static_cast<M6532*>(machine.system->getPageAccess(0x80 >> System::myPageSize).device);
}

const char* ale_create(const uint8_t* rom, uint32_t size, AleOptions options, AleMachine** created) {
  return guarded([&] {
    auto machine = std::make_unique<AleMachine>();
    machine->settings.setFloat("repeat_action_probability", options.sticky_actions);
    machine->settings.setInt("max_num_frames_per_episode", options.max_episode_frames);
    machine->settings.setBool("color_averaging", true);
    insert_cartridge(*machine, rom, size);
    machine->game->modifyEnvironmentSettings(machine->settings);
    machine->environment = std::make_unique<ale::StellaEnvironment>(&machine->osystem, machine->game.get());
    // Not through the settings, where one seed means "the current second".
    machine->environment->getEnvironmentRNG().seed(options.seed);
    *created = machine.release();
  });
}

void ale_destroy(AleMachine* machine) { delete machine; }

const char* ale_reset(AleMachine* machine) {
  machine->overdrawn.clear();
  return guarded([&] { machine->environment->reset(); });
}

const char* ale_act(AleMachine* machine, int action, int* reward) {
  return guarded([&] {
    const uint8_t* screen = machine->tia->currentFrameBuffer();
    machine->overdrawn.assign(screen, screen + (machine->tia->myPartialFrameFlag ? machine->screen_size() : 0));
    *reward = machine->environment->act(static_cast<ale::Action>(action), ale::PLAYER_B_NOOP, 1.0, 0.0);
  });
}

AleStatus ale_status(AleMachine* machine) {
  return {machine->game->lives(), machine->environment->isGameTerminal(), machine->environment->isGameTruncated()};
}

AleScreens ale_screens(AleMachine* machine) {
  const TIA& tia = *machine->tia;
  const uint8_t* previous = machine->overdrawn.empty() ? tia.previousFrameBuffer() : machine->overdrawn.data();
  return {previous, tia.currentFrameBuffer(), tia.height()};
}

uint8_t* ale_ram(AleMachine* machine) { return machine->riot->myRAM; }

void ale_palette(AleMachine* machine, uint8_t* grey, uint8_t* rgb) {
  uint8_t indices[256];
  for (int index = 0; index < 256; ++index) indices[index] = index;
  machine->osystem.colourPalette().applyPaletteRGB(rgb, indices, 256);
  // For the last index ALE reads past the end of its palette, and in ale-py finds the next one's black.
  machine->osystem.colourPalette().applyPaletteGrayscale(grey, indices, 255);
  grey[255] = 0;
}
