//! The example master in Python, which knows the cluster only through `proto/`.

use std::{fs, path::Path, process::Command};

use clew_test_support::Running;

use crate::{clew, sorted_lines};

#[test]
#[ignore = "needs the Python of tests/servers/install"]
fn a_master_generated_from_the_contract_runs_tasks_on_two_nodes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let python = root.join("target/servers/python/bin/python");
    // Each node has room for one task, so the third waits for a release.
    let cluster = clew().dev("--nodes 2 --node-cpus 0.1 --node-memory 1G");
    let build = r#"mkdir gen && "$0" -m grpc_tools.protoc -I "$1" --python_out=gen \
        --grpc_python_out=gen "$1"/clew/v1/*.proto && tar -C gen -cf gen.tar ."#;
    let mut shell = Command::new("sh");
    shell.args(["-c", build]).arg(&python).arg(root.join("proto")).current_dir(&cluster.scratch);
    Running::start(&mut shell).wait().ok();
    fs::copy(root.join("client/examples/hello_master.py"), cluster.path("master.py")).unwrap();

    let words = "app submit --attempts 1 --archive gen.tar --env PYTHONPATH=gen --file master.py";
    let mut submit = cluster.command(words, None);
    let output = Running::start(submit.arg("--").arg(python).arg("master.py")).wait().ok();

    let greetings = sorted_lines(&output).into_iter().map(|it| it.split_once(" from ").unwrap());
    let (tasks, nodes): (Vec<_>, Vec<_>) = greetings.unzip();
    assert_eq!(tasks, ["hello 0", "hello 1", "hello 2"]);
    assert!(nodes.contains(&"node-1") && nodes.contains(&"node-2"), "{output}");
    let status = cluster.json("app status 1");
    assert_eq!(
        (&status["state"], &status["progress"]["succeeded"]),
        (&"SUCCEEDED".into(), &3.into())
    );
}
