//! `--file` and `--archive`.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use clew_test_support::{Clew, Running};

use crate::{clew, cluster, sorted_lines};

fn shell(clew: &Clew, script: &str) -> String {
    Running::start(Command::new("sh").args(["-ec", script]).current_dir(&clew.scratch)).wait().ok()
}

#[test]
fn files_and_archives_appear_in_each_tasks_clean_work_directory() {
    let cluster = cluster(2);
    shell(
        &cluster,
        "echo plain > a.txt; mkdir -p in/deep; echo packed > in/deep/b; tar czf env.tar.gz -C in .",
    );
    let script = "echo $(ls) $(cat a.txt renamed env/deep/b); touch litter";
    let output = cluster
        .sh("run --tasks 20 --file a.txt --file a.txt#renamed --archive env.tar.gz", script)
        .ok();
    assert_eq!(output, "a.txt env renamed plain plain packed\n".repeat(20));
}

#[test]
fn twenty_containers_run_one_program_that_was_sent_along() {
    let cluster = cluster(1);
    fs::create_dir(cluster.path("bin")).unwrap();
    fs::copy("/bin/echo", cluster.path("bin/echo")).unwrap();
    assert_eq!(
        cluster.run("run --tasks 20 --cpus 0.1 --memory 32M -- bin/echo hi").ok(),
        "hi\n".repeat(20)
    );
}

#[test]
fn a_script_saved_with_crlf_says_so() {
    let clew = clew();
    clew.write("job.sh", "#!/bin/sh\r\necho hi\r\n");
    fs::set_permissions(clew.path("job.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let ran = clew.run("run --local -- ./job.sh");
    assert!(ran.code == 126 && ran.stderr.contains("carriage return"), "{ran:?}");
}

#[test]
fn an_archive_that_reaches_outside_fails_and_names_the_entry() {
    let cluster = cluster(1);
    shell(&cluster, "mkdir in; echo x > escape; cd in; tar cPf ../bad.tar ../escape");
    cluster
        .run("run --tasks 3 --archive bad.tar -- true")
        .fails(125, &["could not start", "../escape"]);
}

#[test]
fn three_nodes_checksum_the_docs_as_sha256sum_does() {
    let cluster = cluster(3);
    let count = shell(&cluster, "find /usr/share/doc -type f -readable > list; wc -l < list");
    let expected = shell(&cluster, r"xargs -d '\n' sha256sum < list");
    let script = r#"sha256sum "$(sed -n "$((CLEW_TASK_INDEX + 1)){p;q}" list)""#;
    let output = cluster.sh(&format!("run --tasks {count} --file list"), script).ok();
    assert!(sorted_lines(&output) == sorted_lines(&expected));
    assert_eq!(cluster.json("app status 1")["nodes"].as_array().unwrap().len(), 3);
}

#[test]
fn a_sent_file_is_a_plain_file_beside_its_neighbours_and_takes_no_disk() {
    let cluster = cluster(1);
    shell(&cluster, "echo helper > helper; head -c 3M /dev/zero > main");
    let script = r#"touch own; cat "$(dirname "$(realpath main)")/helper"; find . -type f | sort"#;
    let output = cluster.sh("run --disk 1M --file main --file helper", script).ok();
    assert_eq!(output, "helper\n./helper\n./main\n./own\n");
}

#[test]
fn what_a_task_does_to_its_files_does_not_reach_the_next_app() {
    let cluster = cluster(1);
    shell(
        &cluster,
        "mkdir -p in/deep; echo sent | tee file > in/deep/file; tar cf env.tar -C in .",
    );
    let run = |script: &str| cluster.sh("run --file file --archive env.tar", script).ok();
    for path in ["file", "env/deep/file"] {
        run(&format!("chmod u+w {path}; echo lost > {path}; chmod u-w {path}"));
        assert_eq!(run(&format!("cat {path}")), "sent\n");
    }
    let inodes = || run("stat -L -c '%i %y' file env");
    assert_eq!(inodes(), inodes(), "what is intact is fetched once");
}

#[test]
fn an_archive_that_is_cut_between_two_entries_is_refused() {
    let cluster = cluster(1);
    shell(&cluster, "echo > a; echo > b; tar cf whole.tar a b; head -c 1024 whole.tar > cut.tar");
    cluster.run("run --archive cut.tar -- true").fails(125, &["cut short"]);
}
