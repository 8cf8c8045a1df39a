//! What `clew top` shows. Only the rows in sight are formatted, however large the cluster is.

use std::{cmp::Reverse, ops::Range};

use anyhow::Result;
use clew_client::Client;
use clew_proto::v1::{
    AppFilter, AppStatus, ClusterStatus, NodeStatus, QueueStatus, app_status, node_status,
};

use super::terminal::{Key, Line};
use crate::view;

const LIVE_APPS: usize = 1000;
const ENDED_APPS: usize = 20;
const LISTS: [&str; 3] = ["Queues", "Nodes", "Apps"];
/// Above each list: its title and its columns' names.
const LIST_HEAD: usize = 2;
const HELP: &str = "q quit   0 all   1 queues   2 nodes   3 apps   arrows, space, g, G scroll";

pub struct Snapshot {
    cluster: ClusterStatus,
    queues: Vec<QueueStatus>,
    /// Those that are not ready first, then the fullest.
    nodes: Vec<NodeStatus>,
    /// Those that hold the most first, then those that wait, then the last few that ended.
    apps: Vec<AppStatus>,
}

#[derive(Default)]
pub struct Screen {
    /// The one list that is shown, if not all are.
    only: Option<usize>,
    /// Of that list: the first row in sight, and how many are.
    first: usize,
    page: usize,
}

impl Snapshot {
    pub async fn take(client: &Client) -> Result<Self> {
        use app_status::State::{Failed, Killed, Running, Succeeded, Waiting};
        let apps = |states: &[app_status::State], most| {
            let states = states.iter().map(|&state| state.into()).collect();
            client.apps(AppFilter { states, ..AppFilter::default() }, most)
        };
        let (cluster, queues, mut nodes, mut live, mut ended) = tokio::try_join!(
            client.cluster(),
            client.queues(),
            client.nodes(),
            apps(&[Waiting, Running], LIVE_APPS),
            apps(&[Succeeded, Failed, Killed], ENDED_APPS),
        )?;
        nodes.sort_by_cached_key(|node| {
            (node.state() == node_status::State::Ready, Reverse(thousandths_granted(node)))
        });
        // An app may have ended between the two answers.
        live.retain(|app| ended.iter().all(|other| other.id != app.id));
        live.sort_by_key(|app| Reverse(app.allocated.as_ref().map_or(0, |it| it.memory_mib)));
        live.append(&mut ended);
        Ok(Self { cluster, queues, nodes, apps: live })
    }

    fn lengths(&self) -> [usize; 3] {
        [self.queues.len(), self.nodes.len(), self.apps.len()]
    }

    fn list(&self, list: usize, rows: Range<usize>) -> Vec<Line> {
        let (name, all) = (LISTS[list], self.lengths()[list]);
        let text = match rows.len() {
            shown if shown == all => format!("{name}: {all}"),
            0 => format!("{name}: none of {all}"),
            _ => format!("{name}: {} to {} of {all}", rows.start + 1, rows.end),
        };
        let table = match list {
            0 => view::queue::list(&self.queues[rows]),
            1 => view::node::list(&self.nodes[rows]),
            _ => view::app::list(&self.apps[rows]),
        };
        [Line { text, heading: true }].into_iter().chain(table.lines().map(line)).collect()
    }
}

impl Screen {
    pub fn press(&mut self, key: Key) {
        match key {
            Key::Quit => {}
            Key::Show(number) => (self.only, self.first) = (number.checked_sub(1), 0),
            Key::Next => {
                let next = self.only.map_or(0, |list| list + 1);
                (self.only, self.first) = (Some(next).filter(|&list| list < LISTS.len()), 0);
            }
            Key::Lines(lines) => self.first = self.first.saturating_add_signed(lines),
            Key::Pages(pages) => self.press(Key::Lines(pages * self.page as isize)),
        }
    }

