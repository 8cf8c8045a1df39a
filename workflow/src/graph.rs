//! Which steps need which. Nothing here recurses, as a chain may be as long as the workflow.

use crate::Step;

pub struct Graph {
    /// Every step, each after those that it needs.
    pub order: Vec<u32>,
    /// For each step, those that need it.
    pub dependents: Vec<Vec<u32>>,
}

/// Steps of which each needs the next, and the last the first. The lowest number comes first.
#[derive(Debug, PartialEq, Eq)]
pub struct Cycle(pub Vec<u32>);

impl Graph {
    pub fn of(steps: &[Step]) -> Result<Self, Cycle> {
        let mut dependents = vec![Vec::new(); steps.len()];
        for (number, step) in (0..).zip(steps) {
            step.needs.iter().for_each(|&need| dependents[need as usize].push(number));
        }
        let mut unmet = Vec::from_iter(steps.iter().map(|step| step.needs.len()));
        let free = (0..).zip(&unmet).filter(|(_, unmet)| **unmet == 0);
        let (mut order, mut next) = (Vec::from_iter(free.map(|(number, _)| number)), 0);
        while let Some(&step) = order.get(next) {
            for &dependent in &dependents[step as usize] {
                unmet[dependent as usize] -= 1;
                order.extend((unmet[dependent as usize] == 0).then_some(dependent));
            }
            next += 1;
        }
        match unmet.iter().position(|&unmet| unmet > 0) {
            None => Ok(Self { order, dependents }),
            Some(stuck) => Err(cycle(steps, &unmet, stuck as u32)),
        }
    }
}

/// A step with an unmet need needs another such, so following them must come round.
fn cycle(steps: &[Step], unmet: &[usize], mut step: u32) -> Cycle {
    let (mut path, mut places) = (Vec::new(), vec![None; steps.len()]);
    let first = loop {
        if let Some(place) = places[step as usize].replace(path.len()) {
            break place;
        }
        path.push(step);
        let stuck = steps[step as usize].needs.iter().find(|&&need| unmet[need as usize] > 0);
        step = *stuck.expect("its unmet need is not in the order either");
    };
    let mut cycle = path.split_off(first);
    let lowest = (0..cycle.len()).min_by_key(|&place| cycle[place]).unwrap_or_default();
    cycle.rotate_left(lowest);
    Cycle(cycle)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_graph_gives_an_order_or_a_true_cycle(edges in vec((0..12usize, 0..12u32), 0..14)) {
            let mut steps = vec![Step::default(); 12];
            edges.into_iter().for_each(|(step, need)| steps[step].needs.push(need));
            match Graph::of(&steps) {
                Ok(Graph { order, .. }) => {
                    prop_assert_eq!(order.len(), steps.len());
                    for (place, &step) in order.iter().enumerate() {
                        let needs = &steps[step as usize].needs;
                        prop_assert!(needs.iter().all(|need| order[..place].contains(need)));
                    }
                }
                Err(Cycle(cycle)) => {
                    prop_assert_eq!(cycle.first(), Some(cycle.iter().min().unwrap()));
                    for (&step, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                        prop_assert!(steps[step as usize].needs.contains(next));
                    }
                }
            }
        }
    }
}
