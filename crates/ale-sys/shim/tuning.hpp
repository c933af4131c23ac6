// Where the Rust code of src/tuned plugs into ALE. bindgen takes the layout of ALE's chips from here.
#pragma once

#include "ale/emucore/M6502.hxx"
#include "ale/emucore/M6532.hxx"
#include "ale/emucore/TIA.hxx"
#include "shim.h"

extern "C" {

struct AleChips {
  ale::stella::System* system;
  ale::stella::M6502* cpu;
  ale::stella::TIA* tia;
  ale::stella::M6532* riot;
  // How much of the cartridge is switched at once.
  size_t bank_bytes;
  // The 8 KiB of a cartridge whose bank is address bit 13, which ALE's page table cannot express; otherwise null.
  const uint8_t* bit13_rom;
};

struct AleHooks {
  void* context;
  // Takes the place of the processor's loop.
  void (*execute)(void* context, uint32_t instructions);
  // Called whenever ALE's own code reads, writes or resets the video chip.
  void (*before_read)(void* context, uint16_t address);
  void (*before_write)(void* context, uint16_t address);
  void (*on_reset)(void* context);
};

// Only between ale_create and the first ale_reset.
AleChips ale_tune(AleMachine* machine, AleHooks hooks);

// ALE's own code, for whatever the Rust side does not do itself. None of these throws.
void ale_stock_instruction(ale::stella::M6502* cpu);
uint8_t ale_stock_read(ale::stella::Device* device, uint16_t address);
void ale_stock_write(ale::stella::Device* device, uint16_t address, uint8_t value);
}
