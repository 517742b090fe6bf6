use super::parzen::Mixture;
use super::*;
use crate::space::parse;

/// Each trial's point and value, in order. NaN stands for a failure.
fn search(
    sampler: Sampler,
    space: &Space,
    seed: u64,
    trials: usize,
    objective: impl Fn(&Point) -> f64,
) -> Vec<(Point, f64)> {
    let mut done: Vec<(Point, f64)> = Vec::new();
    for _ in 0..trials {
        let (failed, mut ranked): (Vec<_>, Vec<_>) = done.iter().partition(|each| each.1.is_nan());
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let [ranked, unranked] =
            [ranked, failed].map(|list| list.into_iter().map(|each| &each.0).collect());
        let point = suggest(sampler, space, seed, &History { ranked, unranked });
        assert!(space.holds(&point), "{point:?}");
        done.push((point.clone(), objective(&point)));
    }
    done
}

fn median_best(sampler: Sampler, space: &Space, objective: impl Fn(&Point) -> f64) -> f64 {
    let best = |seed| {
        let trials = search(sampler, space, seed, 50, &objective);
        trials.iter().map(|each| each.1).fold(f64::INFINITY, f64::min)
    };
    let mut bests: Vec<_> = (0..11).map(best).collect();
    bests.sort_by(f64::total_cmp);
    bests[5]
}

#[test]
fn every_sampler_covers_a_finite_space_before_it_repeats() {
    let space =
        parse("a = { choices = [1, 2, 3] }\nb = { min = 1, max = 9, integer = true, log = true }");
    for sampler in [Sampler::Grid, Sampler::Random, Sampler::Tpe] {
        let trials = search(sampler, &space, 0, 27, |point| point[0] + point[1]);
        let mut points: Vec<_> = trials.iter().map(|each| format!("{:?}", each.0)).collect();
        points.sort();
        points.dedup();
        assert_eq!(points.len(), 27, "{sampler:?}");
    }
}

#[test]
fn random_trials_fill_each_decade_of_a_log_range_alike() {
    let space = parse("x = { min = 1e-4, max = 1, log = true }");
    let mut decades = [0; 4];
    for (point, _) in search(Sampler::Random, &space, 0, 800, |_| 0.0) {
        decades[-point[0].log10() as usize] += 1;
    }
    // Four standard deviations of a binomial(800, 1/4).
    assert!(decades.iter().all(|count| (151..=249).contains(count)), "{decades:?}");
}

#[test]
fn a_mixture_integrates_to_one_also_at_the_edges() {
    let space = parse("a = { choices = [1, 2, 3] }\nx = { min = 0, max = 1 }");
    let centres = [vec![0.0, 0.02], vec![2.0, 0.6]];
    let mixture = Mixture::new(&space, 0.1, centres.iter().zip([4.0, 1.0]));
    let cells =
        (0..3000).map(|cell| vec![f64::from(cell % 3), (f64::from(cell / 3) + 0.5) / 1000.0]);
    let integral: f64 = cells.map(|point| mixture.log_density(&point).exp() / 3000.0).sum();
    assert!((integral - 1.0).abs() < 1e-4, "{integral}");
}

#[test]
fn tpe_follows_a_diagonal_valley_far_better_than_chance() {
    let space = parse("x = { min = -1, max = 1 }\ny = { min = -1, max = 1 }");
    let valley = |p: &Point| 20.0 * (p[0] - p[1]).powi(2) + (p[0] + p[1] - 0.6).powi(2);
    let [tpe, random] =
        [Sampler::Tpe, Sampler::Random].map(|each| median_best(each, &space, valley));
    assert!(tpe < random / 5.0, "{tpe} against {random}");
}

#[test]
fn tpe_is_better_than_chance_with_choices_and_whole_numbers() {
    let space = parse(
        "a = { choices = ['p', 'q', 'r', 's'] }\nn = { min = 1, max = 6, integer = true }\nx = { \
         min = 1e-5, max = 1, log = true }",
    );
    // Each choice wants another `x`.
    let bowl = |p: &Point| {
        (p[0] - 2.0).abs() + (p[1] - 5.0).abs() / 2.0 + (p[2].log10() + 1.0 + p[0]).powi(2)
    };
    let [tpe, random] = [Sampler::Tpe, Sampler::Random].map(|each| median_best(each, &space, bowl));
    assert!(tpe < random / 5.0, "{tpe} against {random}");
}

#[test]
fn tpe_keeps_away_from_where_trials_fail() {
    let space = parse("x = { min = 0, max = 1 }");
    let cliff = |p: &Point| if p[0] > 0.5 { f64::NAN } else { (p[0] - 0.3).abs() };
    let trials = search(Sampler::Tpe, &space, 0, 50, cliff);
    let failures = trials[10..].iter().filter(|each| each.1.is_nan()).count();
    assert!(failures <= 4, "{failures} of 40, where chance gives 20");
}