    /// Exactly `height` lines, of which the last is help or the `trouble` with the cluster.
    pub fn fill(&mut self, snapshot: &Snapshot, trouble: Option<&str>, height: usize) -> Vec<Line> {
        let mut lines = self.lines(snapshot, height.saturating_sub(1));
        lines.resize_with(height.saturating_sub(1), || line(""));
        let text = trouble.map_or(HELP.into(), |why| view::plain(&format!("out of date: {why}")));
        lines.push(Line { text, heading: true });
        lines
    }

    /// Too many, if `height` has no room for the headings.
    pub fn lines(&mut self, snapshot: &Snapshot, height: usize) -> Vec<Line> {
        let mut lines = Vec::from_iter(view::cluster::brief(&snapshot.cluster).lines().map(line));
        let (room, lengths) = (height.saturating_sub(lines.len()), snapshot.lengths());
        if let Some(list) = self.only {
            self.page = room.saturating_sub(LIST_HEAD).min(lengths[list]);
            self.first = self.first.min(lengths[list] - self.page);
            lines.extend(snapshot.list(list, self.first..self.first + self.page));
        } else {
            let shares = share(room.saturating_sub(LISTS.len() * LIST_HEAD), lengths);
            lines.extend((0..LISTS.len()).flat_map(|list| snapshot.list(list, 0..shares[list])));
        }
        lines
    }
}

fn line(text: &str) -> Line {
    Line { text: text.to_owned(), heading: false }
}

/// Of its memory or its CPUs, whichever is more.
fn thousandths_granted(node: &NodeStatus) -> u64 {
    let Some((part, whole)) = node.allocated.as_ref().zip(node.capacity.as_ref()) else { return 0 };
    let of = |part: u64, whole: u64| part.saturating_mul(1000) / whole.max(1);
    of(part.memory_mib, whole.memory_mib).max(of(part.cpu_millis, whole.cpu_millis))
}

/// Evenly, but what a short list leaves goes to the longer ones.
fn share(mut rows: usize, lengths: [usize; 3]) -> [usize; 3] {
    let (mut order, mut shares) = ([0, 1, 2], [0; 3]);
    order.sort_by_key(|&list| lengths[list]);
    for (served, list) in order.into_iter().enumerate() {
        shares[list] = lengths[list].min(rows / (order.len() - served));
        rows -= shares[list];
    }
    shares
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    const KEYS: [Key; 9] = [
        Key::Next,
        Key::Show(0),
        Key::Show(2),
        Key::Lines(1),
        Key::Lines(-1),
        Key::Lines(isize::MAX),
        Key::Lines(isize::MIN),
        Key::Pages(1),
        Key::Pages(-1),
    ];

    fn snapshot(nodes: usize) -> Snapshot {
        let node = |number| NodeStatus { name: format!("n{number}"), ..NodeStatus::default() };
        let app = AppStatus { name: "\x1b[2J\r\nx".into(), ..AppStatus::default() };
        let (nodes, apps) = ((0..nodes).map(node).collect(), vec![app; 3]);
        Snapshot { cluster: ClusterStatus::default(), queues: Vec::new(), nodes, apps }
    }

    #[test]
    fn the_end_of_ten_thousand_nodes_is_one_key_away() {
        let mut screen = Screen::default();
        [Key::Show(2), Key::Lines(isize::MAX)].into_iter().for_each(|key| screen.press(key));
        let lines = screen.fill(&snapshot(10_000), None, 24);
        assert!(lines.iter().any(|line| line.text.ends_with("to 10000 of 10000")));
        assert!(lines[22].text.starts_with("n9999 "));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn any_keys_at_any_size_fill_the_screen_with_plain_text(
            nodes in 0..50usize,
            turns in vec((select(&KEYS[..]), 1..40usize), 0..20),
        ) {
            let (mut screen, snapshot) = (Screen::default(), snapshot(nodes));
            for (key, height) in turns {
                screen.press(key);
                let lines = screen.fill(&snapshot, Some("a\x07b"), height);
                prop_assert_eq!(lines.len(), height);
                prop_assert!(lines.iter().all(|line| !line.text.contains(char::is_control)));
            }
        }
    }
}
