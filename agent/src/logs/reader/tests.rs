use std::io::Write;

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;

const ONE: ContainerId = ContainerId(1);

/// An app's log directory, written as the launcher writes it.
struct Logs(TempDir);

impl Logs {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, container: ContainerId, number: u64) -> PathBuf {
        Segment { container, master: false, number }.path(self.0.path())
    }

    fn append(&self, container: ContainerId, number: u64, bytes: &[u8]) {
        let file = File::options().create(true).append(true).open(self.path(container, number));
        file.unwrap().write_all(bytes).unwrap();
    }

    fn reader(&self, request: LogRequest) -> Reader {
        Reader::new(self.0.path().to_owned(), &request)
    }

    /// All of it, with no container alive.
    fn read(&self, request: LogRequest) -> Vec<LogChunk> {
        catch_up(&mut self.reader(request), false)
    }

    fn records(&self) -> Vec<LogRecord> {
        records(&self.read(LogRequest::default()))
    }
}

/// Reads on as if the first container's log had grown.
fn catch_up(reader: &mut Reader, live: bool) -> Vec<LogChunk> {
    let live = live.then_some(ONE).into_iter().collect();
    reader.note(&Changes { grown: [ONE].into(), ..Changes::default() });
    let mut chunks = Vec::new();
    while !reader.is_caught_up() {
        chunks.extend(reader.read(&live).unwrap());
    }
    chunks
}

fn records(chunks: &[LogChunk]) -> Vec<LogRecord> {
    chunks.iter().flat_map(|chunk| chunk.records.clone()).collect()
}

fn resume(cursor: Option<LogCursor>) -> LogRequest {
    LogRequest { cursors: cursor.into_iter().collect(), ..LogRequest::default() }
}

fn printed(task: u64, bytes: usize) -> LogRecord {
    LogRecord { task, entry: Some(Entry::Stdout(vec![b'a' + task as u8; bytes])) }
}

fn encode(records: &[LogRecord]) -> Vec<u8> {
    records.iter().flat_map(Message::encode_length_delimited_to_vec).collect()
}

