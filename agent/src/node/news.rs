//! Packing of updates into messages that a master can receive.

use clew_proto::v1::{ContainerNews, ContainerUpdate, TaskLedger};
use prost::Message;

/// Well under gRPC's usual 4 MiB.
const MESSAGE_BYTES: usize = 1 << 20;

/// At least one message.
pub(super) fn snapshot(updates: Vec<ContainerUpdate>) -> Vec<ContainerNews> {
    let mut messages = pack(updates);
    let last = messages.pop().unwrap_or_default();
    messages.iter_mut().for_each(|message| message.more = true);
    messages.push(last);
    messages[0].snapshot = true;
    messages
}

pub(super) fn pack(updates: Vec<ContainerUpdate>) -> Vec<ContainerNews> {
    let mut packer = Packer::default();
    updates.into_iter().for_each(|update| packer.add(update));
    packer.messages
}

#[derive(Default)]
struct Packer {
    messages: Vec<ContainerNews>,
    /// Of the last message.
    bytes: usize,
}

impl Packer {
    fn add(&mut self, mut update: ContainerUpdate) {
        let bytes = update.encoded_len();
        if bytes > MESSAGE_BYTES
            && let Some(earlier) = take_half(&mut update)
        {
            self.add(earlier);
            return self.add(update);
        }
        match self.messages.last_mut().filter(|_| self.bytes + bytes <= MESSAGE_BYTES) {
            Some(message) => {
                message.containers.push(update);
                self.bytes += bytes;
            }
            None => {
                self.messages
                    .push(ContainerNews { containers: vec![update], ..Default::default() });
                self.bytes = bytes;
            }
        }
    }
}

/// Moves the earlier outcomes to an update of their own. The unfinished tasks and the end stay.
fn take_half(update: &mut ContainerUpdate) -> Option<ContainerUpdate> {
    let ledger = update.ledger.as_mut().filter(|ledger| ledger.outcomes.len() > 1)?;
    let (first_outcome, half) = (ledger.first_outcome, ledger.outcomes.len() / 2);
    ledger.first_outcome += half as u64;
    let outcomes = ledger.outcomes.drain(..half).collect();
    Some(ContainerUpdate {
        container: update.container,
        grant: update.grant.clone(),
        ledger: Some(TaskLedger { first_outcome, outcomes, ..TaskLedger::default() }),
        end: None,
    })
}
