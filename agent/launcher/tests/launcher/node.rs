//! A running launcher, with the test in the NodeManager's place.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::Instant,
};

use clew_launcher::layout::{self, Segment};
use clew_proto::{
    AppId, ContainerId,
    v1::{
        ContainerUpdate, Exit, Grant, Launch, LauncherEvent, LauncherHello, LauncherOrder, Limits,
        LogRecord, Resources, RunTasks, Stop, Task, TaskOutcome, Usage, exit::Cause,
        launcher_event::Event, launcher_order::Order, log_record::Entry,
    },
};
use clew_test_support::{PATIENCE, Running, signal, wait_for};
use nix::sys::signal::Signal;
use prost::Message;

use crate::site::{Mode, Site};

pub const MIB: u64 = 1 << 20;
const APP: AppId = AppId(1);
const USER: &str = "owner";

/// For every script. `await NAME` returns once the test has called [`Node::open`], and `hold N`
/// fills N MiB, prints a line and sleeps.
const FUNCTIONS: &str = r#"
await() { until [ -e "$S/$1" ]; do sleep 0.05; done; }
hold() { perl -e '$| = 1; $x = "x"; $x x= $ARGV[0] << 20; print "held\n"; sleep' "$1"; }
"#;

/// The start of a script. It leaves an orphan in a session of its own, which ignores SIGTERM and
/// prints its pid.
pub const STUBBORN: &str = r#"(setsid sh -c 'trap "" TERM; echo $$; exec sleep 1000' &);"#;

pub struct Node {
    process: Option<Running>,
    pub socket: UnixStream,
    pub hello: LauncherHello,
    /// What this connection has been told.
    pub heard: BTreeMap<u64, Heard>,
    /// The container of each outcome, in the order that they came.
    pub finished: Vec<u64>,
    containers: u64,
    pub site: Site,
}

#[derive(Debug, Default)]
pub struct Heard {
    pub held: Option<clew_proto::v1::Held>,
    pub outcomes: Vec<TaskOutcome>,
    pub end: Option<Exit>,
    pub log_grew: bool,
    pub log_full: Option<u64>,
    pub usage: Usage,
}

impl Node {
    pub fn start(mode: Mode, settings: &str) -> Self {
        Self::at(Site::new(mode, settings))
    }

    pub fn at(site: Site) -> Self {
        let (socket, (hello, heard, finished)) =
            (UnixStream::pair().unwrap().0, Default::default());
        let mut node = Self { process: None, socket, hello, heard, finished, containers: 0, site };
        node.restart();
        node
    }

    pub fn restart(&mut self) {
        self.process = Some(self.site.spawn());
        self.reconnect();
    }

    pub fn reconnect(&mut self) {
        let process = self.process.as_mut().unwrap();
        self.socket = wait_for("the launcher's socket", || {
            assert!(!process.has_ended(), "the launcher has ended");
            self.site.connect().ok()
        });
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        self.heard.clear();
        self.hello = LauncherHello::default();
        while self.hello.enforcement.is_none() {
            self.hear().unwrap();
        }
    }

    pub fn pid(&self) -> i32 {
        self.process.as_ref().unwrap().pid()
    }

    /// Returns the launcher's exit code.
    pub fn end_by(&mut self, how: Signal) -> i32 {
        signal(self.pid(), how);
        let ran = self.process.take().unwrap().wait();
        eprint!("{}", ran.stderr);
        ran.code
    }

    pub fn send(&mut self, order: Order) {
        let message = LauncherOrder { order: Some(order) }.encode_to_vec();
        self.socket
            .write_all(&[&(message.len() as u32).to_be_bytes(), &message[..]].concat())
            .unwrap();
    }

    /// A launch of 256 MiB and one CPU, with a new id.
    pub fn command(&mut self, argv: &[&str]) -> Launch {
        self.containers += 1;
        let grant = Grant {
            container: self.containers,
            app: APP.0,
            user: USER.into(),
            resources: Some(Resources::new(256, 1000)),
            ..Default::default()
        };
        Launch {
            grant: Some(grant),
            argv: argv.iter().map(|&word| word.into()).collect(),
            env: vec![format!("S={}", self.site.shared.display()).into()],
            account: Some(self.site.account()),
            ..Default::default()
        }
    }

