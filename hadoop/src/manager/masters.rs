//! ApplicationMasterProtocol. A registration opens a native stream, and the session lasts as long
//! as that does. After a failover the master is told to register again, as YARN tells it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use clew_net::{Dialer, Role};
use clew_proto::{
    AppId, Now,
    v1::{
        AttemptClaim, Contact, MasterNews, MasterRegistration, MasterReport, Outcome, Progress,
        Resources, masters_client::MastersClient, outcome,
    },
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, interval, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming};

use super::{Caller, Gateway, holdings::Holdings, session::Session};
use crate::{
    fault::Fault,
    ipc::Call,
    resources::{self, Sizing},
    wire::{Allocate, Allocated, Done, FinalStatus, Finish, Priority, Register, Registered},
};

/// A master that has asked for containers waits this long for them, which spares it a heartbeat.
const GRANT_PATIENCE: Duration = Duration::from_millis(50);
const HEADROOM_LIFE: Duration = Duration::from_secs(1);
/// For the outcome to be stored. After it the master is told to call again.
const FINISH_PATIENCE: Duration = Duration::from_secs(5);
/// A master that makes no call for this long is no longer spoken for. It is YARN's default.
const SILENCE: Duration = Duration::from_mins(10);
/// The scheduler counts both of YARN's `SchedulerResourceTypes`: memory and CPU.
const COUNTED: [i32; 2] = [0, 1];

/// By app. Each line is owned by the task that reads its stream, and so ends with the stream.
#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<u64, Weak<Line>>>);

/// A registered master's open line to the leader, shared by its calls and by [`Line::listen`].
struct Line {
    attempt: u32,
    /// In a channel, so that a call can wait for news.
    session: watch::Sender<Session>,
    /// Unbounded, as each report waits for a call of the master's or for news.
    reports: mpsc::UnboundedSender<MasterReport>,
    last_call: Mutex<Instant>,
    /// Held for the whole of an `allocate`.
    turn: tokio::sync::Mutex<Turn>,
}

/// What one `allocate` leaves for the next.
struct Turn {
    /// The last response, to repeat to a master that did not get it.
    last: Allocated,
    progress: Progress,
    /// When the headroom in `last` and the priority were read.
    measured: Option<Instant>,
    priority: i32,
}

/// A native master's stream that has just been opened.
struct Stream {
    reports: mpsc::UnboundedSender<MasterReport>,
    news: Streaming<MasterNews>,
    /// It has the welcome.
    first: MasterNews,
}

impl Gateway {
    pub(super) async fn serve_master(
        &self,
        caller: &Caller,
        of: AttemptClaim,
        call: Call,
    ) -> Result<Vec<u8>, Fault> {
        match call.method.as_str() {
            "registerApplicationMaster" => call.answer(|it| self.register(caller, of, it)).await,
            "allocate" => call.answer(|it| self.allocate(caller, of, it)).await,
            "finishApplicationMaster" => call.answer(|it| self.finish(caller, of, it)).await,
            _ => Err(call.unknown()),
        }
    }

    async fn register(
        &self,
        caller: &Caller,
        of: AttemptClaim,
        request: Register,
    ) -> Result<Registered, Fault> {
        // The new stream asks for nothing, which cancels the grants that the master has not used yet.
        let live = self.sessions.called_by(of).map(|line| line.session.borrow().held.clone());
        let mut stream =
            self.attend(caller, live.iter().flat_map(Holdings::running).collect()).await?;
        let welcome = stream.first.welcome.clone().unwrap_or_default();
        let recalled = live.is_none();
        let held = live.unwrap_or_else(|| Holdings::recall(welcome.checkpoint(), of.attempt));
        if recalled && !held.running().is_empty() {
            // Only now is it known which ends to ask for.
            stream = self.attend(caller, held.running()).await?;
        }
        let Stream { reports, news, first } = stream;
        // Beyond any checkpoint that an earlier session still has on its way to the store.
        let serial = first.checkpointed.unwrap_or_default().max(Now::real().unix_ms) + 1;
        let mut session = Session::new(self.ids, caller.claims.clone(), held.resume(serial));
        session.hear(first);

        let app = caller.client.app(AppId(of.app)).await?;
        let address = format!("{}:{}", request.host, request.port);
        let progress = Progress {
            contact: Some(Contact { address, ..Contact::default() }),
            web_url: web_url(&request.tracking_url),
            ..Progress::default()
        };
        reports.send(MasterReport { progress: Some(progress.clone()), ..Default::default() }).ok();
        let turn =
            Turn { last: Allocated::default(), progress, measured: None, priority: app.priority };
        let nodes = self.directory.nodes(&session.nodes()).await?;
        let Allocated { inherited, node_tokens, .. } = session.bequeath(&nodes);

        let line = Arc::new(Line {
            attempt: of.attempt,
            session: watch::Sender::new(session),
            reports,
            last_call: Mutex::new(Instant::now()),
            turn: turn.into(),
        });
        self.sessions.insert(of.app, &line);
        tokio::spawn(line.listen(news, Duration::from_millis(welcome.heartbeat_ms.max(1))));
        Ok(Registered {
            maximum: resources::to_yarn(Some(&nodes.maximum)),
            inherited,
            queue: app.queue,
            node_tokens,
            counted: COUNTED.into(),
            types: resources::types(&nodes.maximum),
        })
    }