fn any_segment() -> impl Strategy<Value = Vec<LogRecord>> {
    vec((0..4_u64, 0..300_usize).prop_map(|(task, bytes)| printed(task, bytes)), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_follower_gets_each_record_once_however_the_appends_are_split(
        segments in vec(any_segment(), 1..4),
        sizes in vec(prop_oneof![1..4_usize, 1..400_usize], 1..20),
    ) {
        let (logs, mut sizes, mut chunks) = (Logs::new(), sizes.into_iter().cycle(), Vec::new());
        let mut reader = logs.reader(LogRequest::default());
        for (number, segment) in (0..).zip(&segments) {
            let mut bytes = encode(segment);
            while !bytes.is_empty() {
                let size = sizes.next().unwrap().min(bytes.len());
                logs.append(ONE, number, bytes.drain(..size).as_slice());
                chunks.extend(catch_up(&mut reader, true));
            }
        }
        chunks.extend(catch_up(&mut reader, false));
        prop_assert_eq!(records(&chunks), segments.concat());

        for (place, chunk) in chunks.iter().enumerate() {
            prop_assert_eq!(records(&logs.read(resume(chunk.next))), records(&chunks[place + 1..]));
        }
    }

    #[test]
    fn each_run_of_dropped_segments_is_one_cut(
        segments in vec((any_segment(), any::<bool>()), 0..8),
        last in any_segment(),
    ) {
        let (logs, mut expected, mut gap) = (Logs::new(), Vec::new(), false);
        for (number, (segment, dropped)) in (0..).zip(segments.into_iter().chain([(last, false)])) {
            if !dropped {
                logs.append(ONE, number, &encode(&segment));
                expected.extend(gap.then(|| cut(segment[0].task, OVER_CAP)));
                expected.extend(segment);
            }
            gap = dropped;
        }
        prop_assert_eq!(logs.records(), expected);
    }

    #[test]
    fn a_torn_tail_is_a_cut_that_is_told_once(
        whole in any_segment(),
        torn in 0..300_usize,
        kept in any::<Index>(),
        zeros in any::<bool>(),
    ) {
        let (logs, mut tail) = (Logs::new(), encode(&[printed(1, torn)]));
        tail.truncate(1 + kept.index(tail.len() - 1));
        if zeros {
            tail.fill(0);
        }
        logs.append(ONE, 0, &[encode(&whole), tail].concat());
        let chunks = logs.read(LogRequest::default());
        let mark = cut(whole.last().unwrap().task, DAMAGED);
        prop_assert_eq!(records(&chunks), [whole, vec![mark]].concat());
        prop_assert_eq!(logs.read(resume(chunks.last().unwrap().next)), []);
    }

    #[test]
    fn garbage_and_wild_cursors_hide_no_later_segment(
        garbage in vec(any::<u8>(), 0..100),
        offset in prop_oneof![0..200_u64, Just(u64::MAX)],
        live in any::<bool>(),
    ) {
        let logs = Logs::new();
        logs.append(ONE, 0, &[encode(&[printed(0, 50)]), garbage].concat());
        logs.append(ONE, 1, &encode(&[printed(3, 5)]));
        let mut reader = logs.reader(resume(Some(LogCursor { container: 1, segment: 0, offset })));
        prop_assert_eq!(records(&catch_up(&mut reader, live)).pop(), Some(printed(3, 5)));
        let beyond = LogCursor { container: 1, segment: u64::MAX, offset };
        prop_assert_eq!(logs.read(resume(Some(beyond))), []);
    }
}

#[test]
fn a_follower_that_falls_behind_the_cap_is_told_whose_output_is_missing() {
    let logs = Logs::new();
    let mut reader = logs.reader(LogRequest::default());
    logs.append(ONE, 0, &encode(&[printed(1, 1)]));
    assert_eq!(records(&catch_up(&mut reader, true)), [printed(1, 1)]);

    // Segment 1 came and went, and segment 2 has no record yet.
    logs.append(ONE, 2, &[]);
    reader.note(&Changes { relist: true, ..Changes::default() });
    assert_eq!(records(&catch_up(&mut reader, true)), []);
    logs.append(ONE, 2, &encode(&[printed(2, 1)]));
    assert_eq!(records(&catch_up(&mut reader, true)), [cut(2, OVER_CAP), printed(2, 1)]);
}

#[test]
fn the_cursor_leaves_a_complete_segment_even_if_the_next_is_empty() {
    let logs = Logs::new();
    let mut reader = logs.reader(LogRequest::default());
    logs.append(ONE, 0, &encode(&[printed(1, 1)]));
    catch_up(&mut reader, true);
    logs.append(ONE, 1, &[]);
    assert_eq!(catch_up(&mut reader, true)[0].next.unwrap().segment, 1);
}

#[test]
fn long_logs_come_in_bounded_chunks_and_take_turns() {
    let logs = Logs::new();
    let long = [vec![printed(0, 60_000); 60], vec![printed(0, CHUNK_BYTES + 1)]].concat();
    logs.append(ONE, 0, &encode(&long));
    logs.append(ContainerId(2), 0, &encode(&[printed(1, 1)]));
    let mut chunks = logs.read(LogRequest::default());
    assert!(chunks.iter().all(|chunk| chunk.encoded_len() < CHUNK_BYTES + 100));
    assert_eq!(chunks.remove(1).records, [printed(1, 1)]);
    assert!(records(&chunks) == long);
}

#[test]
fn thousands_of_containers_are_each_read_once() {
    let logs = Logs::new();
    (0..2000).for_each(|id| logs.append(ContainerId(id), 0, &encode(&[printed(0, 1)])));
    let chunks = logs.read(LogRequest::default());
    assert!(chunks.iter().map(|chunk| chunk.next.unwrap().container).eq(0..2000));
}

#[test]
fn a_request_selects_a_task_or_the_masters() {
    let logs = Logs::new();
    logs.append(ONE, 0, &encode(&[printed(0, 1), printed(1, 1), printed(0, 2)]));
    let master = Segment { container: ContainerId(2), master: true, number: 0 };
    fs::write(master.path(logs.0.path()), encode(&[printed(0, 3)])).unwrap();
    let read = |masters, task| records(&logs.read(LogRequest { masters, task, ..resume(None) }));
    assert_eq!(read(false, Some(0)), [printed(0, 1), printed(0, 2)]);
    assert_eq!(read(true, None), [printed(0, 3)]);
}
