#include "tuning.hpp"

#include "ale/emucore/CartE0.hxx"
#include "ale/emucore/CartFE.hxx"
#include "ale/emucore/M6502Low.hxx"
#include "machine.hpp"

namespace {

struct TunedProcessor : M6502Low {
  AleHooks hooks;

  TunedProcessor(const M6502& stock, AleHooks hooks) : M6502Low(static_cast<const M6502Low&>(stock)), hooks(hooks) {}

  bool execute(uint32_t instructions) override {
    hooks.execute(hooks.context, instructions);
    return !fatalError();
  }
};

// Stands in front of the video chip. The hooks move the beam first, so the chip finds nothing left to draw.
struct VideoPort : Device {
  AleHooks hooks;

  explicit VideoPort(AleHooks hooks) : hooks(hooks) {}

  void install(System& system) override {
    mySystem = &system;
    for (uint16_t page = 0; page < system.numberOfPages(); ++page) {
      if (system.getPageAccess(page).device == &system.tia()) system.setPageAccess(page, {nullptr, nullptr, this});
    }
  }

  uint8_t peek(uint16_t address) override {
    hooks.before_read(hooks.context, address);
    return mySystem->tia().TIA::peek(address);
  }

  void poke(uint16_t address, uint8_t value) override {
    hooks.before_write(hooks.context, address);
    mySystem->tia().TIA::poke(address, value);
  }

  void reset() override { hooks.on_reset(hooks.context); }
  const char* name() const override { return "VideoPort"; }
  bool save(Serializer&) override { return true; }
  bool load(Deserializer&) override { return true; }
};

}  // namespace

AleChips ale_tune(AleMachine* machine, AleHooks hooks) {
  System& system = *machine->system;
  const std::unique_ptr<M6502> stock(&system.m6502());
  system.attach(new TunedProcessor(*stock, hooks));
  system.attach(new VideoPort(hooks));
  const size_t bank_bytes = dynamic_cast<CartridgeE0*>(machine->cartridge) ? 1024 : 4096;
  const auto* bit13 = dynamic_cast<CartridgeFE*>(machine->cartridge);
  return {&system, &system.m6502(), machine->tia, machine->riot, bank_bytes, bit13 ? bit13->myImage : nullptr};
}

void ale_stock_instruction(M6502* cpu) { static_cast<M6502Low*>(cpu)->M6502Low::execute(1); }

uint8_t ale_stock_read(Device* device, uint16_t address) { return device->peek(address); }

void ale_stock_write(Device* device, uint16_t address, uint8_t value) { device->poke(address, value); }
