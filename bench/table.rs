//! The figures of rivals that took turns, and their ratios against a target.

use crate::figures::Samples;

pub struct Table {
    unit: &'static str,
    more_is_better: bool,
    /// Each rival's figures, in the order of the rounds.
    rows: Vec<(String, Vec<f64>)>,
}

impl Table {
    pub fn rates(unit: &'static str) -> Self {
        Self { unit, more_is_better: true, rows: Vec::new() }
    }

    pub fn costs(unit: &'static str) -> Self {
        Self { more_is_better: false, ..Self::rates(unit) }
    }

    pub fn add(&mut self, rival: &str, figure: f64) {
        match self.rows.iter_mut().find(|(name, _)| name == rival) {
            Some((_, figures)) => figures.push(figure),
            None => self.rows.push((rival.to_owned(), vec![figure])),
        }
    }

    pub fn print(&self) {
        for (name, figures) in &self.rows {
            Samples::from(figures.clone()).print(name, self.unit);
        }
    }

    /// Says whether `ours` is `target` times as good as each rival whose name starts with `theirs`.
    /// A ratio is of one round's figures, so that a slow spell of the host cancels out.
    pub fn judge(&self, ours: &str, theirs: &str, target: f64) {
        let (_, own) = self.rows.iter().find(|(name, _)| name == ours).expect("clew has run");
        let rivals = self.rows.iter().filter(|(name, _)| name.starts_with(theirs) && name != ours);
        if rivals.clone().count() == 0 {
            println!("UNKNOWN {ours} against {theirs}, which is missing");
        }
        for (name, figures) in rivals {
            let ratio = |(own, other)| if self.more_is_better { own / other } else { other / own };
            let ratios = Samples::from(Vec::from_iter(own.iter().zip(figures).map(ratio)));
            let [least, median, most] = [0.0, 0.5, 1.0].map(|part| ratios.quantile(part));
            let spread = format!("{median:.2} times as good ({least:.2} to {most:.2})");
            verdict(
                &format!("{ours} against {name}: {spread}, for a target of {target}"),
                median >= target,
            );
        }
    }
}

pub fn verdict(target: &str, met: bool) {
    println!("{:<7} {target}", if met { "MET" } else { "MISSED" });
}
