//! Each way into a cluster, at a usual size and at ten times that, to show any cliff.

use clew_proto::{AppId, v1::AppFilter};
use clew_test_support::Dev;
use nix::sys::signal::Signal::SIGTERM;

use crate::{
    clew,
    figures::{Samples, rounds, seconds, sized, time},
    launch::from_clients,
    mapreduce::{GB, write_rows},
    peers::yarn,
    sdk,
    soak::shell,
    web,
};

/// The usual cluster has run so many apps, and an array of so many tasks. It has a tenth as many
/// queues and tokens.
const USUAL: usize = 500;
/// Ten times the size may take ten times as long, and noise some more.
const CLIFF: f64 = 15.0;
/// App 1 is the array, and app 2 runs.
const COMMANDS: [&str; 31] = [
    "clew run -- true",
    "clew app kill $(clew run --detach -- sleep 600)",
    "clew app kill $(clew app submit --detach -- sleep 600)",
    "rm -rf out; clew mapreduce --input in --output out",
    "clew workflow check flow.toml",
    "clew workflow run flow.toml",
    "clew app list",
    "clew app list --limit 1000000 --json",
    "clew app list --name nowhere",
    "clew app status 1",
    "clew app containers 1",
    "clew app wait 1",
    "clew app move 2 q1 && clew app move 2 default",
    "clew app priority 2 1",
    "clew logs 1",
    "clew usage",
    "clew node list",
    "clew node status node-1",
    "clew node drain node-2 && clew node resume node-2",
    "clew queue list",
    "clew queue status",
    "clew queue reload queues.toml",
    "clew queue import fair-scheduler.xml",
    "clew cluster status",
    "clew top",
    "clew token issue --user ann",
    "clew token list",
    "clew hadoop-env --dir another",
    "clew doctor",
    "clew completions bash",
    "clew --help",
];
const PATHS: [&str; 11] = [
    "/ws/v1/cluster/metrics",
    "/ws/v1/cluster/scheduler",
    "/ws/v1/cluster/nodes",
    "/ws/v1/cluster/apps",
    "/ws/v1/cluster/appstatistics",
    "/view/cluster",
    "/view/queues",
    "/view/nodes",
    "/view/apps",
    "/view/apps/1",
    "/api/apps/1/logs",
];
/// These need the ResourceManager to be stopped.
const TRANSFERS: [&str; 2] = [
    "rm -f copy; clew cluster backup --config dev/resourcemanager-1/config.toml copy",
    "find dev -name store.redb -delete; clew cluster restore --config dev/resourcemanager-1/config.toml copy",
];

/// What was timed, and its median in milliseconds.
type Timings = Vec<(String, f64)>;

pub fn interfaces() {
    compare(sized(USUAL), "apps", |size| {
        let cluster = filled(size);
        let mut timings = Timings::from(COMMANDS.map(|script| script_ms(&cluster, script)));
        timings.extend(sdk_calls(&cluster, size));
        let token = sdk::config(&cluster).token;
        let (url, session) = web::sign_in(&mut cluster.command("ui", None));
        for path in PATHS {
            let bearer = if path.starts_with("/ws/") { &token } else { &session };
            let (samples, _) = web::fetch(&format!("{url}{path}"), bearer, rounds(3));
            timings.push((format!("GET {path}"), samples.median()));
        }
        let driver = yarn::driver(&cluster);
        for (request, least) in [("apps", size), ("nodes", 2)] {
            let ask = || assert!(driver.ask(request) >= least);
            ask();
            timings.push(median_ms(&format!("Hadoop IPC: list the {request}"), ask));
        }
        cluster.run("app kill 2").ok();
        cluster.stop("resourcemanager-1", SIGTERM);
        timings.extend(TRANSFERS.map(|script| script_ms(&cluster, script)));
        timings
    });
}

