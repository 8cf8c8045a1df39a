//! What one user can learn of another's work, or do to it.

use crate::cluster::{Cluster, HEAD, MANAGER, me};

#[test]
fn a_system_account_is_refused_at_submission() {
    let mut cluster = Cluster::empty();
    cluster.init("").ok();
    cluster.start_daemon(HEAD, MANAGER);
    let rescue = cluster.clew.run("token rescue --config head/etc/clew/resourcemanager.toml").ok();
    cluster.clew.write("root.toml", rescue);
    cluster
        .with("root.toml", "run -- true")
        .fails(125, &["root is a system account", "system_users"]);
    assert_eq!(cluster.with("root.toml", "app list --json").ok(), "[]\n");
}

#[test]
fn no_variable_or_option_makes_a_user_another() {
    let cluster = Cluster::start("", "");
    let words = "run --env USER=bin --env CLEW_TOKEN=x -- id -un";
    let mut command = cluster.command("head/etc/clew/client.toml", words, None);
    command.env("USER", "bin").env("LOGNAME", "bin");
    assert_eq!(clew_test_support::Running::start(&mut command).wait().ok().trim(), me());
    assert_eq!(cluster.json("app status 1")["user"], me());
}

#[test]
fn others_see_what_an_app_takes_and_none_of_its_text() {
    let cluster = Cluster::start("", "");
    cluster.issue("other.toml", "--user other");
    cluster.on(HEAD, "run --name secret -- ls /secret").fails(2, &["secret"]);
    assert!(cluster.on(HEAD, "app list --json").ok().contains("secret"));
    let seen = cluster.with("other.toml", "app list --json").ok();
    assert!(seen.contains(&me()) && seen.contains("FAILED") && !seen.contains("secret"), "{seen}");
    for words in ["app status 1", "logs 1"] {
        cluster.with("other.toml", words).fails(1, &["belongs to"]);
    }
}

#[test]
fn the_history_and_a_search_by_name_tell_others_no_more() {
    let cluster = Cluster::start("", "history.interval = '20ms'");
    cluster.issue("other.toml", "--user other");
    cluster.on(HEAD, "run --name secret -- echo secret").ok();
    cluster.on(HEAD, "run --detach --name secret -- sleep 600").ok();
    clew_test_support::wait_until("a move", || cluster.json("app status 1")["in_history"] == true);
    assert_eq!(cluster.json("app list --name secret").as_array().unwrap().len(), 2);
    let other = |words: &str| cluster.with("other.toml", words);
    let seen = other("app list --json").ok();
    assert!(seen.contains("SUCCEEDED") && !seen.contains("secret"), "{seen}");
    for words in ["app list --name secret", &format!("app list --name s --user {}", me()), "usage"]
    {
        assert_eq!(other(&format!("{words} --json")).ok(), "[]\n");
    }
    for words in ["app status 1", "app containers 1", "app kill 1", "app move 1 a", "logs 1"] {
        other(words).fails(1, &["belongs to"]);
    }
}

#[test]
fn a_user_whom_the_nodes_do_not_know_closes_none_of_them() {
    let mut cluster = Cluster::start("", "");
    for host in ["second", "third"] {
        cluster.join(host);
        cluster.start_node(host);
    }
    cluster.issue("ghost.toml", "--user ghost");
    for _ in 0..3 {
        cluster.with("ghost.toml", "run -- true").fails(125, &["has no account on this node"]);
    }
    assert_eq!(cluster.json("cluster status")["nodes"]["ready"], 3);
}

mod root {
    use std::{fs, os::unix::process::CommandExt};

    use clew_test_support::Running;
    use nix::unistd::User;

    use super::*;

    /// Accounts that every Linux has. The cluster lets them submit, though not `bin`.
    const OWNER: &str = "nobody";
    const OTHER: &str = "daemon";

    fn start_as(cluster: &Cluster, user: &str, words: &str, script: Option<&str>) -> Running {
        let user = User::from_name(user).unwrap().unwrap();
        let mut command = cluster.command("head/etc/clew/client.toml", words, script);
        Running::start(command.uid(user.uid.as_raw()).gid(user.gid.as_raw()))
    }

    /// The build's own directory may be closed to other users.
    fn cluster(settings: &str) -> Cluster {
        let mut cluster = Cluster::empty();
        let copy = cluster.clew.path("clew");
        // By another process, or a child that some thread forks meanwhile would hold it open.
        Running::start(std::process::Command::new("cp").args([&cluster.clew.binary, &copy]))
            .wait()
            .ok();
        cluster.clew.binary = copy;
        cluster.boot("", settings)
    }

