//! A container's thread, which runs its tasks one after another.

use std::{
    mem,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
};

use clew_proto::{
    AppId, env,
    limits::is_file_name,
    v1::{Exit, Launch, Stop, Task},
};

use crate::{
    app_dir,
    container::Container,
    error::{Context, Error, Result, warn_if_failed},
    group::Limits,
    identity::{self, User},
    keep::keep,
    layout::{self, Segment},
    ledger::{Next, Overfull},
    log::Log,
    node::Node,
    program::Program,
    task,
    wake::Bell,
    workdir::{self, WorkDir},
};

/// Nothing on this thread recurses deeply.
const STACK_BYTES: usize = 256 << 10;

/// The server's hold on a container.
pub struct Handle {
    pub container: Arc<Container>,
    /// Gone with the thread, so that an ended container keeps no descriptor.
    bell: Weak<Bell>,
}

/// All that is the same for each task of a container.
pub struct Runner {
    pub node: Arc<Node>,
    pub container: Arc<Container>,
    pub bell: Arc<Bell>,
    pub user: User,
    pub program: Program,
    pub limits: Limits,
    work_path: PathBuf,
}

impl Handle {
    /// A container that cannot be set up ends at once.
    pub fn start(node: &Arc<Node>, mut launch: Launch) -> Self {
        let (grant, links) =
            (launch.grant.take().unwrap_or_default(), mem::take(&mut launch.links));
        let container = Arc::new(Container::new(grant, links, node.outbox.clone()));
        let started = Bell::new().map(Arc::new).and_then(|bell| {
            let (node, container, weak) = (node.clone(), container.clone(), Arc::downgrade(&bell));
            let thread = thread::Builder::new().name(container.id.to_string());
            let run = move || {
                let runner = Runner::new(node, container.clone(), bell, launch);
                container.end(*runner.map_or_else(Into::into, Runner::run));
            };
            thread.stack_size(STACK_BYTES).spawn(run).cannot("start a thread").map(|_| weak)
        });
        let bell = started.map_err(|error| container.end(*Box::from(error))).unwrap_or_default();
        Self { container, bell }
    }

    pub fn run(&self, tasks: Vec<Task>) -> Result<(), Overfull> {
        let mut ledger = self.container.ledger();
        ledger.add(tasks)?;
        if ledger.idle() {
            drop(ledger);
            self.wake();
        }
        Ok(())
    }

    pub fn stop(&self, stop: Stop) {
        self.container.ledger().stop(stop);
        self.wake();
    }

    pub fn drop_segment(&self, segment: u64) {
        self.container.allow_drop(segment);
        self.wake();
    }

    fn wake(&self) {
        if let Some(bell) = self.bell.upgrade() {
            bell.ring();
        }
    }
}

impl Runner {
    fn new(
        node: Arc<Node>,
        container: Arc<Container>,
        bell: Arc<Bell>,
        mut launch: Launch,
    ) -> Result<Self> {
        let names = container.links.iter().map(|link| &link.name).chain([&container.grant.user]);
        if let Some(name) = { names }.find(|name| !is_file_name(name)) {
            return Err(Error(format!("{name:?} cannot be the name of a file")));
        }
        let account = launch.account.ok_or_else(|| Error("the launch names no account".into()))?;
        let work_path = layout::work_dir(&node.dir, container.id);
        let user = identity::dedicate_thread(&account)?;
        if launch.app_dir {
            let path = app_dir::prepare(&node, AppId(container.grant.app), user)?;
            launch.env.push([env::APP_DIR.as_bytes(), b"=", path.as_os_str().as_bytes()].concat());
        }
        Ok(Self {
            user,
            program: Program::new(&launch.argv, &launch.env, &work_path)?,
            limits: Limits::new(
                &container.grant,
                launch.limits.unwrap_or_default(),
                &node.settings,
            )?,
            work_path,
            node,
            container,
            bell,
        })
    }

    /// Returns the container's exit, once nothing of it is left but its log.
    fn run(self) -> Box<Exit> {
        let grant = &self.container.grant;
        let mut log = Log::new(
            self.app_logs(),
            self.node.keeper,
            Segment { container: self.container.id, master: grant.master, number: 0 },
            self.node.settings.log_cap.0,
        );
        let end = self.run_tasks(&mut log).unwrap_or_else(Into::into);
        warn_if_failed(workdir::remove(&self.work_path));
        end
    }

    fn app_logs(&self) -> PathBuf {
        let grant = &self.container.grant;
        layout::app_logs(&self.node.dir, AppId(grant.app), &grant.user)
    }

    fn run_tasks(&self, log: &mut Log) -> Result<Box<Exit>> {
        let new_work_dir = || WorkDir::create(&self.work_path, self.user, &self.container.links);
        let mut work_dir = new_work_dir()?;
        loop {
            let next = self.container.ledger().next();
            let task = match next {
                Next::Run(task) => task,
                Next::End(exit) => return Ok(exit),
                Next::Wait => {
                    self.bell.wait();
                    continue;
                }
            };
            let exit = task::run(self, &task, &work_dir, log).unwrap_or_else(|failure| *failure);
            let touched = work_dir.touched();
            if touched && exit.succeeded() {
                let to = layout::kept_file(&self.app_logs(), self.container.id, task.index);
                warn_if_failed(keep(&self.work_path, self.user, &to, self.node.keeper));
            }
            if self.container.grant.only_task().is_some() {
                self.container.finish_task(exit.clone());
                return Ok(exit.into());
            }
            self.container.finish_task(exit);
            if touched {
                workdir::remove(&self.work_path)?;
                work_dir = new_work_dir()?;
            }
        }
    }
}
