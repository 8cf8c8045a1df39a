//! Keeping a `Join` stream open to whichever ResourceManager leads.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use clew_net::{Link, describe, is_transient};
use clew_proto::v1::{NodeReport, nodes_client::NodesClient};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};
use tracing::warn;

use super::{Inbox, Input, Trust, dispatch::LeaderLine};
use crate::{Error, node::Event};

/// How long the search for a leader goes on before the log hears of it.
const PATIENCE: Duration = Duration::from_secs(5);
/// Streams start at least this far apart, in case each is dropped as soon as it is welcomed.
const SPACING: Duration = Duration::from_millis(100);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// Several masters' commands may come in one message.
const ORDERS_BYTES: usize = 256 << 20;

/// Fails only if the node is refused before it was ever welcome: then its config is at fault.
pub(super) async fn attend(trust: Trust, inbox: Inbox) -> Result<(), Error> {
    let leader = &trust.leader;
    let (welcomed, mut last_problem) = (AtomicBool::new(false), String::new());
    loop {
        let began = Instant::now();
        let result = leader.call(PATIENCE, |link| join(link, &trust, &inbox, &welcomed)).await;
        leader.forget();
        let had_joined = result.is_ok();
        let problem = match result {
            Ok(broken) => format!("lost the ResourceManager: {}", describe(&broken)),
            Err(status) if is_transient(&status) => {
                format!("cannot reach a leading ResourceManager: {}", describe(&status))
            }
            Err(status) if is_final(&status) && !welcomed.load(Relaxed) => {
                return Err(Error::Refused(describe(&status)));
            }
            Err(status) => {
                sleep(PAUSE_AFTER_REFUSAL).await;
                Error::Refused(describe(&status)).to_string()
            }
        };
        // Each loss is news, but not each vain try after it.
        if had_joined || problem != last_problem {
            warn!("{problem}");
            last_problem = problem;
        }
        if began.elapsed() < SPACING {
            sleep_until(began + SPACING).await;
        }
    }
}

fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::PermissionDenied | Code::Unauthenticated)
}

/// Lasts as long as one stream, and gives what ended it. It is an error, so that the other
/// addresses come next, if this ResourceManager never answered or the core hung up on it.
async fn join(
    link: Link,
    trust: &Trust,
    inbox: &Inbox,
    welcomed: &AtomicBool,
) -> Result<Status, Status> {
    let ((reports, outgoing), (hang_up, hung_up)) = (mpsc::unbounded_channel(), oneshot::channel());
    inbox.input(Input::Leader(LeaderLine { reports, hang_up })).await;
    inbox.send(Event::LeaderDialed { secret: clew_net::random() }).await;
    let result = tokio::select! {
        biased;
        Ok(reason) = hung_up => {
            warn!("hung up: {reason}");
            Err(Status::unavailable(reason))
        }
        result = listen(link, outgoing, trust, inbox, welcomed) => result,
    };
    inbox.send(Event::LeaderLost).await;
    result
}

async fn listen(
    link: Link,
    reports: mpsc::UnboundedReceiver<NodeReport>,
    trust: &Trust,
    inbox: &Inbox,
    welcomed: &AtomicBool,
) -> Result<Status, Status> {
    let mut client = NodesClient::new(link).max_decoding_message_size(ORDERS_BYTES);
    let mut stream = client.join(UnboundedReceiverStream::new(reports)).await?.into_inner();
    let closed = || Status::unavailable("the ResourceManager closed the stream");
    let mut orders = stream.message().await?.ok_or_else(closed)?;
    welcomed.store(true, Relaxed);
    loop {
        orders.roster.iter_mut().for_each(|roster| trust.hear(roster));
        inbox.send(Event::LeaderOrders(orders)).await;
        orders = match stream.message().await {
            Ok(Some(orders)) => orders,
            Ok(None) => return Ok(closed()),
            Err(status) => return Ok(status),
        };
    }
}