    async fn allocate(
        &self,
        caller: &Caller,
        of: AttemptClaim,
        request: Allocate,
    ) -> Result<Allocated, Fault> {
        let line = self.sessions.called_by(of).ok_or_else(Fault::unregistered)?;
        let mut turn = line.turn.lock().await;
        // A request has the id of the last response that its master got.
        let next = |id: i32| id.wrapping_add(1) & i32::MAX;
        if next(request.response_id) == turn.last.response_id {
            return Ok(turn.last.clone());
        } else if request.response_id != turn.last.response_id {
            return Err(Fault::unregistered());
        } else if !(request.resizes.is_empty() && request.scheduling_requests.is_empty()) {
            return Err(Fault::unsupported("resizing containers, or placement constraints"));
        }
        let nodes = self.directory.nodes(&[]).await?;
        let sizing =
            Sizing { step_mib: self.config.memory_step.to_mib(), maximum: nodes.maximum.clone() };
        let mut report = line.with(|session| session.ask(&request, &sizing, &nodes))?;
        let before = turn.progress.clone();
        turn.progress.done =
            Some(request.progress).filter(|it| !it.is_nan()).map(|it| it.clamp(0.0, 1.0));
        if !request.tracking_url.is_empty() {
            turn.progress.web_url = web_url(&request.tracking_url);
        }
        report.progress = (turn.progress != before).then(|| turn.progress.clone());
        let asked = !report.asks.is_empty();
        line.reports.send(report).ok();
        if asked {
            line.wait(GRANT_PATIENCE, |session| !session.expects_grants()).await;
        }

        // All that can fail comes before the news is taken.
        let named = line.session.borrow().nodes();
        let nodes = self.directory.nodes(&named).await?;
        let news = line.with(|session| session.respond(&nodes));
        // A refusal here, as of a user's rate of calls, must not reach the master.
        let changed = !(news.granted.is_empty() && news.completed.is_empty());
        if (changed || turn.measured.is_none_or(|at| at.elapsed() > HEADROOM_LIFE))
            && let Ok(app) = caller.client.app(AppId(of.app)).await
            && let Ok(room) = headroom(caller, &app.queue).await
        {
            turn.last.headroom = resources::to_yarn(Some(&room));
            (turn.priority, turn.measured) = (app.priority, Some(Instant::now()));
        }
        turn.last = Allocated {
            response_id: next(request.response_id),
            headroom: turn.last.headroom.take().or(resources::to_yarn(None)),
            nodes: nodes.present as i32,
            priority: Some(Priority { value: turn.priority }),
            ..news
        };
        Ok(turn.last.clone())
    }

    async fn finish(
        &self,
        caller: &Caller,
        of: AttemptClaim,
        request: Finish,
    ) -> Result<Done, Fault> {
        let Some(line) = self.sessions.called_by(of) else {
            // Its answer may have been lost with the last leader.
            let ended = caller.client.app(AppId(of.app)).await?.outcome.is_some();
            return if ended { Ok(Done { done: true }) } else { Err(Fault::unregistered()) };
        };
        let result = match request.status() {
            FinalStatus::Succeeded | FinalStatus::Ended => outcome::Result::Succeeded,
            FinalStatus::Killed => outcome::Result::Killed,
            FinalStatus::Failed | FinalStatus::Undefined => outcome::Result::Failed,
        };
        let outcome =
            Outcome { result: result.into(), message: request.diagnostics, ..Outcome::default() };
        line.reports.send(MasterReport { finish: Some(outcome), ..MasterReport::default() }).ok();
        Ok(Done { done: line.wait(FINISH_PATIENCE, |session| session.finished).await })
    }