/// Logs and archives of 100 MB and 1 GB. The log is of 20 tasks, as a node keeps 64 MiB of each.
pub fn bulk() {
    compare(sized(100), "MB", |megabytes| {
        let (cluster, bytes) = (clew().dev(""), megabytes * (GB / 1000));
        write_rows(&cluster, bytes);
        time(&mut shell(
            &cluster,
            "mkdir tree && split --lines 1000 -a 5 in tree/ && tar -cf tree.tar tree",
        ));
        let once = |what: &str, script: String| {
            // Or it would wait for the disk to take what was written before.
            time(&mut shell(&cluster, "sync --file-system ."));
            (
                what.to_owned(),
                time(&mut shell(&cluster, &format!("test $({script}) = {bytes}"))).0 * 1e3,
            )
        };
        let print =
            format!("clew run --tasks 20 -- head --bytes {} $PWD/in | wc --bytes", bytes / 20);
        let unpack = "clew run --archive tree.tar -- find tree/ -type f -printf '%s\\n' \
            | awk '{ sum += $1 } END { printf \"%.0f\", sum }'";
        vec![
            once("a log, followed", print),
            once("a log, read afterwards", "clew logs 1 | wc --bytes".into()),
            once("an archive, sent and unpacked", unpack.into()),
            once("the same archive again", unpack.into()),
            once("a file, sent", "clew run --file in -- stat --dereference --format %s in".into()),
            once("the same, by cp and sync", "cp in copy && sync copy && wc --bytes <copy".into()),
        ]
    });
}

fn compare(usual: usize, unit: &str, measure: impl Fn(usize) -> Timings) {
    let [small, large] = [usual, 10 * usual].map(measure);
    println!("{:>12} {:>12}  times", format!("{usual} {unit}"), format!("{} {unit}", 10 * usual));
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        let note = if large / small > CLIFF { "  <- A CLIFF" } else { "" };
        println!("{small:>9.1} ms {large:>9.1} ms {:>6.1}  {what}{note}", large / small);
    }
}

fn filled(size: usize) -> Dev {
    let (clew, few) = (clew(), size / 10 + 2);
    let each = |count, line: &dyn Fn(usize) -> String| String::from_iter((0..count).map(line));
    clew.write(
        "queues.toml",
        each(few, &|n| format!("[[queue]]\nname = 'q{n}'\n")) + "[[queue]]\nname = 'default'\n",
    );
    let queues = each(few, &|n| format!("<queue name='q{n}'/>"));
    clew.write("fair-scheduler.xml", format!("<allocations>{queues}</allocations>"));
    clew.write("flow.toml", each(size, &|n| format!("[steps.s{n}]\nrun = ['true']\n")));
    let cluster = clew.hadoop_dev("--nodes 2 --queues queues.toml", None);
    write_rows(&cluster, size * 10_000);
    let run = |words: &str| drop(time(&mut cluster.command(words, None)));
    run(&format!("run --tasks {size} -- echo line"));
    run("run --detach --cpus 0.1 -- sleep 3600");
    cluster.wait_json("app status 2", |app| app["progress"]["running"] == 1);
    from_clients(size, || run("run -- true"));
    from_clients(few, || run("token issue --user bob"));
    cluster
}

fn sdk_calls(cluster: &Dev, size: usize) -> Timings {
    let (runtime, client) = (sdk::runtime(), sdk::client(cluster));
    let all = || runtime.block_on(client.apps(AppFilter::default(), usize::MAX)).unwrap();
    vec![
        median_ms("SDK: cluster", || drop(runtime.block_on(client.cluster()).unwrap())),
        median_ms("SDK: app", || drop(runtime.block_on(client.app(AppId(1))).unwrap())),
        median_ms("SDK: containers", || {
            drop(runtime.block_on(client.containers(AppId(1))).unwrap())
        }),
        median_ms("SDK: queues", || drop(runtime.block_on(client.queues()).unwrap())),
        median_ms("SDK: all apps", || assert!(all().len() >= size)),
    ]
}

fn script_ms(cluster: &Dev, script: &str) -> (String, f64) {
    median_ms(script, || drop(time(&mut shell(cluster, script))))
}

fn median_ms(what: &str, work: impl Fn()) -> (String, f64) {
    let samples = Vec::from_iter((0..rounds(3)).map(|_| seconds(&work) * 1e3));
    (what.to_owned(), Samples::from(samples).median())
}
