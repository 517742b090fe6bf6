//! Kills random processes at random moments, resumes each time on another number of them, and ends
//! with the bits of a run on one process that never stopped.
//! `CHAOS_KILLS`, `CHAOS_PYTHON_KILLS` and `CHAOS_SEED` make it a soak. The seed fixes the choices,
//! not the machine's timing.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use orchestrator_tests::{Running, Signal, repository, send, wait_for};
use serde_json::Value;

use super::rig::*;

/// Each batch takes at least this long, so steps lost give a least amount of work lost, and an
/// epoch is long enough for a missing snapshot to show.
const PACE_MS: u64 = 20;
const EPOCH: u64 = 80;
const SETTINGS: [&str; 5] = [
    "checkpoint.every=never",
    "training.log_every=7",
    SHARDS,
    UNHEARD_SAVES,
    "handlers.watcher.ignores_saves=true",
];
/// From here the run is left to finish, so that no kill comes after its end.
const LAST_TO_KILL_FROM: u64 = 5 * EPOCH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Loading,
    Training,
    Validation,
    Save,
    Rescue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    OneRank,
    AllRanks,
    Supervisor,
    /// And then a rank, since the run takes no notice.
    Observer,
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn pause(&mut self, most_ms: u64) {
        sleep(Duration::from_micros(self.below(most_ms * 1000)));
    }
}

#[derive(Default)]
struct Figures {
    /// Where kills landed, which isn't always where they were aimed.
    moments: BTreeMap<Moment, u64>,
    victims: BTreeMap<Victim, u64>,
    /// How often each number of steps was lost.
    lost_with_a_survivor: BTreeMap<u64, u64>,
    lost_in_a_rescue: BTreeMap<u64, u64>,
}

impl Figures {
    fn kills(&self) -> u64 {
        self.moments.values().sum()
    }

    fn count(&mut self, moment: Moment, victim: Victim) {
        *self.moments.entry(moment).or_default() += 1;
        *self.victims.entry(victim).or_default() += 1;
    }

    /// A place where no kill has landed yet.
    fn missing(&self) -> Option<Moment> {
        let all = [Moment::Training, Moment::Validation, Moment::Save, Moment::Rescue];
        all.into_iter().find(|moment| !self.moments.contains_key(moment))
    }
}

fn long_rig() -> Rig {
    let rig = Rig::with_tables(1, WITH_OBSERVER);
    rig.write("train.csv", table("train", 8 * EPOCH));
    rig
}

fn long_rig_in_python() -> Rig {
    let rig = long_rig();
    let mut experiment: toml::Table = rig.read("experiment.toml").parse().unwrap();
    let model = repository().join("tests/e2e/crashes/chaos_model.py:Net").display().to_string();
    experiment["model"] = toml::toml! { python = model }.into();
    let python = std::env::var("ORCHESTRATOR_TEST_PYTHON").unwrap();
    experiment["launch"].as_table_mut().unwrap().insert("python".into(), python.into());
    rig.write("experiment.toml", experiment.to_string());
    rig
}

/// One command, ended by one kill or two.
struct Round<'a> {
    rig: &'a Rig,
    dice: &'a mut Dice,
    figures: &'a mut Figures,
    running: Running,
    /// The ranks that live, by their process ids.
    ranks: BTreeMap<u32, u32>,
    /// Whether a process that may have been firing the last events was killed.
    cut_shutdown: bool,
}