    /// Opens a stream as the master, and waits for its welcome.
    async fn attend(&self, caller: &Caller, held: Vec<u64>) -> Result<Stream, Fault> {
        let register = MasterRegistration { held, ..MasterRegistration::default() };
        let (reports, outgoing) = mpsc::unbounded_channel();
        reports.send(MasterReport { register: Some(register), ..MasterReport::default() }).ok();
        let opened = async {
            let token = self.inside.tokens.sign(&caller.claims);
            let dialer = Dialer::with_token(&self.inside.credentials.ca, &token)?;
            let link = dialer.connect(&self.inside.address, Role::ResourceManager).await?;
            let news =
                MastersClient::new(link).attend(UnboundedReceiverStream::new(outgoing)).await;
            let mut news = news?.into_inner();
            let first =
                news.message().await?.ok_or_else(|| Status::unavailable("the stream ended"))?;
            Ok(Stream { reports, news, first })
        };
        opened.await.map_err(|status: Status| match status.code() {
            Code::PermissionDenied => Fault::yarn("ApplicationAttemptNotFound", status.message()),
            _ => status.into(),
        })
    }
}

impl Sessions {
    fn insert(&self, app: u64, line: &Arc<Line>) {
        let mut lines = self.0.lock().expect("no holder panics");
        // Ended lines are swept out whenever the map would otherwise grow.
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        lines.insert(app, Arc::downgrade(line));
    }

    /// The attempt's line, if it is open. Asking for it counts as a call of the master's.
    fn called_by(&self, of: AttemptClaim) -> Option<Arc<Line>> {
        let line = self.0.lock().expect("no holder panics").get(&of.app)?.upgrade()?;
        if line.attempt != of.attempt || line.reports.is_closed() {
            return None;
        }
        *line.last_call.lock().expect("no holder panics") = Instant::now();
        Some(line)
    }
}

impl Line {
    fn with<T>(&self, work: impl FnOnce(&mut Session) -> T) -> T {
        let mut result = None;
        self.session.send_modify(|session| result = Some(work(session)));
        result.expect("the work was done")
    }

    async fn wait(&self, patience: Duration, until: impl FnMut(&Session) -> bool) -> bool {
        timeout(patience, self.session.subscribe().wait_for(until)).await.is_ok()
    }

    /// Takes in the news and sends the heartbeats, until either side is gone.
    async fn listen(self: Arc<Self>, mut news: Streaming<MasterNews>, heartbeat: Duration) {
        let mut beats = interval(heartbeat);
        while self.last_call.lock().expect("no holder panics").elapsed() < SILENCE {
            let beat = tokio::select! {
                message = news.message() => match message {
                    Ok(Some(news)) => {
                        self.with(|session| session.hear(news));
                        false
                    }
                    Ok(None) | Err(_) => return,
                },
                _ = beats.tick() => true,
            };
            let checkpoint = self.with(Session::checkpoint);
            if beat || checkpoint.is_some() {
                self.reports.send(MasterReport { checkpoint, ..MasterReport::default() }).ok();
            }
        }
    }
}

/// What the app could be given now. MapReduce paces its reducers by it.
async fn headroom(caller: &Caller, queue: &str) -> Result<Resources, Fault> {
    let (root, own) = tokio::join!(caller.client.queue("root"), caller.client.queue(queue));
    let mut room = Resources::new(u64::MAX, u64::MAX);
    for queue in [root?, own?] {
        let (maximum, used) = (queue.maximum.unwrap_or_default(), queue.used.unwrap_or_default());
        room.memory_mib = room.memory_mib.min(maximum.memory_mib.saturating_sub(used.memory_mib));
        room.cpu_millis = room.cpu_millis.min(maximum.cpu_millis.saturating_sub(used.cpu_millis));
    }
    Ok(room)
}

fn web_url(tracking_url: &str) -> String {
    match tracking_url.trim() {
        "" | "N/A" => String::new(),
        url if url.contains("://") => url.to_owned(),
        address => format!("http://{address}"),
    }
}
