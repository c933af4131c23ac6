//! Where the training thread and the actors' connections meet.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use dqn_proto::{ActorReport, ActorStatus, Assignment, Directive, Run, RunStatus};
use dqn_recipe::Recipe;
use tokio::sync::watch;

use crate::Plan;

/// Reports that may wait for the training thread.
const REPORT_QUEUE: usize = 1024;
/// A round should be long enough to hide the pause between rounds, and short enough to keep weights fresh.
const ROUND_UPDATES: f64 = 32.0;
const MAX_ROUND_STEPS: u32 = 4096;

/// Weights encoded once, for all actors.
#[derive(Clone, Default)]
pub struct Published {
    pub version: u64,
    pub updates: u64,
    pub online: Bytes,
    pub target_version: u64,
    pub target: Bytes,
}

#[derive(Default)]
pub struct Roster {
    /// In the order of joining, which is that of their exploration slots.
    actors: BTreeMap<u64, ActorStatus>,
    joins: u64,
    pub seeds_dealt: u32,
    /// With rounds: where the actor stood at the checkpoint that the run resumed from.
    pub snapshot: Bytes,
}

impl Roster {
    fn deal_slots(&mut self) -> u32 {
        self.actors.values_mut().fold(0, |slot, actor| {
            actor.first_slot = slot;
            slot + actor.emulators
        })
    }
}

pub struct Hub {
    /// The part of an assignment that is the same for all.
    template: Assignment,
    default_emulators: u32,
    first_seed: u32,
    roster: Mutex<Roster>,
    /// What all actors are told, but for `first_slot`. Until there are weights, none may join.
    pub directive: watch::Sender<Directive>,
    pub published: Mutex<Arc<Published>>,
    pub status: Mutex<RunStatus>,
    /// Reports that hold games or end a round.
    pub reports: (Sender<ActorReport>, Receiver<ActorReport>),
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds a lock")
}

fn round_steps(recipe: &Recipe) -> u32 {
    let steps = (recipe.learning_steps(1) * ROUND_UPDATES).ceil() as u32;
    steps.min(MAX_ROUND_STEPS).div_ceil(recipe.actor.envs)
}

impl Hub {
    pub fn new(plan: &Plan) -> Self {
        let (identity, recipe) = (&plan.run.identity, &plan.run.recipe);
        let template = Assignment {
            run: Some(Run::new(&identity.id)),
            recipe: recipe.to_toml(),
            game: identity.game.clone(),
            rom: plan.rom.clone().unwrap_or_default().into(),
            round_steps: if identity.deterministic { round_steps(recipe) } else { 0 },
            ..Assignment::default()
        };
        let status = RunStatus {
            run_id: identity.id.clone(),
            game: identity.game.clone(),
            protocol: recipe.env.protocol(),
            total_frames: recipe.run.total_frames,
            ..RunStatus::default()
        };
        Self {
            template,
            default_emulators: recipe.actor.envs,
            // Far apart for neighbouring seeds, and far from the small seeds of evaluation.
            first_seed: identity.seed.wrapping_add(1).wrapping_mul(0x9e37_79b9),
            roster: Mutex::default(),
            directive: watch::Sender::default(),
            published: Mutex::default(),
            status: status.into(),
            reports: crossbeam_channel::bounded(REPORT_QUEUE),
        }
    }

    pub fn run_id(&self) -> &str {
        self.template.run.as_ref().map_or("", |run| &run.id)
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub fn published(&self) -> Arc<Published> {
        lock(&self.published).clone()
    }

    /// Adds an actor, and deals the exploration slots again. `emulators` is 0 for the recipe's number.
    pub fn join(&self, name: String, emulators: u32) -> (u64, Assignment) {
        let emulators = if emulators == 0 { self.default_emulators } else { emulators };
        let mut roster = self.roster();
        let first = self.first_seed.wrapping_add(roster.seeds_dealt);
        roster.seeds_dealt = roster.seeds_dealt.wrapping_add(emulators);
        roster.joins += 1;
        let id = roster.joins;
        roster.actors.insert(id, ActorStatus { name, emulators, ..ActorStatus::default() });
        self.directive.send_modify(|directive| directive.slots = roster.deal_slots());
        let seeds = (0..emulators).map(|emulator| first.wrapping_add(emulator)).collect();
        (id, Assignment { seeds, snapshot: roster.snapshot.clone(), ..self.template.clone() })
    }

    pub fn leave(&self, id: u64) {
        let mut roster = self.roster();
        roster.actors.remove(&id);
        self.directive.send_modify(|directive| directive.slots = roster.deal_slots());
    }

    pub fn directive_for(&self, id: u64) -> Directive {
        let roster = self.roster();
        Directive { first_slot: roster.actors.get(&id).map_or(0, |actor| actor.first_slot), ..*self.directive.borrow() }
    }

    pub fn note(&self, id: u64, report: &ActorReport) {
        let lag_updates = self.directive.borrow().learner_updates.saturating_sub(report.weights_updates);
        if let Some(actor) = self.roster().actors.get_mut(&id) {
            (actor.lag_updates, actor.steps_per_second, actor.waiting_share) =
                (lag_updates, report.steps_per_second, report.waiting_share);
        }
    }

    pub fn actors(&self) -> Vec<ActorStatus> {
        self.roster().actors.values().cloned().collect()
    }

    pub fn status(&self) -> RunStatus {
        RunStatus { actors: self.actors(), ..lock(&self.status).clone() }
    }
}
