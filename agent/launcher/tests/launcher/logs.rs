//! What tasks print.

use std::fs;

use clew_proto::v1::{LogCursor, launcher_order::Order, log_record::Entry};

use crate::{
    node::{Node, as_it_is},
    site::{Mode, Site},
};

const CAP: u64 = 64 << 10;

#[test]
fn records_name_their_task_and_stream_and_silence_makes_no_file() {
    let mut node = Node::start(Mode::User, "");
    let launch =
        node.script("case $CLEW_TASK_INDEX in 0) printf a;; 2) printf b >&2; false;; esac");
    let (container, silent) = (node.launch(launch, 3), node.begin("true", as_it_is));
    node.outcomes(container, 3);
    let records = node.log(container).into_iter().map(|it| (it.task, it.entry.unwrap()));
    let expected = [
        (0, Entry::Stdout("a".into())),
        (0, Entry::Ended(true)),
        (2, Entry::Stderr("b".into())),
        (2, Entry::Ended(false)),
    ];
    assert_eq!(Vec::from_iter(records), expected);
    assert!(node.exit(silent).succeeded() && node.segments(silent).is_empty());
}

#[test]
fn an_endless_printer_is_held_at_the_cap_and_others_go_on() {
    let mut node = Node::start(Mode::User, "log_cap = '64K'");
    let container = node.begin("yes", as_it_is);
    assert_eq!(node.until(container, |it| it.log_full), 0);
    let size = |node: &Node| -> u64 {
        node.segments(container).values().map(|path| fs::metadata(path).unwrap().len()).sum()
    };
    let held_at = size(&node);
    assert!((CAP..CAP * 3 / 2).contains(&held_at), "{held_at}");
    assert_eq!(node.output("echo neighbour", as_it_is), "neighbour\n");
    node.reconnect();
    assert_eq!((node.until(container, |it| it.log_full), size(&node)), (0, held_at));
    node.cancel(container);
}

#[test]
fn a_long_log_keeps_its_tail() {
    let mut node = Node::start(Mode::User, "log_cap = '64K'");
    let container = node.begin("seq 200000", as_it_is);
    while let Some(segment) = node
        .until(container, |it| it.log_full.take().map(Some).or(it.outcomes.first().map(|_| None)))
    {
        node.send(Order::DropSegment(LogCursor { container, segment, offset: 0 }));
    }
    let printed: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    let kept = node.stdout(container);
    assert_eq!(node.exit(container).output_bytes, printed.len() as u64);
    // What is in the pipe at the end is kept too.
    assert!(printed.ends_with(&kept) && (CAP / 2..CAP * 3).contains(&(kept.len() as u64)));
    // The gap before the first segment is how a reader knows of the cut.
    assert!(!node.segments(container).contains_key(&0));
}

#[test]
fn a_log_that_cannot_be_written_is_marked_and_costs_no_task() {
    let mut site = Site::new(Mode::User, "");
    site.prelude = "ulimit -f 16".into();
    let mut node = Node::at(site);
    let launch = node
        .script("[ $CLEW_TASK_INDEX = 0 ] && perl -e 'syswrite STDOUT, 1 x 50000' || echo next");
    let container = node.launch(launch, 2);
    assert!(node.outcomes(container, 2).iter().all(|(_, exit)| exit.succeeded()));
    let is_cut = |entry| matches!(entry, Some(Entry::Cut(why)) if why.contains("File too large"));
    assert!(node.log(container).into_iter().any(|it| it.task == 0 && is_cut(it.entry)));
    assert!(node.stdout(container).ends_with("next\n"));
}
