//! Messages to nodes and masters: gathered during a turn, and signed outside the core.

use std::{mem, sync::Arc};

use clew_net::{GrantKey, TokenSigner};
use clew_proto::{
    AppId, env,
    v1::{AttemptClaim, Claims, Grant, MasterNews, NodeOrders, StartMaster},
};
use clew_scheduler::NodeKey;
use prost::Message;

use super::{Cluster, Effect};

/// What the lists of one message may take. With a welcome and one entry more, it is still under
/// the 4 MiB that a peer accepts.
const LIST_BYTES: usize = 1 << 20;

/// For a node. Its masters have no tokens yet.
#[derive(Clone, Debug, Default)]
pub struct Orders(pub NodeOrders);

/// For a master.
#[derive(Clone, Debug, Default)]
pub struct News {
    /// With the key of each one's node.
    pub grants: Vec<(Grant, Arc<GrantKey>)>,
    /// Everything but the grants.
    pub rest: MasterNews,
}

impl Orders {
    /// The messages to send: one, unless there is too much for one.
    pub fn seal(self, tokens: &TokenSigner) -> Vec<NodeOrders> {
        let mut rest = self.0;
        rest.start.iter_mut().for_each(|start| add_token(start, tokens));
        let mut messages = Vec::new();
        loop {
            let mut room = Room(LIST_BYTES);
            messages.push(NodeOrders {
                welcome: rest.welcome.take(),
                start: room.take(&mut rest.start),
                stop: room.take(&mut rest.stop),
                acknowledged: room.take(&mut rest.acknowledged),
                ended_apps: room.take(&mut rest.ended_apps),
                roster: None,
                ..rest
            });
            if room.0 > 0 {
                return messages;
            }
        }
    }
}

impl News {
    /// The messages to send: one, unless there is too much for one.
    pub fn seal(self) -> Vec<MasterNews> {
        let mut rest = self.rest;
        rest.grants = self.grants.iter().map(|(grant, key)| key.sign(grant)).collect();
        let mut messages = Vec::new();
        loop {
            let mut room = Room(LIST_BYTES);
            let message = MasterNews {
                welcome: rest.welcome.take(),
                grants: room.take(&mut rest.grants),
                found: room.take(&mut rest.found),
                preempting: room.take(&mut rest.preempting),
                ended: room.take(&mut rest.ended),
                refused: room.take(&mut rest.refused),
                checkpointed: rest.checkpointed.take(),
                finished: room.0 > 0 && rest.finished,
                resourcemanagers: Vec::new(),
                lost_nodes: room.take(&mut rest.lost_nodes),
            };
            messages.push(message);
            if room.0 > 0 {
                return messages;
            }
        }
    }
}

fn add_token(start: &mut StartMaster, tokens: &TokenSigner) {
    let (Some(grant), Some(command)) = (&start.grant, &mut start.command) else { return };
    let attempt = Some(AttemptClaim { app: grant.app, attempt: grant.attempt });
    let token = tokens.sign(&Claims { user: grant.user.clone(), attempt, ..Claims::default() });
    for (name, value) in [(env::TOKEN, token), (env::ATTEMPT, grant.attempt.to_string())] {
        let prefix = format!("{name}=");
        command.env.retain(|entry| !entry.starts_with(prefix.as_bytes()));
        command.env.push((prefix + &value).into_bytes());
    }
}

/// The bytes left in a message.
struct Room(usize);

impl Room {
    /// Takes entries from the front of `list` until the room is used up.
    fn take<T: Message>(&mut self, list: &mut Vec<T>) -> Vec<T> {
        let mut count = 0;
        while self.0 > 0 && count < list.len() {
            self.0 = self.0.saturating_sub(list[count].encoded_len() + 4);
            count += 1;
        }
        let later = list.split_off(count);
        mem::replace(list, later)
    }
}

impl Cluster {
    /// This turn's message to a node, if it is connected.
    pub(super) fn orders_for(&mut self, node: NodeKey) -> Option<&mut NodeOrders> {
        let node = &mut self.nodes[node];
        let orders = self.orders.entry(node.stream()?).or_default();
        orders.acknowledged.append(&mut node.unacknowledged);
        node.told = self.now.uptime;
        Some(orders)
    }

    /// This turn's message to an app's master, if it is connected.
    pub(super) fn news_for(&mut self, app: AppId) -> Option<&mut News> {
        let session = self.apps.get_mut(&app)?.session.as_mut()?;
        self.with_news.insert(app);
        Some(session.news.get_or_insert_default())
    }

    pub(super) fn send_orders(&mut self) {
        let (epoch, time_ms) = (self.epoch, self.now.uptime.as_millis() as u64);
        for (stream, orders) in mem::take(&mut self.orders) {
            let orders = Orders(NodeOrders { epoch, time_ms, ..orders });
            self.effects.push_back(Effect::ToNode { stream, orders });
        }
    }

    pub(super) fn send_news(&mut self) {
        for app in mem::take(&mut self.with_news) {
            let session = self.apps.get_mut(&app).and_then(|app| app.session.as_mut());
            if let Some(session) = session.filter(|session| !session.held_back) {
                let (stream, news) = (session.stream, session.news.take().unwrap_or_default());
                self.effects.push_back(Effect::ToMaster { stream, news });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clew_proto::v1::{ContainerEnd, Exit, exit::Cause};

    use super::*;

    #[test]
    fn long_news_is_split_in_order_and_finishes_last() {
        let exit = Some(Exit::new(Cause::NodeLost, "x".repeat(1000)));
        let ended: Vec<_> =
            (0..5000).map(|container| ContainerEnd { container, exit: exit.clone() }).collect();
        let rest = MasterNews { ended: ended.clone(), finished: true, ..MasterNews::default() };
        let messages = News { rest, ..News::default() }.seal();

        assert!(messages.iter().all(|message| message.encoded_len() < 2 * LIST_BYTES));
        assert_eq!(messages.iter().position(|message| message.finished), Some(messages.len() - 1));
        assert!(messages.into_iter().flat_map(|message| message.ended).eq(ended));
    }
}
