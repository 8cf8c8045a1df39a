//! Workflows of many steps, each of which runs `/bin/true`.

use crate::{
    clew,
    figures::{Samples, time},
};

const STEPS: usize = 10_000;

pub fn workflow() {
    let cluster = clew().dev("");
    for (shape, chained) in [("wide", false), ("chain", true)] {
        let step = |number: usize| {
            let needs = number.checked_sub(1).filter(|_| chained).map(|it| format!("'s{it}'"));
            format!(
                "[steps.s{number}]\nrun = ['/bin/true']\nneeds = [{}]\n",
                needs.unwrap_or_default()
            )
        };
        cluster.write("flow.toml", String::from_iter((0..STEPS).map(step)));
        let mut seconds = Samples::default();
        (0..3).for_each(|_| {
            seconds.push(time(&mut cluster.command("workflow run flow.toml", None)).0)
        });
        assert_eq!(cluster.json("app list --limit 1")[0]["progress"]["succeeded"], STEPS);
        seconds.print(&format!("{STEPS} steps, {shape}"), "s");
    }
}
