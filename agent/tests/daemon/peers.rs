//! The far ends of the NodeManager's connections.

use std::{path::Path, time::Duration};

use clew_launcher::layout;
use clew_net::GrantKey;
use clew_proto::v1::{launcher_event::Event, launcher_order::Order, *};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::mpsc,
    time::{sleep, timeout},
};
use tonic::{Status, Streaming};

use crate::manager::Join;

/// Fails the test where it would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("it never happened")
}

pub async fn until(holds: impl Fn() -> bool) {
    soon(async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub struct Launcher(UnixStream);

impl Launcher {
    pub fn listen(dir: &Path) -> UnixListener {
        let listener = layout::listen(dir).unwrap();
        listener.set_nonblocking(true).unwrap();
        UnixListener::from_std(listener).unwrap()
    }

    pub async fn accept(listener: &UnixListener, held: Vec<Held>) -> Self {
        let mut launcher = Self(soon(listener.accept()).await.unwrap().0);
        for event in held.into_iter().map(Event::Held).chain([Event::Hello(Default::default())]) {
            launcher.say(event).await;
        }
        launcher
    }

    pub async fn say(&mut self, event: Event) {
        let event = LauncherEvent { event: Some(event) }.encode_to_vec();
        self.0.write_u32(event.len() as u32).await.unwrap();
        self.0.write_all(&event).await.unwrap();
    }

    pub async fn end(&mut self, container: u64) {
        let end = Some(Exit::new(exit::Cause::Cancelled, ""));
        self.say(Event::Update(ContainerUpdate { container, end, ..Default::default() })).await;
    }

    /// The next that is not an epoch.
    pub async fn order(&mut self) -> Order {
        loop {
            let mut frame = vec![0; soon(self.0.read_u32()).await.unwrap() as usize];
            self.0.read_exact(&mut frame).await.unwrap();
            match LauncherOrder::decode(&frame[..]).unwrap().order.unwrap() {
                Order::Epoch(_) => {}
                order => return order,
            }
        }
    }

    pub async fn launch(&mut self) -> Launch {
        match self.order().await {
            Order::Launch(launch) => launch,
            other => panic!("not a launch: {other:?}"),
        }
    }
}

pub struct Leader {
    pub join: Join,
    pub registration: NodeRegistration,
    pub first: NodeReport,
}

impl Leader {
    pub async fn welcome(mut join: Join, heartbeat_ms: u64) -> Self {
        let mut first = soon(join.reports.message()).await.unwrap().unwrap();
        let leader = Self { join, registration: first.register.take().unwrap(), first };
        leader.order(|orders| orders.welcome = Some(NodeWelcome { heartbeat_ms }));
        leader
    }

    pub fn order(&self, write: impl FnOnce(&mut NodeOrders)) {
        let mut orders = NodeOrders { epoch: 1, ..Default::default() };
        write(&mut orders);
        self.join.orders.send(Ok(orders)).unwrap();
    }

    pub fn sign(&self, grant: &Grant) -> SignedGrant {
        GrantKey::new(self.registration.grant_key[..].try_into().unwrap()).sign(grant)
    }

    /// Reads reports until one has what `pick` looks for.
    pub async fn hear<T>(&mut self, mut pick: impl FnMut(NodeReport) -> Option<T>) -> T {
        loop {
            if let Some(found) = pick(soon(self.join.reports.message()).await.unwrap().unwrap()) {
                return found;
            }
        }
    }

    pub async fn end(&mut self) -> Exit {
        self.hear(|mut report| report.ended.pop()?.exit).await
    }
}

/// A call of `Drive` or `ReadLogs`.
pub struct Call<Out, In> {
    pub outgoing: Option<mpsc::UnboundedSender<Out>>,
    pub incoming: Streaming<In>,
}

impl<Out, In> Call<Out, In> {
    pub fn send(&self, message: Out) {
        self.outgoing.as_ref().unwrap().send(message).ok();
    }

    pub async fn next(&mut self) -> Result<Option<In>, Status> {
        soon(self.incoming.message()).await
    }

    pub async fn expect(&mut self) -> In {
        self.next().await.unwrap().unwrap()
    }
}