    pub fn script(&mut self, script: &str) -> Launch {
        self.command(&["sh", "-c", &format!("{FUNCTIONS}{script}")])
    }

    /// Launches a container with `count` tasks.
    pub fn launch(&mut self, launch: Launch, count: u64) -> u64 {
        let container = launch.grant.as_ref().unwrap().container;
        self.send(Order::Launch(launch));
        let tasks = (0..count).map(|index| Task { index, ..Default::default() }).collect();
        self.send(Order::Run(RunTasks { container, tasks }));
        container
    }

    /// Launches a script as a container's one task.
    pub fn begin(&mut self, script: &str, adjust: impl FnOnce(&mut Launch)) -> u64 {
        let mut launch = self.script(script);
        adjust(&mut launch);
        self.launch(launch, 1)
    }

    pub fn run(&mut self, script: &str, adjust: impl FnOnce(&mut Launch)) -> Exit {
        let container = self.begin(script, adjust);
        self.exit(container)
    }

    /// The stdout of a script that must succeed.
    #[track_caller]
    pub fn output(&mut self, script: &str, adjust: impl FnOnce(&mut Launch)) -> String {
        let container = self.begin(script, adjust);
        let exit = self.exit(container);
        assert!(exit.succeeded(), "{exit:?}");
        self.stdout(container)
    }

    pub fn stop(&mut self, container: u64, after_task: bool) {
        let (cause, detail) = (Cause::Cancelled.into(), "by the test".into());
        self.send(Order::Stop(Stop { container, cause, detail, after_task }));
    }

    /// Stops a container that must still be running its first task.
    #[track_caller]
    pub fn cancel(&mut self, container: u64) -> Exit {
        self.stop(container, false);
        self.end(container);
        let exit = self.exit(container);
        assert_eq!(exit.cause(), Cause::Cancelled, "{exit:?}");
        exit
    }

    /// Lets the tasks that `await` this name go on.
    pub fn open(&self, name: &str) {
        fs::write(self.site.shared.join(name), "").unwrap();
    }

