//! The sockets and the clock around a [`Session`].

use std::{
    collections::BTreeMap,
    env,
    ops::{Deref, DerefMut},
    time::Duration,
};

use clew_net::{Dialer, Leader, Role, is_transient};
use clew_proto::{
    Now,
    v1::{
        ContainerOrders, MasterReport, NodeAddress, agent_client::AgentClient,
        masters_client::MastersClient,
    },
};
use tokio::{
    sync::{broadcast, mpsc},
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tokio_stream::{
    StreamExt,
    wrappers::{BroadcastStream, UnboundedReceiverStream},
};
use tonic::{Code, Status};

use super::{Event, Input, Message, Session, Start};
use crate::Error;

const INPUTS_AHEAD: usize = 64;
/// A leader that leaves this many reports unread loses the stream.
const REPORTS_AHEAD: usize = 256;

/// A running master's connection to its cluster. It has all the methods of [`Session`].
pub struct Master {
    session: Session,
    leader: Leader,
    /// From the agents.
    inputs: (mpsc::Sender<Arrival>, mpsc::Receiver<Arrival>),
    attending: Option<Attending>,
    /// Unbounded, as an agent's answers pace the orders that it is sent.
    agents: BTreeMap<String, mpsc::UnboundedSender<ContainerOrders>>,
    streams: JoinSet<()>,
}

type Arrival = Result<Input, Status>;

struct Attending {
    reports: broadcast::Sender<MasterReport>,
    news: mpsc::Receiver<Arrival>,
    task: AbortHandle,
}

impl Master {
    /// Registers with the cluster that the agent described in the environment.
    pub async fn register() -> Result<(Self, Start), Error> {
        let variable = |name| env::var(name).map_err(|_| Error::NotAMaster(name));
        let dialer = Dialer::with_token(
            &variable(clew_proto::env::CA)?,
            &variable(clew_proto::env::TOKEN)?,
        )?;
        let addresses =
            variable(clew_proto::env::RESOURCEMANAGERS)?.split(',').map(str::to_owned).collect();
        let mut master = Self {
            session: Session::default(),
            leader: Leader::new(dialer, addresses),
            inputs: mpsc::channel(INPUTS_AHEAD),
            attending: None,
            agents: BTreeMap::new(),
            streams: JoinSet::new(),
        };
        loop {
            master.session.events(Now::real());
            master.turn(Duration::MAX).await?;
            if let Some(start) = master.session.start() {
                return Ok((master, start?));
            }
        }
    }

    /// Sends what the master has done, and waits for what happens next. The batch may be empty.
    /// `None` means that the app has finished and the master should exit.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        self.next_by(Duration::MAX).await
    }

    /// As [`Self::next`], but returns by `deadline`, which is on the clock of [`Session::now`].
    pub async fn next_by(&mut self, deadline: Duration) -> Result<Option<Vec<Event>>, Error> {
        self.turn(deadline).await?;
        Ok((!self.session.is_finished()).then(|| self.session.events(Now::real())))
    }

    async fn turn(&mut self, deadline: Duration) -> Result<(), Error> {
        self.session.flush().into_iter().for_each(|message| self.send(message));
        while self.streams.try_join_next().is_some() {}

        let wait = deadline.min(self.session.deadline()).saturating_sub(Now::real().uptime);
        let attending = self.attending.as_mut().expect("a session's first flush attends");
        let first = async {
            tokio::select! {
                Some(arrival) = attending.news.recv() => arrival,
                Some(arrival) = self.inputs.1.recv() => arrival,
            }
        };
        let mut arrival = timeout(wait, first).await.ok();
        let now = Now::real();
        while let Some(input) = arrival.take().filter(|_| !self.session.is_finished()) {
            self.session.receive(now, input?);
            arrival = attending.news.try_recv().or_else(|_| self.inputs.1.try_recv()).ok();
        }
        Ok(())
    }

    /// A stream that has ended drops what it is given. The session hears of the end, and repeats.
    fn send(&mut self, message: Message) {
        match message {
            Message::Attend(registration) => {
                if let Some(old) = self.attending.take() {
                    old.task.abort();
                    self.leader.forget();
                }
                let (reports, (heard, news)) =
                    (broadcast::Sender::new(REPORTS_AHEAD), mpsc::channel(INPUTS_AHEAD));
                let task = self.streams.spawn(attend(
                    self.leader.clone(),
                    registration,
                    reports.clone(),
                    heard,
                ));
                self.attending = Some(Attending { reports, news, task });
            }
            Message::Report(report) => {
                self.attending.as_ref().and_then(|to| to.reports.send(report).ok());
            }
            Message::Connect(node) => {
                let (orders, outgoing) = mpsc::unbounded_channel();
                self.agents.insert(node.name.clone(), orders);
                self.streams.spawn(drive(
                    self.leader.dialer().clone(),
                    node,
                    outgoing,
                    self.inputs.0.clone(),
                ));
            }
            Message::Orders(node, orders) => drop(self.agents.get(&node).map(|to| to.send(orders))),
        }
    }
}

impl Deref for Master {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Master {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}

async fn attend(
    leader: Leader,
    registration: MasterReport,
    reports: broadcast::Sender<MasterReport>,
    heard: mpsc::Sender<Arrival>,
) {
    let listen = async {
        let open = |link| {
            // Each try gets a stream of its own. Only heartbeats are sent before a welcome.
            let later = BroadcastStream::new(reports.subscribe()).map_while(Result::ok);
            let reports = tokio_stream::once(registration.clone()).chain(later);
            async { MastersClient::new(link).attend(reports).await }
        };
        let mut stream = leader.call(Duration::MAX, open).await?.into_inner();
        while let Some(news) = stream.message().await? {
            if !news.resourcemanagers.is_empty() {
                leader.learn(news.resourcemanagers.clone());
            }
            heard.send(Ok(Input::Leader(news))).await.ok();
        }
        Ok(())
    };
    heard.send(end_of_stream(listen.await, Input::LeaderDown)).await.ok();
}

async fn drive(
    dialer: Dialer,
    node: NodeAddress,
    orders: mpsc::UnboundedReceiver<ContainerOrders>,
    heard: mpsc::Sender<Arrival>,
) {
    let listen = async {
        let link = dialer.connect(&node.address, Role::Node(&node.name)).await?;
        let mut stream =
            AgentClient::new(link).drive(UnboundedReceiverStream::new(orders)).await?.into_inner();
        while let Some(news) = stream.message().await? {
            heard.send(Ok(Input::Node(node.name.clone(), news))).await.ok();
        }
        Ok(())
    };
    heard.send(end_of_stream(listen.await, Input::NodeDown(node.name.clone()))).await.ok();
}

/// A stream is opened again, unless its peer refused this master or what it sent.
fn end_of_stream(result: Result<(), Status>, down: Input) -> Arrival {
    let refusals =
        [Code::PermissionDenied, Code::Unauthenticated, Code::InvalidArgument, Code::OutOfRange];
    match result {
        Err(status) if !is_transient(&status) && refusals.contains(&status.code()) => Err(status),
        _ => Ok(down),
    }
}
