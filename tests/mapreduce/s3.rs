//! Jobs on a real S3 server.

use clew_test_support::{Running, S3};

use crate::{Jobs, cluster, until};

#[test]
#[ignore = "needs an S3 server"]
fn a_job_reads_ranges_publishes_one_run_and_leaves_no_upload() {
    let (s3, cluster) = (S3::start(), cluster(2));
    let rows = |order: &mut dyn Iterator<Item = u32>| {
        String::from_iter(order.map(|n| format!("{n:0999}\n")))
    };
    cluster.write("rows", rows(&mut (0..20_000).rev()));
    cluster.write("note", "from the bucket");
    for (file, key) in [("rows", "in/a%20b"), ("note", "note")] {
        s3.curl(&format!("/{key}"), &format!("--upload-file {}", cluster.path(file).display()))
            .ok();
    }
    let job = |words: &str, reducer| {
        Running::start(cluster.job(words, "", reducer).envs(s3.variables())).wait()
    };
    let listed = |query, tag| {
        let page = s3.curl(query, "").ok();
        Vec::from_iter(page.split(tag).skip(1).map(|it| it.split('<').next().unwrap().to_owned()))
    };

    let words =
        "--input s3://bucket/in --split-size 3M --file s3://bucket/note --output s3a://bucket/out";
    let reducer = r#"cat; echo "$(cat note)"; if mkdir "$HERE/once"; then kill -9 $PPID; fi"#;
    job(words, reducer).fails(0, &["running it again"]);
    assert!(s3.curl("/out/part-00000", "").ok() == rows(&mut (0..20_000)) + "from the bucket\n");
    job(words, "").fails(125, &["exists already"]);
    job("--input s3://bucket/note --output s3://bucket/failed", "cat; exit 3").fails(3, &[]);
    assert_eq!(
        listed("?list-type=2", "<Key>"),
        ["in/a b", "note", "out/_SUCCESS", "out/part-00000"]
    );
    assert_eq!(listed("?uploads=", "<UploadId>"), [""; 0]);

    let mut waiting = cluster.command(
        &format!("run --cpus 2 --tasks 2 --env HERE={}", cluster.scratch.path().display()),
        Some(&until("go")),
    );
    let room = Running::start(&mut waiting);
    cluster.wait_json("app status 3", |app| app["progress"]["running"] == 2);
    let mut late = cluster.command("run --file s3://bucket/out/part-00000 -- true", None);
    let late = Running::start(late.envs(s3.variables()));
    cluster.wait_json("app status 4", |_| true);
    s3.curl("/out/part-00000", "--request DELETE").ok();
    cluster.write("go", "");
    room.wait().ok();
    late.wait().fails(125, &["cannot fetch s3://bucket/out/part-00000"]);

    let mut stranger = cluster.job("--input s3://bucket/in --output out", "", "");
    stranger.envs(s3.variables()).env_remove("AWS_ACCESS_KEY_ID");
    Running::start(&mut stranger).wait().fails(125, &["s3://bucket/in", "403"]);
}