    /// Reads news until `probe` finds something in a container's.
    #[track_caller]
    pub fn until<T>(&mut self, container: u64, probe: impl Fn(&mut Heard) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            // Silence ends the wait sooner. This is for a task that keeps reporting its usage.
            assert!(started.elapsed() < PATIENCE * 5, "gave up, having heard {:?}", self.heard);
            if let Some(found) = probe(self.heard.entry(container).or_default()) {
                return found;
            }
            if let Err(error) = self.hear() {
                panic!("{error}, having heard {:?}", self.heard[&container]);
            }
        }
    }

    #[track_caller]
    pub fn outcomes(&mut self, container: u64, count: usize) -> Vec<(u64, Exit)> {
        let all = self.until(container, |it| Some(it.outcomes.get(..count)?.to_vec()));
        all.into_iter().map(|outcome| (outcome.index, outcome.exit.unwrap())).collect()
    }

    #[track_caller]
    pub fn causes(&mut self, container: u64, count: usize) -> Vec<(u64, Cause)> {
        self.outcomes(container, count).iter().map(|(task, exit)| (*task, exit.cause())).collect()
    }

    /// Waits for a report of a running task's usage that is as `wanted`.
    #[track_caller]
    pub fn usage(&mut self, container: u64, wanted: impl Fn(&Usage) -> bool) {
        self.until(container, |it| {
            assert!(it.outcomes.is_empty(), "it has ended: {it:?}");
            wanted(&it.usage).then_some(())
        });
    }

    /// How the first task ended.
    #[track_caller]
    pub fn exit(&mut self, container: u64) -> Exit {
        self.outcomes(container, 1).remove(0).1
    }

    #[track_caller]
    pub fn end(&mut self, container: u64) -> Exit {
        self.until(container, |it| it.end.clone())
    }

    /// Waits until a container has printed `count` lines.
    #[track_caller]
    pub fn lines(&mut self, container: u64, count: usize) -> Vec<String> {
        loop {
            let lines: Vec<_> = self.stdout(container).lines().map(String::from).collect();
            if lines.len() >= count {
                return lines;
            }
            self.until(container, |it| {
                let grew = std::mem::take(&mut it.log_grew);
                let failed = it.outcomes.iter().any(|it| !it.exit.as_ref().unwrap().succeeded());
                assert!(grew || !failed, "it printed only {lines:?}: {it:?}");
                grew.then_some(())
            });
        }
    }

    /// Waits for a container's first line, which lists processes.
    #[track_caller]
    pub fn pids(&mut self, container: u64) -> Vec<i32> {
        self.lines(container, 1)[0].split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn stdout(&self, container: u64) -> String {
        let parts = self.log(container).into_iter().filter_map(|record| match record.entry? {
            Entry::Stdout(bytes) => Some(bytes),
            _ => None,
        });
        String::from_utf8(parts.flatten().collect()).unwrap()
    }

    pub fn log(&self, container: u64) -> Vec<LogRecord> {
        let mut records = Vec::new();
        for path in self.segments(container).values() {
            let mut rest = &fs::read(path).unwrap()[..];
            while let Ok(record) = LogRecord::decode_length_delimited(&mut rest) {
                records.push(record);
            }
        }
        records
    }

    pub fn segments(&self, container: u64) -> BTreeMap<u64, PathBuf> {
        let entries = fs::read_dir(layout::app_logs(&self.site.dir, APP, USER));
        let named = entries.into_iter().flatten().map(Result::unwrap).filter_map(|entry| {
            let segment = Segment::parse(entry.file_name().to_str()?)?;
            (segment.container.0 == container).then(|| (segment.number, entry.path()))
        });
        named.collect()
    }

    pub fn kept_file(&self, container: u64) -> PathBuf {
        layout::kept_file(&layout::app_logs(&self.site.dir, APP, USER), ContainerId(container), 0)
    }

    pub fn work_dir(&self, container: u64) -> PathBuf {
        layout::work_dir(&self.site.dir, ContainerId(container))
    }

    pub fn work_dirs(&self) -> usize {
        fs::read_dir(layout::work(&self.site.dir)).unwrap().count()
    }

    /// Takes in one event.
    pub fn hear(&mut self) -> io::Result<()> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut message)?;
        match LauncherEvent::decode(&*message)?.event.unwrap() {
            Event::Hello(hello) => self.hello = hello,
            Event::Held(held) => {
                self.update(held.container.clone().unwrap()).held = Some(held.clone())
            }
            Event::Update(update) => _ = self.update(update),
            Event::LogGrew(container) => self.about(container).log_grew = true,
            Event::LogFull(at) => self.about(at.container).log_full = Some(at.segment),
            Event::Usage(report) => {
                for each in report.containers {
                    self.about(each.container).usage = each.usage.unwrap();
                }
            }
        }
        Ok(())
    }

    fn update(&mut self, update: ContainerUpdate) -> &mut Heard {
        let ledger = update.ledger.as_ref().unwrap();
        self.finished.extend(ledger.outcomes.iter().map(|_| update.container));
        let heard = self.about(update.container);
        assert_eq!(heard.end, None, "news came after the end: {update:?}");
        heard.outcomes.extend(update.ledger.unwrap().outcomes);
        heard.end = update.end;
        heard
    }

    fn about(&mut self, container: u64) -> &mut Heard {
        self.heard.entry(container).or_default()
    }
}

impl Drop for Node {
    /// Every test also shows that the launcher stops cleanly.
    fn drop(&mut self) {
        if self.process.is_some() && !thread::panicking() {
            assert_eq!(self.end_by(Signal::SIGTERM), 0);
            assert_eq!((self.work_dirs(), self.site.cgroups()), (0, Vec::new()));
        }
    }
}

pub fn as_it_is(_: &mut Launch) {}

pub fn sized(memory_mib: u64, cpu_millis: u64) -> impl Fn(&mut Launch) {
    move |it| it.grant.as_mut().unwrap().resources = Some(Resources::new(memory_mib, cpu_millis))
}

pub fn limited(limits: Limits) -> impl Fn(&mut Launch) {
    move |it| it.limits = Some(limits)
}
