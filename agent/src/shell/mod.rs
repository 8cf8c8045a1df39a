//! Sockets, clocks and tasks around the core.

mod dispatch;
mod identity;
mod inside;
mod kept;
mod launcher;
mod leader;
mod service;
mod trust;

use std::{
    env,
    ffi::OsString,
    fs, io,
    net::SocketAddr,
    os::unix::ffi::OsStringExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use clew_net::{Credentials, Dialer, Leader};
use clew_proto::v1::NodeAddress;
use tokio::{
    net::TcpListener,
    sync::{Notify, mpsc},
    task::JoinSet,
};

use crate::{
    Config, Error,
    accounts::Accounts,
    files::{Cache, Source},
    health::Health,
    logs::{Library, Retention},
    node::{Event, Node, Profile, StreamId},
};
use dispatch::{Input, Shell};
pub use inside::Inside;
use trust::Trust;

/// When this many inputs wait for the core, the peers that send them are no longer read.
const INBOX: usize = 256;

/// The way to the core.
#[derive(Clone)]
pub(crate) struct Inbox(mpsc::Sender<Input>);

/// What the rest of the NodeManager waits for.
#[derive(Default)]
struct Milestones {
    caught_up: Notify,
    joined: Notify,
}

impl Inbox {
    fn next_stream() -> StreamId {
        static LAST: AtomicU64 = AtomicU64::new(0);
        StreamId(LAST.fetch_add(1, Relaxed))
    }

    pub async fn send(&self, event: Event) {
        self.input(Input::Event(event)).await;
    }

    async fn input(&self, input: Input) {
        // It fails only while the NodeManager stops.
        self.0.send(input).await.ok();
    }

    /// Waits for the NodeManager to stop.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

/// Serves the node until `stop`, which leaves the launcher and its containers running.
///
/// `launcher_command` is run whenever no launcher answers, if the config allows. `ready` is called
/// at the first welcome from a leader. `stop` is first awaited once the node listens. `beside`
/// starts any auxiliary services.
pub async fn run(
    mut config: Config,
    launcher_command: Vec<OsString>,
    beside: impl FnOnce(Inside),
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    config.check()?;
    // Tasks reach the cache by links, which must hold from any directory.
    config.dir = fs::create_dir_all(&config.dir)
        .and_then(|()| config.dir.canonicalize())
        .map_err(unusable(&config.dir))?;
    let milestones = Arc::new(Milestones::default());
    let mut tasks = start(config, launcher_command, beside, &milestones).await?;
    let announce = async {
        milestones.joined.notified().await;
        ready();
        std::future::pending().await
    };
    tokio::select! {
        () = stop => Ok(()),
        never = announce => never,
        Some(ended) = tasks.join_next() => ended.expect("the NodeManager's tasks do not panic"),
    }
}

/// The tasks run until they are dropped, or one of them fails.
async fn start(
    config: Config,
    launcher_command: Vec<OsString>,
    beside: impl FnOnce(Inside),
    milestones: &Arc<Milestones>,
) -> Result<JoinSet<Result<(), Error>>, Error> {
    let credentials = Credentials::load(&config.credentials)?;
    let cannot_listen = |error| Error::Listen(config.listen, error);
    let listener = TcpListener::bind(config.listen).await.map_err(cannot_listen)?;
    let socket = config.socket.as_deref().map(identity::listen).transpose()?;
    let leader =
        Leader::new(Dialer::with_certificate(&credentials), config.resourcemanagers.clone());
    let trust = Trust::open(&config.credentials, leader.clone())?;
    let profile = profile(&config, &credentials, listener.local_addr().map_err(cannot_listen)?)?;

    let source = Source::new(leader.clone());
    let cache = Cache::open(&config.dir, config.cache, source).map_err(unusable(&config.dir))?;
    let library = Library::new(&config.dir);
    let (retention, logged) =
        Retention::open(library.clone(), config.logs).map_err(unusable(&config.dir))?;
    let (sender, inputs) = mpsc::channel(INBOX);
    let inbox = Inbox(sender);
    // Ahead of any registration, so that a node that is unwell gets no work at all.
    let mut health = Health::new(config.dir.clone(), config.health);
    let first_sample = health.sample();
    inbox.send(Event::Health(first_sample.clone())).await;

    beside(Inside {
        address: profile.address.clone(),
        dir: config.dir.clone(),
        ca: credentials.ca.clone(),
        inbox: inbox.clone(),
        leader: leader.clone(),
    });
    let shell = Shell::new(
        Node::new(profile, logged),
        Accounts::new(config.system_users),
        cache,
        library.clone(),
        inbox.clone(),
        Arc::clone(milestones),
    );
    let command = config.start_launcher.then_some(launcher_command);
    let gate = service::Gate::new(&config.dir, credentials.tokens.at_node(), &trust);
    let routes = service::routes(gate, inbox.clone(), library);
    let milestones = Arc::clone(milestones);

    let mut tasks = JoinSet::new();
    tasks.spawn(launcher::attend(config.dir, command, inbox.clone()));
    tasks.spawn(trust.clone().upkeep(credentials.clone()));
    tasks.spawn(leader::attend(trust, inbox.clone()));
    if let Some(socket) = socket {
        tasks.spawn(async move { identity::serve(socket, leader).await });
    }
    tasks.spawn(async move { match shell.run(inputs).await {} });
    tasks.spawn(async move { match health.watch(first_sample, inbox).await {} });
    tasks.spawn(async move { match retention.run().await {} });
    tasks.spawn(async move {
        // Until then callers wait in the backlog, and none is told that a container is not here.
        milestones.caught_up.notified().await;
        Ok(clew_net::serve(listener, &credentials, routes).await?)
    });
    Ok(tasks)
}

fn profile(
    config: &Config,
    credentials: &Credentials,
    bound: SocketAddr,
) -> Result<Profile, Error> {
    let address = match &config.advertise {
        Some(address) => address.clone(),
        None if bound.ip().is_unspecified() => format!("{}:{}", config.name, bound.port()),
        None => bound.to_string(),
    };
    // Read now: after an upgrade, the kernel names the old file "(deleted)".
    let program = env::current_exe().map_err(|error| Error::Host("this program's path", error))?;
    Ok(Profile {
        address: NodeAddress { name: config.name.clone(), address },
        rack: config.rack.clone(),
        labels: config.labels.clone(),
        capacity: config.capacity().map_err(|error| Error::Host("the machine's size", error))?,
        resourcemanagers: config.resourcemanagers.clone(),
        ca: credentials.ca.clone(),
        program: program.into_os_string().into_vec(),
    })
}

fn unusable(dir: &Path) -> impl FnOnce(io::Error) -> Error {
    |error| Error::Dir(dir.to_owned(), error)
}