    #[test]
    #[ignore = "needs root"]
    fn the_kernel_says_who_a_user_is() {
        let group = nix::unistd::Group::from_gid(User::from_name(OTHER).unwrap().unwrap().gid);
        let cluster =
            cluster(&format!("access.admin_groups = [{:?}]", group.unwrap().unwrap().name));
        let run = |user, words| start_as(&cluster, user, words, None).wait();
        assert_eq!(run(OWNER, "run -- id -un").ok().trim(), OWNER);
        run("bin", "run -- true").fails(125, &["bin is a system account"]);
        for words in ["node drain head", "node revoke head", "token issue --user nobody"] {
            run(OWNER, words).fails(1, &["only an admin"]);
        }
        run(OWNER, "token rescue --config head/etc/clew/resourcemanager.toml")
            .fails(1, &["Permission denied"]);
        run(OTHER, "token list").ok();
        let mut nameless = cluster.command("head/etc/clew/client.toml", "node list", None);
        Running::start(nameless.uid(3_999_999_999)).wait().fails(1, &["has no account"]);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_user_can_neither_read_nor_stop_anothers_work() {
        let cluster = cluster("");
        cluster.clew.write("input", "private");
        let script = r#"echo made >made; echo $$ $PWD $(readlink -f input) $(sed -n 's/^0:://p' /proc/self/cgroup); exec sleep 600"#;
        let mut owner =
            start_as(&cluster, OWNER, "run --file input --env KEY=private", Some(script));
        let line = owner.lines(1).remove(0);
        let [pid, work, cached, cgroup] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        for words in ["app status 1", "logs 1", "app kill 1"] {
            start_as(&cluster, OTHER, words, None).wait().fails(1, &["belongs to nobody"]);
        }

        let mounts = procfs::mounts().unwrap();
        let cgroups = &mounts.iter().find(|mount| mount.fs_vfstype == "cgroup2").unwrap().fs_file;
        let state = cluster.path(HEAD, "var/lib/clew").display().to_string();
        let reads = [
            format!("{work}/made"),
            cached.to_owned(),
            format!("/proc/{pid}/environ"),
            format!("{state}/node/logs/1@{OWNER}"),
            format!("{state}/node/credentials/key.pem"),
            format!("{state}/resourcemanager/credentials/token.key"),
            format!("{state}/resourcemanager/audit.log"),
        ];
        reads.iter().for_each(|path| assert!(fs::exists(path).unwrap(), "{path}"));
        let mut tries = reads.map(|path| format!("cat {path}")).to_vec();
        tries.push(format!("kill -0 {pid}"));
        // Into the owner's cgroup, and out of its own into the one above.
        tries.push(format!("echo $$ >{cgroups}{cgroup}/cgroup.procs"));
        tries.push(format!(
            "echo $$ >{cgroups}$(sed -n 's/^0:://p' /proc/self/cgroup)/../cgroup.procs"
        ));
        let script: String =
            tries.iter().map(|it| format!("({it}) 2>&1 | grep . || echo allowed\n")).collect();
        let said = start_as(&cluster, OTHER, "run", Some(&script)).wait().ok();
        let refused = said
            .lines()
            .filter(|it| it.ends_with("Permission denied") || it.ends_with("not permitted"));
        assert_eq!(refused.count(), tries.len(), "{said}");

        assert!(!owner.has_ended());
        start_as(&cluster, OWNER, "app kill 1", None).wait().ok();
        owner.wait();
    }

    #[test]
    #[ignore = "needs root"]
    fn a_mapreduce_job_reads_and_writes_with_its_users_rights_alone() {
        use std::os::unix::fs::{MetadataExt, PermissionsExt};

        let cluster = cluster("");
        let open = cluster.clew.path("open");
        fs::create_dir(&open).unwrap();
        cluster.clew.write("public", "b\na\n");
        cluster.clew.write("private", "secret\n");
        for (name, mode) in [("open", 0o777), ("public", 0o644), ("private", 0o600)] {
            fs::set_permissions(cluster.clew.path(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        let job = |input| {
            let words = format!("mapreduce --input {input} --output open/{input}");
            start_as(&cluster, OWNER, &words, None).wait()
        };
        job("public").ok();
        let part = open.join("public/part-00000");
        assert_eq!(fs::read_to_string(&part).unwrap(), "a\nb\n");
        assert_eq!(
            part.metadata().unwrap().uid(),
            User::from_name(OWNER).unwrap().unwrap().uid.as_raw()
        );
        job("private").fails(1, &["Permission denied"]);
    }
}
