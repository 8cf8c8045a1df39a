//! Mistakes get an error that names the cause.

use std::fs;

use crate::{clew, cluster};

#[test]
fn bad_options_are_refused_before_anything_starts() {
    let clew = clew();
    for (options, code, phrase) in [
        ("--memory 12X", 2, "is not a size"),
        ("--memory 512", 2, "needs a unit, as in 512M"),
        ("--cpus lots", 2, "is not a number of CPUs"),
        ("--timeout 10", 2, "unit"),
        ("--detach", 2, "cannot be used with"),
        ("--grow-memory 1G", 125, "write --grow-memory=1G"),
        ("--cpus 0", 125, "--cpus must be at least 0.001"),
        ("--tasks 0", 125, "from 1 to 1000000000 tasks"),
        ("--timeout 0s", 125, "a limit of 0"),
        ("--env NOT_SET_ANYWHERE", 125, "is not set here"),
        ("--file missing", 125, "cannot read missing"),
        ("--file /", 125, "no name"),
        ("--file /etc", 125, "is a directory"),
        ("--file /dev/zero", 125, "is not a regular file"),
        ("--file /etc/passwd#../x", 125, "is not a plain file name"),
    ] {
        clew.run(&format!("run --local {options} -- true")).fails(code, &[phrase]);
    }
}

#[test]
fn the_cluster_refuses_what_can_never_run_and_carries_on() {
    let cluster = cluster(1);
    cluster.run("run --memory 3G -- true").fails(125, &["cannot submit", "3 GiB", "2 GiB"]);
    cluster.run("run --cpus 3 -- true").fails(125, &["3 CPUs"]);
    cluster.run("run --resource gpu=1 -- true").fails(125, &["gpu"]);
    cluster.run("run --queue nowhere -- true").fails(125, &["nowhere"]);
    cluster.run("app status 99").fails(1, &["99"]);
    cluster.run("logs 99").fails(1, &["99"]);
    cluster.run("node status node-9").fails(1, &["node-9"]);
    cluster.run("run --gang --tasks 2 --memory 1G -- true").fails(125, &["not beside its master"]);
    cluster.run("run -- true").ok();
    cluster.run("logs 1 --task 1").fails(1, &["app 1 has 1 task"]);
    let ran = cluster.run("run --file /etc/passwd#job -- job").fails(127, &["write ./job"]);
    assert!(!ran.stderr.contains("avoiding"), "{ran:?}");
}

#[test]
fn a_check_finds_a_name_that_the_certificate_lacks_and_a_missing_script() {
    let cluster = cluster(1);
    let config = fs::read_to_string(cluster.home("node-1").join("config.toml")).unwrap();
    for (old, new, phrase) in [
        (r#"name = "node-1""#, "name = 'other'", "the certificate is for node-1"),
        ("[health]", "[health]\nscript = '/absent'", "cannot find the health script /absent"),
    ] {
        cluster.write("bad.toml", config.replace(old, new));
        cluster.run("nodemanager --check --config bad.toml").fails(1, &[phrase]);
    }
}

#[test]
fn an_io_rate_that_will_not_hold_is_reported() {
    let mut cluster = cluster(1);
    cluster.reconfigure("node-1", |it| it.replace(r#""auto""#, r#""monitor""#));
    cluster.run("run --io-rate 1M -- true").fails(0, &["--io-rate does not hold on 1 node"]);
}

#[test]
fn a_config_typo_gives_its_line_and_a_fix() {
    let cluster = cluster(1);
    for (role, daemon) in [("nodemanager", "node-1"), ("resourcemanager", "resourcemanager-1")] {
        let config = fs::read_to_string(cluster.home(daemon).join("config.toml")).unwrap();
        cluster.write("typo.toml", format!("\nlisen = 1\n{config}"));
        cluster
            .run(&format!("{role} --config typo.toml"))
            .fails(1, &["line 2", "did you mean `listen`?"]);
    }
}

#[test]
fn with_no_cluster_the_error_says_what_to_do() {
    let clew = clew();
    let output = clew
        .command("app list", None)
        .env_remove("CLEW_CONFIG")
        .env("HOME", clew.scratch.path())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("help: set CLEW_CONFIG"));
}