impl Round<'_> {
    fn wait_to_hear(&mut self, event: &str, phase: &str) {
        wait_for(event, || {
            assert!(!self.running.has_exited(), "{}", self.running.stderr());
            self.rig.heard("witness", event).iter().any(|line| line["phase"] == phase).then_some(())
        });
    }

    fn kill_a_rank(&mut self) {
        let rank = self.dice.pick(&Vec::from_iter(self.ranks.keys().copied()));
        send(self.ranks.remove(&rank).unwrap(), Signal::SIGKILL);
    }

    fn kill_all_ranks(&mut self) {
        self.ranks.values().copied().for_each(stop);
        std::mem::take(&mut self.ranks).into_values().for_each(|pid| send(pid, Signal::SIGKILL));
    }

    fn kill(&mut self, victim: Victim) {
        match victim {
            Victim::OneRank => self.kill_a_rank(),
            Victim::AllRanks => self.kill_all_ranks(),
            Victim::Supervisor => self.running.signal(Signal::SIGKILL),
            Victim::Observer => {
                let observers =
                    self.rig.processes().into_iter().filter(|each| each.name.ends_with("observer"));
                observers.for_each(|observer| send(observer.pid, Signal::SIGKILL));
                wait_to_say(&self.running, "the run goes on without it");
                self.kill_a_rank();
            }
        }
    }

    /// Kills the process that takes on the save after a death: as it loads, or as it writes.
    fn kill_the_saver(&mut self, aim: Moment, originals: &[u32]) {
        let survivor = self.ranks.first_key_value().map(|(_, pid)| *pid);
        let saver = survivor.or_else(|| {
            wait_for("the rescue worker", || {
                let all = self.rig.processes().into_iter();
                let mut new = all
                    .filter(|each| each.name.ends_with("worker") && !originals.contains(&each.pid));
                new.next().map(|each| Some(each.pid)).or(self.running.has_exited().then_some(None))
            })
        });
        let Some(saver) = saver else { return };
        if aim == Moment::Save {
            if !self.rig.catch_saving(saver, || self.running.has_exited()) {
                return;
            }
        } else {
            self.dice.pause(300);
            stop(saver);
        }
        if self.rig.processes().iter().any(|each| each.pid == saver) {
            self.cut_shutdown = !self.rig.is_saving() || survivor.is_some();
            self.ranks.pop_first();
            self.figures.count(aim, Victim::OneRank);
            send(saver, Signal::SIGKILL);
        }
    }

    fn play(mut self, aim: Moment, saved_before: u64) {
        use Victim::*;
        let rig = self.rig;
        let victim = match aim {
            Moment::Rescue => AllRanks,
            Moment::Loading | Moment::Save => OneRank,
            _ => self.dice.pick(&[OneRank, OneRank, OneRank, AllRanks, Supervisor, Observer]),
        };
        let originals = Vec::from_iter(self.ranks.values().copied());
        match aim {
            Moment::Loading => self.dice.pause(400),
            Moment::Validation => {
                self.wait_to_hear("phase_start", "valid");
                self.dice.pause(3 * PACE_MS);
            }
            _ => {
                self.wait_to_hear("step_end", "train");
                self.dice.pause(if aim == Moment::Training { 1500 } else { 200 });
            }
        }
        if aim != Moment::Loading {
            wait_for("the observer", || rig.heard("watcher", "run_start").pop());
        }
        self.kill(victim);
        if matches!(aim, Moment::Save | Moment::Rescue) {
            self.kill_the_saver(aim, &originals);
        }

        let finished = match victim {
            Supervisor => {
                self.running.wait();
                rig.wait_for_all_to_exit();
                None
            }
            _ => Some(self.running.finish().with_code(1)),
        };
        rig.assert_tidy();
        let saved = rig.saved_steps().pop().unwrap_or(0);
        let failure = match &finished {
            Some(finished) => finished.json["failure"].clone(),
            None => rig.exception_seen_by("witness")["failure"].clone(),
        };
        let context = format!("{victim:?} in {aim:?}, from step {saved_before}: {failure:#}");
        assert_eq!(
            failure["kind"],
            if victim == Supervisor { "interrupt" } else { "signal" },
            "{context}"
        );
        assert_eq!(failure["saved_step"].as_u64().unwrap_or(0), saved, "{context}");
        assert!(saved >= saved_before, "{context}");
        if failure["step"] == Value::Null {
            return self.figures.count(Moment::Loading, victim);
        }
        let moment =
            if failure["phase"] == "valid" { Moment::Validation } else { Moment::Training };
        self.figures.count(moment, victim);
        if victim == Observer {
            self.figures.count(moment, OneRank);
        } else {
            rig.exception_seen_by("watcher");
        }
        if self.cut_shutdown {
            assert!(rig.heard("witness", "exception").len() <= 1, "{context}");
        } else {
            assert_eq!(rig.exception_seen_by("witness")["failure"], failure);
        }

        let lost = rig.last_step_heard().unwrap_or(0).saturating_sub(saved);
        if finished.is_some() && self.ranks.is_empty() {
            assert!(lost * PACE_MS < MOST_LOST_MS, "{lost} lost: {context}");
            *self.figures.lost_in_a_rescue.entry(lost).or_default() += 1;
        } else {
            // Only a dead rank can have been further on, and by no more than one step.
            let lives =
                |line: &&Value| self.ranks.contains_key(&(line["rank"].as_u64().unwrap() as u32));
            let heard = rig.heard("witness", "step_end");
            assert!(
                heard.iter().filter(lives).all(|line| line["step"].as_u64() <= Some(saved)),
                "{context}"
            );
            assert!(lost <= 1, "{lost} lost: {context}");
            *self.figures.lost_with_a_survivor.entry(lost).or_default() += 1;
        }
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn random_kills_change_no_bit() {
    kill_at_random(long_rig, variable("CHAOS_KILLS", 8));
}

#[test]
#[ignore = "make test-system"]
fn random_kills_change_no_bit_of_a_model_in_python() {
    kill_at_random(long_rig_in_python, variable("CHAOS_PYTHON_KILLS", 4));
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn kill_at_random(long_rig: fn() -> Rig, kills: u64) {
    let seed = variable("CHAOS_SEED", 1);
    let (mut dice, mut figures, start) = (Dice(seed), Figures::default(), Instant::now());
    let is_done = |figures: &Figures| figures.kills() >= kills && figures.missing().is_none();
    let (unbroken, mut processes) = (Bits::of(&long_rig().go(&[], &SETTINGS).completed()), 1);
    for run in 1.. {
        let rig = long_rig();
        let saved = || rig.saved_steps().pop().unwrap_or(0);
        while saved() < LAST_TO_KILL_FROM && !is_done(&figures) {
            use Moment::*;
            assert!(figures.kills() < kills + 100, "no kill lands in {:?}", figures.missing());
            let aim = dice.pick(&[Loading, Training, Training, Training, Validation, Save, Rescue]);
            let aim = figures.missing().filter(|_| figures.kills() >= kills).unwrap_or(aim);
            processes = (processes + dice.below(3) as u32) % 4 + 1;
            let a_shard = PACE_MS / u64::from(4u32.div_ceil(processes));
            let paced = [fault("model", "step", "sleep").with("amount", a_shard)];
            let setting = format!("launch.processes={processes}");
            let settings = [&SETTINGS[..], &[&setting]].concat();
            let (saved_before, running) = (saved(), rig.begin(&paced, &settings));
            let ranks = (0..processes).map(|rank| (rank, rig.worker(rank).pid)).collect();
            let (dice, figures) = (&mut dice, &mut figures);
            Round { rig: &rig, dice, figures, running, ranks, cut_shutdown: false }
                .play(aim, saved_before);
        }
        Bits::of(&rig.go(&[], &SETTINGS).completed()).assert_same(&unbroken);
        rig.assert_tidy();
        println!("run {run}: the same bits; {} kills so far", figures.kills());
        if is_done(&figures) {
            break;
        }
    }
    println!("seed {seed}: {} kills in {} s", figures.kills(), start.elapsed().as_secs());
    println!("landed in: {:?}\nvictims: {:?}", figures.moments, figures.victims);
    println!("steps lost (and how often) with a survivor: {:?}", figures.lost_with_a_survivor);
    println!(
        "steps of {PACE_MS} ms lost (and how often) in a rescue: {:?}",
        figures.lost_in_a_rescue
    );
}
