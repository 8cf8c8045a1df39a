//! Files that are refused before anything runs.

use super::{ran, start, write_flow};
use crate::{clew, cluster};

#[test]
fn a_mistake_is_refused_with_its_line() {
    let clew = clew();
    let long = format!("[steps.{}]\nrun = 'true'", "x".repeat(65));
    let ring = (0..20).map(|it| format!("[steps.s{it}]\nneeds = 's{}'\n", (it + 1) % 20));
    // Each follows the two lines of a sound step.
    for (text, message) in [
        ("needs = 'fetch'", "line 3: the steps form a cycle: fetch needs fetch"),
        (
            "needs = 'b'\n[steps.b]\nneeds = 'c'\n[steps.c]\nneeds = ['b']",
            "line 5: the steps form a cycle: b needs c needs b",
        ),
        (&ring.collect::<String>(), "line 4: the steps form a cycle: s0 needs s1 needs s2"),
        (
            "[steps.b]\nneeds = [\n'fetch',\n'Fetch',\n]",
            "line 6: step b needs `Fetch`, which is no step; did you mean `fetch`?",
        ),
        (
            "memroy = '1G'",
            "line 3: step fetch: a command has no key `memroy`; did you mean `memory`?",
        ),
        ("mapper = 'cat'", "line 3: step fetch: a command has no key `mapper`"),
        (
            "\nmemory = 512",
            "line 4: step fetch: `memory` is not valid: the size \"512\" needs a unit",
        ),
        ("tasks = -1", "line 3: step fetch: `tasks` is not valid"),
        ("tasks = [1]", "line 3: step fetch: `tasks` takes one value"),
        ("tasks = 0", "line 1: step fetch: a job has from 1 to"),
        ("gang = 'yes'", "line 3: step fetch: `gang` is true or false"),
        ("file = 'missing'", "line 1: step fetch: cannot read missing"),
        ("needs = 1", "line 3: `needs` takes text or a list of it"),
        ("[steps.b]\nrun = []", "line 3: step b: the command is empty"),
        ("[steps.b]", "line 3: step b: it needs `run`"),
        ("[steps.b]\nRun = 'x'", "line 4: step b: a command has no key `Run`; did you mean `run`?"),
        ("[steps.b]\ninput = 'x'", "line 3: step b: a MapReduce job needs `output`"),
        (
            "[steps.b]\noutput = 'o'\ninput = 'x'\nmaps = 1",
            "line 5: step b: `input` cannot go with `maps`",
        ),
        ("[steps.fetch]", "line 3: duplicate key"),
        ("[steps.'a b']", "line 3: a step's name is"),
        (&long, "line 3: a step's name is"),
        ("[step.b]", "line 3: unknown key `step`; did you mean `steps`?"),
        ("[defaults]\ncpu = 1", "line 4: `cpu` has no default; did you mean `cpus`?"),
    ] {
        write_flow(&clew, &format!("[steps.fetch]\nrun = 'NOTE'\n{text}"));
        start(&clew, "--local").wait().fails(125, &["flow.toml is not valid", message]);
    }
    assert!(ran(&clew).is_empty() && !clew.path("flow.toml.state").exists());

    write_flow(&clew, "");
    clew.run("workflow check flow.toml").fails(125, &["there is no step"]);
    write_flow(&clew, "[steps.a]\nrun = 'NOTE'");
    clew.run("workflow check flow.toml").fails(0, &["flow.toml is valid: 1 step"]);
}

#[test]
fn a_last_step_that_no_node_could_hold_refuses_the_whole() {
    let cluster = cluster(1);
    write_flow(
        &cluster,
        "[steps.a]\nrun = 'NOTE'\n[steps.b]\nneeds = 'a'\nrun = ':'\nmemory = '1T'",
    );
    start(&cluster, "").wait().fails(125, &["cannot submit", "1 TiB"]);
    assert!(ran(&cluster).is_empty());
}
