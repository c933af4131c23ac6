/* ALE for C callers. No function throws, prints or exits.
   One that can fail returns NULL, or a message that lasts until this thread's next failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A game is an index below ale_game_count(). */
size_t ale_game_count(void);
const char* ale_game_id(size_t game);
/* The minimal action set: bit n stands for ALE's action n. */
uint32_t ale_game_actions(size_t game);
/* The game whose ROM this is, or -1. */
int ale_identify(const uint8_t* rom, uint32_t size);

typedef struct AleMachine AleMachine;

typedef struct AleOptions {
  uint32_t seed;
  float sticky_actions;
  int max_episode_frames;
} AleOptions;

typedef struct AleStatus {
  int lives;
  bool terminated;
  bool truncated;
} AleStatus;

/* Valid until the machine next runs. Screens are `height` rows of 160 palette indices. */
typedef struct AleScreens {
  const uint8_t* previous;
  const uint8_t* current;
  size_t height;
} AleScreens;

/* These two in turn do what ALE's loadROM does. A machine is tuned between them. */
const char* ale_create(const uint8_t* rom, uint32_t size, AleOptions options, AleMachine** machine);
const char* ale_reset(AleMachine* machine);
void ale_destroy(AleMachine* machine);
/* Runs one frame. `action` is from 0 to 17. */
const char* ale_act(AleMachine* machine, int action, int* reward);
AleStatus ale_status(AleMachine* machine);
AleScreens ale_screens(AleMachine* machine);
/* 128 bytes. */
uint8_t* ale_ram(AleMachine* machine);
/* Fills 256 grey levels and 256 RGB triples. */
void ale_palette(AleMachine* machine, uint8_t* grey, uint8_t* rgb);
/* The state is valid until the next call. */
const char* ale_save(AleMachine* machine, const uint8_t** state, size_t* size);
/* The state must be one that ale_save gave for this ROM: ALE trusts it. */
const char* ale_restore(AleMachine* machine, const uint8_t* state, size_t size);

#ifdef __cplusplus
}
#endif
