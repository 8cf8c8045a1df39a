//! Who gets in.

use std::fs;

use super::*;

#[test]
fn the_ports_are_closed_until_they_are_asked_for() {
    clew().dev("").run("hadoop-env --dir hadoop").fails(1, &["closed", "--hadoop"]);
}

#[test]
#[ignore = "needs root and Hadoop"]
fn only_this_clusters_unexpired_token_gets_in_whatever_name_is_claimed() {
    let _turn = turn();
    let cluster = clew().hadoop_dev("", None);
    let list = || {
        let mut list = cluster.hadoop("yarn.client.cli.ApplicationCLI", "application -list");
        list.env("HADOOP_USER_NAME", "someone-else");
        list
    };
    assert!(run(&mut list()).ok().contains("Total number of applications"));
    let refused = |list: &mut Command, why: &str| {
        let ran = run(list);
        assert!(ran.code != 0 && ran.stderr.contains(why), "{ran:?}");
    };
    refused(list().env_remove("HADOOP_TOKEN_FILE_LOCATION"), "clew needs a token");

    let token = cluster.path("hadoop/token");
    let mut bytes = fs::read(&token).unwrap();
    let claimed = bytes.windows(4).rposition(|it| it == b"root").unwrap();
    bytes[claimed] = b'b';
    fs::write(&token, bytes).unwrap();
    refused(&mut list(), "did not issue the token");
    let refusals = cluster.home("resourcemanager-1").join("hadoop/refusals.log");
    assert!(fs::read_to_string(refusals).unwrap().contains("did not issue the token"));

    cluster.run("hadoop-env --dir hadoop --life 1ms").ok();
    refused(&mut list(), "the token has expired");
}
